"""Finds what a check was given to test, and then never touched. A green says nothing about that."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kernelwatch.ops import Case
from kernelwatch.results import CaseResult, Cause, CheckResult, Problem, Skip, Status
from kernelwatch.settings import Settings


def what_went_unused(settings: Settings, cases: Sequence[Case], check: CheckResult) -> tuple[Problem | None, list[str]]:
    """A problem if nothing that a caller named for this very check was used, and otherwise warnings."""
    ids = {result.id for result in check.cases if result.status is not Status.NOT_RUN}
    ran = [case for case in cases if case.id in ids]
    if not ids or any(result.status.is_red and not result.output_hash for result in check.cases):
        return None, list(_unread_files(settings, cases, ran, check))  # A case that died may have used it.
    asked = {each.of for each in settings.overrides if each.of.partition(".")[0] == check.kernel}
    unused = dict(_unused_code(settings, ids, check))
    is_in_vain = bool(asked) and asked <= unused.keys()
    problem = Problem(cause=Cause.NOT_TESTED, detail=unused[min(asked)]) if is_in_vain else _missing_slot(check)
    stood_in = any(result.stood_in for result in check.cases)
    warnings = [
        f"Not tested: {text}."
        for of, text in unused.items()
        if not is_in_vain and (of in asked or (cases and not check.case_filter) or (of == check.kernel and stood_in))
    ]
    is_relevant = not check.case_filter or any(case.saved or case.model for case in ran)
    if settings.options(check.kernel).loss_budget and is_relevant and not any(case.own_inputs for case in ran):
        warnings.append("Not tested: loss_budget holds only on your own tensors, and no case had any.")
    return problem, [*warnings, *_unread_files(settings, cases, ran, check)]


def _missing_slot(check: CheckResult) -> Problem | None:
    """Nothing can tell a module that is not installed from one that is misspelt, and no stand-in has run for it."""
    slots: defaultdict[str, list[CaseResult]] = defaultdict(list)
    for result in check.cases:
        slots[result.id.partition("/")[0].partition("@")[0]].append(result)
    for slot, results in slots.items():
        lacking = [each for each in results if each.skip is Skip.NOT_INSTALLED and each.implementation is None]
        if lacking and all(each.status is Status.NOT_RUN for each in results):
            return Problem(cause=Cause.NOT_TESTED, detail=f"no case of {slot} was run: {lacking[0].message}")
    return None


def _unused_code(settings: Settings, ids: Collection[str], check: CheckResult) -> Iterator[tuple[str, str]]:
    options, builds = settings.options(check.kernel), check.environment.builds if check.environment else {}
    if options.source and not any(build.source == options.source for build in builds.values()):
        why = ", since stand-ins ran" * any(result.stood_in for result in check.cases)
        yield check.kernel, f"the source {options.source} was never loaded{why}"
    for name, function in options.own_functions().items():
        if not any(case_id.startswith(f"{check.kernel}.{name}/") for case_id in ids):
            yield f"{check.kernel}.{name}", f"no case of {check.kernel}.{name} was run, so {function} was never called"


def _unread_files(settings: Settings, cases: Sequence[Case], ran: Sequence[Case], check: CheckResult) -> Iterator[str]:
    def is_read(path: str, by: Sequence[Case]) -> bool:
        return any(getattr(case.spec, field.name) == path for case in by for field in dataclasses.fields(case.spec))

    for key, value in settings.options(check.kernel):
        if isinstance(value, str) and Path(value).is_absolute() and is_read(value, cases) and not is_read(value, ran):
            yield f"Not tested: kernels.{check.kernel}.{key} was not used by any case of this {check.profile} run."
