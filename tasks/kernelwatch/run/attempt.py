"""One attempt at a stored plan's check, as a pod or a task's subprocess makes it."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from kernelwatch.archive.past import load_past
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history import Verdict
from kernelwatch.judging.model import Report
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.ops.registry import all_kernels
from kernelwatch.plan import Plan
from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE, parse_attempt
from kernelwatch.results import Cause, Problem, Progress
from kernelwatch.run.check import run_check
from kernelwatch.run.compiled.cache import CompileCache, uses_compile_cache
from kernelwatch.run.on_demand import Choices
from kernelwatch.run.result_files import judge_results
from kernelwatch.run.write_behind import WriteBehind
from kernelwatch.store import open_store, outlasting_outages
from kernelwatch.support.errors import CorruptError, KernelwatchError, StoreError, TooNewError, UsageError
from kernelwatch.support.records import UnknownKeyError
from kernelwatch.support.redaction import redact
from kernelwatch.support.scratch import scratch_folder

_CAUSES: dict[type[KernelwatchError], Cause] = {
    StoreError: Cause.STORE_UNREACHABLE,
    TooNewError: Cause.OUTDATED_IMAGE,
    CorruptError: Cause.CORRUPT_RESULT,
    UsageError: Cause.BAD_SETTINGS,
}


def run_attempt(choices: Choices, store: str, attempt: str, say: Callable[[str], None]) -> Report:
    """Everything but the store's address comes from the plan, so no parameter passes through a command."""
    try:
        with outlasting_outages(say, mark=_tell_launcher):
            return _run(choices, store, attempt, say)
    except tuple(_CAUSES) as error:
        _tell_launcher(error)
        raise


def _run(choices: Choices, store: str, attempt: str, say: Callable[[str], None]) -> Report:
    kernel, (run, target, number) = choices.kernel, parse_attempt(attempt)
    folder = RunFolder(open_store(store), run)
    plan, attempt_folder, count = folder.plan(), folder.attempt(kernel, target, number), itertools.count()
    if (planned := plan.check(kernel, target)) is None:
        raise UsageError(f"run {run} plans no check of {kernel} on {target}")
    # The launcher has said where the store is from here, and stored wheels and workloads are in it too.
    plan.settings = plan.settings.model_copy(update={"store_endpoint_url": None})
    plan.settings.load_folders()
    _require_options(plan)
    choices.require_planned(plan, planned)
    if not attempt_folder.claim_process():
        raise KernelwatchError(f"attempt {attempt} of {kernel} has been run before")
    past = load_past(plan, folder.store)

    def record(progress: Progress) -> None:
        if progress.case and progress.case.saved:  # At once, since the pod may not live to the end.
            finding = Path(progress.case.saved)
            progress.case.saved = folder.store.locate(attempt_folder.key_of_finding(finding))
            writes.add(partial(attempt_folder.add_finding, finding))
        # First, so that what the log shows is on record. A copy, since a second timing changes the case.
        writes.add(partial(attempt_folder.add_progress, next(count), progress.model_copy(deep=True)))
        if progress.log:
            say(progress.log.rstrip("\n"))

    cache = CompileCache(folder.store, target, say)
    restore = cache.restore if uses_compile_cache(plan, planned) else None
    with scratch_folder() as scratch, WriteBehind() as writes:
        follow_up = FollowUp(save=Path(scratch) if plan.hunt else None)
        result = run_check(
            plan, planned, past, Recorder(record), inspect_gpu=True, follow_up=follow_up, prepare=restore
        )
    attempt_folder.write_result(result)
    report = judge_results(plan.model_copy(update={"checks": [planned]}), [result], past)
    if report.verdict is Verdict.GREEN and result.environment:
        cache.save(result.environment)
    return report


def _tell_launcher(error: KernelwatchError | None) -> None:
    """What cannot be put in the store reaches the launcher as a termination message. None takes it back."""
    if path := os.environ.get(TERMINATION_LOG_VARIABLE):
        causes = (cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
        message = Problem(cause=next(causes), detail=redact(str(error))[:1000]).model_dump_json() if error else ""
        with suppress(OSError):  # The disk may be what is full.
            Path(path).write_text(message)


def _require_options(plan: Plan) -> None:
    """Airflow has read these settings, so what is unknown here is newer than this image."""
    for name, table in plan.settings.kernels.items():
        known = all_kernels()[name].options.model_fields if name in all_kernels() else table
        for key in table.keys() - known.keys():
            raise TooNewError(UnknownKeyError(key, known).as_too_new(f"kernels.{name}"))
