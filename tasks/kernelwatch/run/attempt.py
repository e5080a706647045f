"""One attempt at a stored plan's check, as a pod or a task's subprocess makes it."""

from collections.abc import Callable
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
from kernelwatch.plan.launch import parse_attempt
from kernelwatch.results import Progress
from kernelwatch.run.check import run_check
from kernelwatch.run.compiled.cache import CompileCache, uses_compile_cache
from kernelwatch.run.last_words import CAUSES, LastWords
from kernelwatch.run.on_demand import Choices
from kernelwatch.run.paced_progress import PacedProgress
from kernelwatch.run.result_files import judge_results
from kernelwatch.run.write_behind import WriteBehind
from kernelwatch.store import open_store, outlasting_outages
from kernelwatch.support.errors import KernelwatchError, TooNewError, UsageError
from kernelwatch.support.records import UnknownKeyError
from kernelwatch.support.scratch import scratch_folder


def run_attempt(choices: Choices, store: str, attempt: str, say: Callable[[str], None]) -> Report:
    """Everything but the store's address comes from the plan, so no parameter passes through a command."""
    last_words = LastWords()
    try:
        with outlasting_outages(say, mark=last_words.tell):
            return _run(choices, store, attempt, say, last_words)
    except tuple(CAUSES) as error:
        last_words.tell(error)
        raise


def _run(choices: Choices, store: str, attempt: str, say: Callable[[str], None], last_words: LastWords) -> Report:
    kernel, (run, target, number) = choices.kernel, parse_attempt(attempt)
    folder = RunFolder(open_store(store), run)
    plan, attempt_folder = folder.plan(), folder.attempt(kernel, target, number)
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
        paced.add(progress.model_copy(deep=True))  # A copy, since a second timing changes the case.
        if progress.log:
            say(progress.log.rstrip("\n"))

    cache = CompileCache(folder.store, target, say)
    restore = cache.restore if uses_compile_cache(plan, planned) else None
    recorder: Recorder = Recorder(record, on_pause=lambda: last_words.is_in(recorder.current))
    paced = PacedProgress(lambda index, batch: writes.add(partial(attempt_folder.add_progress, index, batch)))
    with scratch_folder() as scratch, WriteBehind() as writes, paced:
        follow_up = FollowUp(save=Path(scratch) if plan.hunt else None)
        result = run_check(plan, planned, past, recorder, inspect_gpu=True, follow_up=follow_up, prepare=restore)
    last_words.is_in(None)
    attempt_folder.write_result(result)
    report = judge_results(plan.model_copy(update={"checks": [planned]}), [result], past)
    if report.verdict is Verdict.GREEN and result.environment:
        cache.save(result.environment)
    return report


def _require_options(plan: Plan) -> None:
    """Airflow has read these settings, so what is unknown here is newer than this image."""
    for name, table in plan.settings.kernels.items():
        known = all_kernels()[name].options.model_fields if name in all_kernels() else table
        for key in table.keys() - known.keys():
            raise TooNewError(UnknownKeyError(key, known).as_too_new(f"kernels.{name}"))
