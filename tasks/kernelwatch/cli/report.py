"""`report` and `status`."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.archive.past import past_of_now
from kernelwatch.archive.reports import read_report, revision_of
from kernelwatch.cli import common
from kernelwatch.judging.past import Past
from kernelwatch.report import render_all
from kernelwatch.report.view import plain
from kernelwatch.results import Profile
from kernelwatch.review.known import own_known_failures
from kernelwatch.review.status import standing_of
from kernelwatch.run.result_files import import_results, judge_results, plan_for_results, read_results
from kernelwatch.settings.known import entries_of, expiring_soon
from kernelwatch.settings.loading import settings_file_name
from kernelwatch.settings.overrides import load_with
from kernelwatch.support.durations import duration_of
from kernelwatch.support.errors import UsageError
from kernelwatch.support.files import write_whole


def report(
    results: Annotated[
        list[Path] | None, typer.Argument(metavar="[RESULT]...", help="Files from `check --output`.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="Show this stored run. Default: the latest.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write the report's files here.")] = None,
    store: common.StoreUri = None,
    no_known_failures: common.NoKnownFailures = False,
    settings_file: common.SettingsFile = None,
) -> None:
    """Aggregate result files into a report, or show a stored one. With --store, the files become a run."""
    settings = load_with(settings_file, store=store, no_known_failures=no_known_failures)
    if results and run:
        raise UsageError("give result files or --run, not both")
    if results:
        loaded = read_results(results)
        plan = plan_for_results(loaded, settings)
        plan.settings_file = settings_file_name(settings_file)
        if store is None:
            verdict = judge_results(plan, loaded, Past())
            files = {name: text.encode() for name, text in render_all(verdict, Past()).items()}
            folder = output or Path(".kernelwatch", "reports", plan.run)
            common.finish(verdict, _write(folder, files | {"report.json": verdict.to_bytes()}))
        with common.waiting_for_store():
            opened = settings.open_store()
        revision = import_results(opened, plan, loaded)
    else:
        opened = settings.open_store()
        revision = revision_of(opened, run)
    where = f"Report: {opened.locate(f'{revision}/report.html')}"
    if output:
        where = _write(output, {name: opened.get(f"{revision}/{name}") or b"" for name in opened.names(revision)})
    common.finish(read_report(opened, revision), where)


def _write(folder: Path, files: dict[str, bytes]) -> str:
    with common.explaining_writes():
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            write_whole(folder / name, data)
    return f"Report: {folder.absolute() / 'report.html'}"


def status(
    max_age: Annotated[str, typer.Option(help="How old the run may be, such as 26h, 90m or 2d.")] = "26h",
    profile: Annotated[Profile | None, typer.Option(help="Default: the settings', or a more thorough one.")] = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Exit non-zero if the latest complete official run is red, missing or stale. For an outside monitor."""
    oldest = duration_of(max_age, "--max-age", "26h")
    settings = common.settings_to_review(settings_file, store)
    opened = settings.open_store()
    past = past_of_now(opened, settings)
    for warning in past.warnings:
        print(plain(warning), file=sys.stderr)
    standing = standing_of(opened, past, settings, profile, oldest)
    known = entries_of(own_known_failures(opened, settings))
    for notice in (*standing.notices, *expiring_soon(known, datetime.now(UTC).date())):
        common.say(notice)
    if (foreign := past.ledger.foreign) and not (standing.run and standing.run.place > foreign.place):
        common.say(
            f"Run {foreign.run} is another installation's, and does not count. "
            f"If that has taken over, run `kernelwatch adopt {foreign.run} --why ...`."
        )
    for objection in standing.objections:
        common.say(objection)
    if run := standing.run:
        hours = (datetime.now(UTC) - run.created) / timedelta(hours=1)
        age = f"{hours:.1f} h old" if hours >= 0 else f"dated {-hours:.1f} h in the future"
        common.say(f"{'STALE. ' * standing.is_stale}{run.headline} Run {run.run}, {run.profile} profile, {age}.")
    else:
        awaited = profile or settings.default_profile
        print(plain(f"kernelwatch: missing: {settings.store} holds no complete {awaited} run"), file=sys.stderr)
    raise typer.Exit(standing.verdict.exit_status)
