"""Whether a case's faults are excused: by a listed failure, or by a base that fails alike."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelwatch.catalog.cases import WARM
from kernelwatch.catalog.registry import all_slots
from kernelwatch.history.summaries import KNOWN_ERROR
from kernelwatch.judging.bump import fails_alike
from kernelwatch.judging.findings import Context, Finding
from kernelwatch.plan import matches
from kernelwatch.results import CaseResult, Environment, Status
from kernelwatch.settings.known import KnownFailure
from kernelwatch.support.errors import UsageError

_ANOTHER_BUG = 10
"""An entry with no bound of its own stops covering an error that has grown this many times."""


class Excuse(NamedTuple):
    holds: bool = False
    entry: KnownFailure | None = None
    remark: str = ""
    """Why an entry does not hold, or why a case is excused with none."""


def build_labels(result: CaseResult, environment: Environment) -> list[str]:
    """The names by which an entry's `builds` may know the code that ran."""
    implementation = result.implementation
    if implementation is None:
        return []
    labels = [implementation.name]
    build = environment.builds.get(implementation.package)
    if build and not implementation.portable:
        names = (build.version, build.commit and f"commit {build.commit}", f"code {build.code_sha256}")
        labels += [f"{implementation.package} {name}" for name in names if name]
    return labels


def excuse_for(case: Context, findings: Sequence[Finding]) -> Excuse:
    """With no fault to excuse, the entry is one that is no longer needed."""
    if fails_alike(case.base, case.result):
        return Excuse(True, None, "fails on the base too")
    entries = _covering(case)
    if not (entries and any(finding.fault for finding in findings)):
        steady = (entry for entry in entries if not entry.intermittent)
        return Excuse(False, next(steady, None) if not findings and case.result.status is Status.PASS else None)
    objections = [(entry, _objection(case, findings, entry)) for entry in entries]
    holding = (Excuse(True, entry) for entry, objection in objections if not objection)
    return next(holding, Excuse(False, *objections[0]))


def _covering(case: Context) -> list[KnownFailure]:
    environment = case.environment
    try:
        entries = case.plan.settings.known_failures_of(case.result.id.partition(".")[0])
    except UsageError:  # The kernel's check has said that its file is broken.
        entries = case.plan.settings.known_failures
    if environment is None:
        return []
    ids = _ids(case.result, environment)
    ids += [
        case_id.removesuffix(WARM) for case_id in ids if case.result.status is Status.FAIL
    ]  # As wrong warm as cold.
    listed = [entry for entry in entries if any(matches(case_id, entry.cases) for case_id in ids)]
    labels = build_labels(case.result, environment)
    return [
        entry
        for entry in listed
        if matches(environment.device, entry.devices) and any(matches(label, entry.builds) for label in labels)
    ]


def _ids(result: CaseResult, environment: Environment) -> list[str]:
    """A slot's default also goes by the name of the path that it takes on this card."""
    name, _, rest = result.id.partition("/")
    slot, architecture = all_slots().get(name), environment.facts.get("architecture", "").removeprefix("sm_")
    if not (slot and architecture.isdecimal() and result.implementation and result.implementation.name == slot.default):
        return [result.id]
    return [result.id, *(f"{name}@{path.name}/{rest}" for path in slot.paths if int(architecture) in path.picked_on)]


def _objection(case: Context, findings: Sequence[Finding], entry: KnownFailure) -> str:
    if case.base and case.base.status is Status.PASS:
        return "the base passes, so its known failure is no excuse"
    if case.plan.created.date() > entry.expires:
        return f"its known failure expired on {entry.expires}"
    if unlisted := {each.fault: None for each in findings if each.fault and each.fault not in entry.faults}:
        return f"it fails in a way that its known failure does not list ({', '.join(unlisted)})"
    if entry.max_ratio and any(each.ratio and each.ratio > entry.max_ratio for each in findings):
        return f"it is beyond its known failure's max_ratio of {entry.max_ratio:g}"
    error, earlier = _worst_error(case.result), _earlier_error(case)
    if entry.max_error and error > entry.max_error:
        return f"its error of {error:.3g} is beyond its known failure's max_error of {entry.max_error:g}"
    if not entry.max_error and earlier and case.result.status is Status.FAIL and error > _ANOTHER_BUG * earlier:
        return (
            f"its error grew from {earlier:.3g} to {error:.3g}, and its known failure has no max_error that allows it"
        )
    return ""


def _worst_error(result: CaseResult) -> float:
    return max((error.value for error in result.whole_errors.values()), default=0)


def _earlier_error(case: Context) -> float | None:
    level = case.series.level(KNOWN_ERROR) if case.series else None
    if case.base:
        return _worst_error(case.base)
    return level.value if level else None
