"""`check` and `cases`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.calls.cases import read_workloads
from kernelwatch.cli import common, report_files
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.ops.cases import MODEL
from kernelwatch.plan import all_cases
from kernelwatch.plan.model import ALL_KERNELS
from kernelwatch.report.view import plain
from kernelwatch.run.attempt import run_attempt
from kernelwatch.run.on_demand import Choices
from kernelwatch.settings.overrides import load_with
from kernelwatch.support.errors import UsageError
from kernelwatch.support.redaction import redact


def check(
    kernel: Annotated[str, typer.Argument(metavar="KERNEL", help="A kernel, or all for every enabled one.")],
    profile: common.ProfileName = None,
    case: common.CaseGlobs = None,
    impl: common.Impls = None,
    source: common.SourceName = None,
    output: Annotated[
        Path | None, typer.Option(help="Write the result here, as JSON. With all, this is a folder.")
    ] = None,
    target: Annotated[str, typer.Option(help="This machine's name in the result and in the history.")] = "local",
    store: Annotated[
        str | None, typer.Option(metavar="URI", help="Judge against this store's history and baselines.")
    ] = None,
    no_known_failures: common.NoKnownFailures = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each case and the kernel's output.")] = False,
    settings_file: common.SettingsFile = None,
    attempt: Annotated[
        str | None, typer.Option(metavar="RUN/TARGET/N", help="Run as planned in --store. For pods.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save each failure here, with a repro.py to send upstream.")
    ] = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Call the first failing case again, under the debugger.")] = False,
    workload: common.Workloads = None,
    model: common.Models = None,
    search: Annotated[
        int | None,
        typer.Option(metavar="PASSES", min=10, help="Search each model for the layers and steps to keep exact."),
    ] = None,
    assignment: common.Assignments = None,
    junit: report_files.Junit = None,
    markdown: report_files.Markdown = None,
    html: report_files.Html = None,
) -> None:
    """Check one kernel, or all, with no Airflow."""

    def choices() -> Choices:
        functions = common.functions_by_slot(impl)
        return Choices(
            kernel, profile, case, functions, settings_file, no_known_failures, workload, assignment, source, model
        )

    if attempt:
        if store is None:
            raise UsageError("--attempt needs --store")
        common.finish(run_attempt(choices(), store, attempt, common.say))
    files = report_files.ReportFiles(kernel, junit, markdown, html, results=output)
    files.begin()
    plan = choices().plan_check(None if target == "local" else target, store)
    if search and not any(f"/{MODEL}/" in case_id for each in plan.checks for case_id in each.cases):
        raise UsageError("--search needs a model, from --model or from the settings")
    common.require_writable_folder(save)
    follow_up = FollowUp(save, _console if pdb else None, search=search or 0)
    report = common.check_with_progress(plan, verbose, follow_up, files.write if files else None)
    common.finish(report, *([f"Result: {output}"] if output else []))


def _console(text: str) -> str:
    print(plain(redact(text)), end="", flush=True)
    return sys.stdin.readline()


def cases(
    kernel: Annotated[str | None, typer.Argument(metavar="[KERNEL]")] = None,
    settings_file: common.SettingsFile = None,
    workload: common.Workloads = None,
    model: common.Models = None,
    assignment: common.Assignments = None,
) -> None:
    """List case ids."""
    settings = load_with(settings_file, workloads=workload or (), assignments=assignment or (), models=model or ())
    workloads = read_workloads(settings).values()
    for name in [kernel] if kernel and kernel != ALL_KERNELS else settings.enabled_kernels:
        for case in all_cases(settings, name, workloads):
            named = settings.named_implementation(case.callee)
            marks = {
                "nightly only": case.full_size,
                "needs a GPU": case.needs_gpu or (named and named.is_shipped),
                "timed": case.timed,
            }
            common.say(f"{case.id:64} {', '.join(mark for mark, applies in marks.items() if applies)}".rstrip())
