"""Options and output that several commands share."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from kernelwatch import results
from kernelwatch.judging.model import Report
from kernelwatch.measuring.follow_up import NO_FOLLOW_UP, FollowUp
from kernelwatch.ops.findings import HUNTING
from kernelwatch.plan import Hunt, Plan
from kernelwatch.report.terminal import PLAIN_WIDTH, print_summary
from kernelwatch.report.view import plain
from kernelwatch.results import Profile
from kernelwatch.review.known import with_entries_of_last_run
from kernelwatch.run.on_demand import ChecksHere, Outcome
from kernelwatch.settings import Settings
from kernelwatch.settings.loading import settings_file
from kernelwatch.settings.overrides import load_with
from kernelwatch.store import outlasting_outages
from kernelwatch.support.errors import KernelwatchError, UsageError, file_error

KernelName = Annotated[str, typer.Argument(metavar="KERNEL", help="`kernelwatch cases` lists every kernel's cases.")]
SettingsFile = Annotated[
    Path | None, typer.Option("--settings", help="Default: $KERNELWATCH_SETTINGS, else ./kernelwatch.toml.")
]
ProfileName = Annotated[Profile | None, typer.Option("--profile", help="Default: the settings', else quick.")]
CaseGlobs = Annotated[
    list[str] | None, typer.Option("--case", metavar="GLOB", help="Only cases whose id matches. Repeatable.")
]
Impls = Annotated[
    list[str] | None, typer.Option("--impl", metavar="OP=FUNCTION", help="Test your own function. Repeatable.")
]
StoreUri = Annotated[str | None, typer.Option("--store", metavar="URI", help="A folder or s3://bucket/prefix.")]
SourceName = Annotated[str | None, typer.Option("--source", help="A pip requirement, wheel or folder to test.")]
Seed = Annotated[int | None, typer.Option("--seed", help="Of the hunt. Default: a new one, which the summary gives.")]
Workloads = Annotated[
    list[str] | None,
    typer.Option(
        "--workload", metavar="FOLDER", help="Also check these saved calls, or this list of shapes. Repeatable."
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar="FUNCTION", help="Also check the kernel inside the model that this runs. Repeatable."
    ),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override any setting. Repeatable.")
]
NoKnownFailures = Annotated[bool, typer.Option("--no-known-failures", help="Let listed failures be red.")]


def functions_by_slot(impls: Sequence[str] | None) -> dict[str, str]:
    functions: dict[str, str] = {}
    for text in impls or ():
        slot, equals, function = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"write --impl {text} as OP=module:function")
        if functions.setdefault(slot, function) != function:
            raise UsageError(f"--impl names two functions for {slot}, and only one can be tested at a time")
    return functions


def settings_from(file: Path | None, store: str | None = None) -> Settings:
    return load_with(file, store=store)


def settings_to_review(file: Path | None, store: str | None) -> Settings:
    settings = settings_from(file, store)
    return settings if settings_file(file) else with_entries_of_last_run(settings.open_store(), settings)


def joined(globs: Sequence[str] | None) -> str | None:
    return ",".join(globs) if globs else None


def say(text: str) -> None:
    _escape_what_stdout_lacks()
    print(plain(text), flush=True)


def waiting_for_store() -> AbstractContextManager[None]:
    """For a command that writes to a store, which it may be the first to use."""
    return outlasting_outages(lambda text: print(text, file=sys.stderr), is_there=False)


def _escape_what_stdout_lacks() -> None:
    """As Python does on stderr. A kernel's message may hold any character."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def require_writable_files(*paths: Path | None) -> None:
    """Refuse before the work, not after it."""
    for path in filter(None, paths):
        with explaining_writes():
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}")


def require_writable_folder(folder: Path | None) -> None:
    if folder:
        with explaining_writes():
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise UsageError(f"cannot write {folder}")


def hunt_of(seconds: float, seed: int | None) -> Hunt:
    if not 0 < seconds < math.inf:
        raise UsageError(f"a hunt needs a positive number of seconds, not {seconds:g}")
    return Hunt.of(seconds, seed)


@contextmanager
def explaining_writes() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(f"cannot write {error.filename or 'the output'}", error) from error


@contextmanager
def progress_bars(hidden: bool = False) -> Iterator[Progress]:
    """Drawn only on a terminal, and gone before the summary."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}"), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=hidden or not console.is_terminal) as bars:
        yield bars


def check_with_progress(
    plan: Plan, verbose: bool, follow_up: FollowUp = NO_FOLLOW_UP, write: Callable[[Outcome], None] | None = None
) -> Report:
    """`write` is handed the outcome as the checks go, and again however they end."""

    def keep(outcome: Outcome) -> None:
        with suppress(KernelwatchError):  # The disk may have room again by the end.
            if write:
                write(outcome)

    checks = ChecksHere(plan, write and keep)
    try:
        with progress_bars(hidden=bool(follow_up.console)) as bars:
            bar = bars.add_task(escape(plan.checks[0].kernel), total=sum(len(each.cases) for each in plan.checks))

            def show(progress: results.Progress) -> None:
                if not progress.log:
                    return
                last_line = plain(progress.log.strip().rpartition("\n")[2])[:70]
                bars.update(bar, advance=bool(progress.case), description=escape(last_line))
                if verbose or (plan.hunt and bars.disable and (progress.case or HUNTING in progress.log)):
                    bars.console.out(plain(progress.log), end="", highlight=False)

            outcome = checks.run(show, follow_up=follow_up)
    except SystemExit:  # By SIGTERM.
        outcome = checks.so_far()
    except BaseException:
        keep(checks.so_far())
        raise
    try:
        if write:
            write(outcome)
    except KernelwatchError:
        say(outcome.report.headline)
        raise
    return outcome.report


def finish(report: Report, *last_lines: str) -> NoReturn:
    try:
        _escape_what_stdout_lacks()
        print_summary(report, Console(width=None if Console().is_terminal else PLAIN_WIDTH))
        for line in last_lines:
            say(line)
    except (BrokenPipeError, SystemExit) as error:  # After `| head`, Rich and Typer exit with 1, which means red.
        if isinstance(error, SystemExit) and error.code != 1:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    raise typer.Exit(report.exit_status)
