"""Runs a list of cases on one build."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernelwatch.calls.workloads.stored import verified_file
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case, Mode
from kernelwatch.ops.registry import get_kernel
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan import Plan, PlannedCheck, cases_among, matches
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import CaseResult, Fault, Profile, Skip, Status
from kernelwatch.settings import Settings
from kernelwatch.sources import Installed, Source, install
from kernelwatch.sources.python import Python
from kernelwatch.support.errors import InstallError

_MOST_HANGS = 3


def install_sources(
    settings: Settings, kernel: str, source: str | None, scratch: Path, python: Python | None = None
) -> dict[str, Installed]:
    """The kernel's own source, and those of the kernels that it is measured against."""

    def installed(name: str, text: str) -> Installed:
        return install(Source.parse(text, Path.cwd()), scratch / name, settings.open_store, python)

    sources = {kernel: installed(kernel, source)} if source else {}
    for peer in get_kernel(kernel).peers:
        if peer_source := settings.options(peer).source:
            try:
                sources[peer] = installed(peer, peer_source)
            except InstallError:
                continue  # The peer's own check reports this.
    return sources


def ready_cases(plan: Plan, planned: PlannedCheck, scratch: Path) -> list[Case]:
    """The check's cases, with each workload's values on this machine and verified."""

    @cache
    def local(file: str, sha256: str) -> str:
        return verified_file(file, sha256, scratch, open_store)

    def ready(case: Case) -> Case:
        if (given := case.given) and given.sha256:
            return replace(case, given=given._replace(file=local(given.file, given.sha256)))
        return case

    open_store = cache(plan.settings.open_store)
    return list(map(ready, cases_among(plan.settings, planned.kernel, planned.cases, plan.workloads.values())))


def run_cases(worker: Worker, cases: Sequence[Case], timed: bool) -> Iterator[tuple[Case, CaseResult]]:
    lessons, unloadable = worker.lessons, worker.lessons.unloadable
    if any(case.mode is Mode.SANITIZER and not left_out(worker.job, case) for case in cases):
        worker.expect_sanitizer()
    for case in cases:
        if result := left_out(worker.job, case):
            pass
        elif case.callee in unloadable:
            own = {"id": case.id, "definition": case.definition, "traits": traits_of(case)}
            result = unloadable[case.callee].model_copy(update=own)
        elif lessons.stalls[case.callee] >= _MOST_HANGS:
            message = f"not tried, after {_MOST_HANGS} hangs in {case.callee}"
            result = CaseResult(id=case.id, definition=case.definition, status=Status.ERROR, message=message)
        else:
            disturbed = frozenset(lessons.disturbed[case.callee].copy())
            result = worker.run(CaseRequest(case, timed=timed and case.timed, disturbed=disturbed))
            if Fault.IMPORT in result.faults:
                unloadable[case.callee] = result
        yield case, result


def left_out(job: Job, case: Case) -> CaseResult | None:
    if rule := next((rule for rule in job.settings.skip if matches(case.id, rule.cases)), None):
        skip, reason = Skip.SETTINGS, rule.reason
    elif case.full_size and job.profile is Profile.QUICK:
        skip, reason = Skip.PROFILE, "only on the nightly profile"
    else:
        return None
    return CaseResult(id=case.id, definition=case.definition, status=Status.NOT_RUN, skip=skip, message=reason)
