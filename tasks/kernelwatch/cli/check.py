"""`check` and `cases`."""

import itertools
import os
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from pydantic import TypeAdapter, ValidationError

from kernelwatch import pipeline
from kernelwatch.catalog.registry import get_kernel
from kernelwatch.cli import common
from kernelwatch.judging.past import Past
from kernelwatch.pipeline.check import run_check
from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.plan import all_cases, make_plan
from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE, parse_attempt
from kernelwatch.results import Cause, Problem, Progress
from kernelwatch.running.recorder import Recorder
from kernelwatch.store import open_store
from kernelwatch.support.errors import CorruptError, KernelwatchError, StoreError, UsageError
from kernelwatch.support.records import Name
from kernelwatch.support.redaction import redact


def check(
    kernel: common.KernelName,
    profile: common.ProfileName = None,
    case: common.CaseGlobs = None,
    impl: common.Impls = None,
    source: Annotated[str | None, typer.Option(help="A pip requirement, wheel or folder to test.")] = None,
    output: Annotated[Path | None, typer.Option(help="Write the result here, as JSON.")] = None,
    target: Annotated[str, typer.Option(help="This machine's name in the result.")] = "local",
    store: Annotated[
        str | None, typer.Option(metavar="URI", help="Judge against this store's history and baselines.")
    ] = None,
    no_known_failures: common.NoKnownFailures = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each case and the kernel's output.")] = False,
    settings_file: common.SettingsFile = None,
    attempt: Annotated[
        str | None, typer.Option(metavar="RUN/TARGET/N", help="Run as planned in --store. For pods.")
    ] = None,
) -> None:
    """Check one kernel, with no Airflow."""
    if attempt:
        _run_planned(kernel, store, attempt)
    get_kernel(kernel)
    settings = common.settings_from(settings_file, store, impl, no_known_failures, kernel)
    if source:
        settings = settings.with_options(kernel, source=common.absolute_source(source))
    try:
        TypeAdapter(Name).validate_python(target)
    except ValidationError as error:
        raise UsageError(f"--target: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from error
    plan = make_plan(settings, kernels=[kernel], profile=profile, case_filter=common.joined(case), targets=[target])
    common.require_writable_files(output)
    past = Past()
    if store:
        past = pipeline.load_past(pipeline.with_past(plan, settings.open_store()), settings.open_store())
    result = common.run_here(plan, past, settings_file, verbose)
    if output:
        with common.explaining_writes():
            output.write_bytes(result.to_bytes())
    common.finish(pipeline.judge_results(plan, [result], past), *([f"Result: {output}"] if output else []))


def _run_planned(kernel: str, store: str | None, attempt: str) -> NoReturn:
    """Everything but the store's address comes from the plan, so no parameter passes through a command."""
    if store is None:
        raise UsageError("--attempt needs --store")
    run, target, number = parse_attempt(attempt)
    try:
        folder = RunFolder(open_store(store), run)
        plan, attempt_folder, count = folder.plan(), folder.attempt(kernel, target, number), itertools.count()
        if (planned := plan.check(kernel, target)) is None:
            raise UsageError(f"run {run} plans no check of {kernel} on {target}")
        if not attempt_folder.claim_process():
            raise KernelwatchError(f"attempt {attempt} of {kernel} has been run before")
        past = pipeline.load_past(plan, folder.store)

        def record(progress: Progress) -> None:
            common.say(progress.log.rstrip("\n"))
            attempt_folder.add_progress(next(count), progress)

        result = run_check(plan, planned, past, Recorder(record), inspect_gpu=True)
        attempt_folder.write_result(result)
    except (StoreError, CorruptError, UsageError) as error:
        # What could not be put in the store reaches the launcher as a termination message.
        causes = {
            StoreError: Cause.STORE_UNREACHABLE,
            CorruptError: Cause.CORRUPT_RESULT,
            UsageError: Cause.BAD_SETTINGS,
        }
        cause = next(cause for kind, cause in causes.items() if isinstance(error, kind))
        if path := os.environ.get(TERMINATION_LOG_VARIABLE):
            Path(path).write_text(Problem(cause=cause, detail=redact(str(error))[:1000]).model_dump_json())
        raise
    common.finish(pipeline.judge_results(plan.model_copy(update={"checks": [planned]}), [result], past))


def cases(
    kernel: Annotated[str | None, typer.Argument(metavar="[KERNEL]")] = None, settings_file: common.SettingsFile = None
) -> None:
    """List case ids."""
    settings = common.settings_from(settings_file)
    for name in [kernel] if kernel else settings.enabled_kernels:
        for case in all_cases(settings, name):
            marks = {"nightly only": case.full_size, "needs a GPU": case.needs_gpu, "timed": case.timed}
            common.say(f"{case.id:64} {', '.join(mark for mark, applies in marks.items() if applies)}".rstrip())
