"""One kernel's check, from preflight to result."""

import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from kernelwatch.calls.cases import shares_of
from kernelwatch.measuring.advice import advice, example_not_run
from kernelwatch.measuring.comparison import run_comparison
from kernelwatch.measuring.follow_up import NO_FOLLOW_UP, FollowUp
from kernelwatch.measuring.hunting.hunt import run_hunt
from kernelwatch.measuring.preflight import files_named, gpu_problems, require_inputs
from kernelwatch.measuring.processes import start_fork_server
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.measuring.second_timing import Suspects, measure_again
from kernelwatch.measuring.sharing import run_all
from kernelwatch.measuring.suite import install_sources, ready_cases
from kernelwatch.measuring.unused import what_went_unused
from kernelwatch.measuring.worker import Worker, WorkerLostError, no_gpu_problem
from kernelwatch.ops import Case
from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan import Kind, Plan, PlannedCheck
from kernelwatch.plan.messages import Job
from kernelwatch.results import CaseResult, Cause, CheckResult, Problem, Profile
from kernelwatch.sources.python import require_none_hidden
from kernelwatch.support.errors import InstallError, UsageError
from kernelwatch.support.gpu import read_gpu
from kernelwatch.support.scratch import scratch_folder

_FREEING_SECONDS = (0, 1, 2, 4)  # The check whose turn has just ended may still be giving back its memory.

Prepare = Callable[[Job], None]
"""Called once the sources are installed, and before a worker starts. A comparison does not call it."""


def unfinished_result(plan: Plan, planned: PlannedCheck) -> CheckResult:
    return CheckResult(
        kernel=planned.kernel,
        target=planned.target,
        profile=plan.profile,
        started=datetime.now(UTC),
        case_filter=plan.case_filter,
        planned=planned.cases,
        reproduce=plan.command(planned.kernel),
        overrides=plan.settings.overrides,
        workloads=list(shares_of(plan.workloads.values(), planned.kernel)),
        problem=Problem(cause=Cause.NO_RESULT, detail="the check that was writing this result did not finish"),
    )


def measure_check(
    plan: Plan,
    planned: PlannedCheck,
    suspects: Suspects,
    recorder: Recorder,
    inspect_gpu: bool = False,
    follow_up: FollowUp = NO_FOLLOW_UP,
    prepare: Prepare | None = None,
) -> CheckResult:
    """Whatever stops the check is returned as the result's `problem`, with the cases that had finished."""
    result = recorder.result = unfinished_result(plan, planned)
    started = time.monotonic()
    start_fork_server(plan.profile)
    try:
        result.problem = _gpu_problem(plan, planned) if inspect_gpu else None
        if result.problem is None:
            _run(plan, planned, suspects, recorder, follow_up, prepare, result)
    except UsageError as error:
        result.problem = Problem(cause=Cause.BAD_SETTINGS, detail=str(error))
    except InstallError as error:
        result.problem = Problem(cause=Cause.INSTALL_FAILED, detail=str(error))
    except WorkerLostError as error:
        result.problem = Problem(cause=Cause.KILLED, detail=str(error))
    if totals := get_kernel(planned.kernel).totals:
        try:
            result.figures = {name: float(value) for name, value in totals(result.cases).items()}
        except Exception as error:  # A figure is not worth the verdict.
            result.warnings.append(f"The totals of {planned.kernel} raised {type(error).__name__}.")
    result.problem = result.problem or example_not_run(result.cases)
    result.warnings += advice(get_kernel(planned.kernel), result.cases)
    result.seconds, result.log = round(time.monotonic() - started, 2), recorder.log
    return result


def _gpu_problem(plan: Plan, planned: PlannedCheck) -> Problem | None:
    target = plan.settings.targets[planned.target]
    if not (plan.profile is Profile.NIGHTLY or target.gpu_model or target.architecture):
        return None
    for pause in _FREEING_SECONDS:
        time.sleep(pause)
        problem = next(iter(gpu_problems(read_gpu(), target)), None)
        if problem is None or problem.cause not in (Cause.GPU_BUSY, Cause.GPU_MEMORY):
            break
    return problem


def _run(
    plan: Plan,
    planned: PlannedCheck,
    suspects: Suspects,
    recorder: Recorder,
    follow_up: FollowUp,
    prepare: Prepare | None,
    result: CheckResult,
) -> None:
    kernel, source = planned.kernel, plan.source(planned.kernel)
    settings = plan.settings.with_options(kernel, source=source)
    require_inputs(settings, [kernel], bool(plan.proposed.head_python))
    if plan.proposed.head_python:
        base = plan.proposed.base_python or sys.executable
        require_none_hidden(base, plan.proposed.head_python, files_named(settings, kernel))
    with scratch_folder() as scratch:
        cases = ready_cases(plan, planned, Path(scratch))
        if plan.kind is Kind.COMPARISON:
            run_comparison(plan, cases, Path(scratch), recorder, follow_up, result)
            return
        job = Job(kernel, plan.profile, settings, install_sources(settings, kernel, source, Path(scratch)))
        if prepare:
            prepare(job)
        with Worker(job, recorder.output, recorder.running) as worker:
            result.problem = no_gpu_problem(worker)
            result.environment = worker.environment
            if result.problem:
                return
            if plan.hunt:
                _hunt(plan, worker, recorder, follow_up, result)
            else:
                run_suite(worker, cases, recorder, result)
                measure_again(worker, cases, suspects, recorder, result)
                follow_up.failures(worker, zip(cases, result.cases, strict=True))
                follow_up.models(worker, zip(cases, result.cases, strict=True))
            result.problem, result.warnings = what_went_unused(settings, cases, result)


def _hunt(plan: Plan, worker: Worker, recorder: Recorder, follow_up: FollowUp, check: CheckResult) -> None:
    for result, _ in run_hunt(plan, check.planned, worker, follow_up, recorder.output):
        check.cases.append(result)
        check.environment = worker.environment
        recorder.finished(result, worker.environment)


def run_suite(worker: Worker, cases: Sequence[Case], recorder: Recorder, check: CheckResult) -> None:
    def finished(result: CaseResult) -> None:
        check.cases.append(result)
        check.environment = worker.environment
        recorder.finished(result, worker.environment)

    check.yardstick = worker.yardstick() if any(case.timed for case in cases) else None
    check.cases = run_all(worker, cases, True, finished)
