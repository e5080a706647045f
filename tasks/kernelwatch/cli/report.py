"""`report` and `status`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import durationpy
import typer

from kernelwatch import history, pipeline
from kernelwatch.cli import common
from kernelwatch.judging.past import Past
from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.report import render_all
from kernelwatch.results import Profile
from kernelwatch.store import Store
from kernelwatch.support.errors import Exit, KernelwatchError, UsageError

_STATUS_LOOKS_BACK = 200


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
    settings = common.settings_from(settings_file, store, no_known_failures=no_known_failures)
    if results and run:
        raise UsageError("give result files or --run, not both")
    if results:
        loaded = pipeline.read_results(results)
        plan = pipeline.plan_for_results(loaded, settings)
        if store is None:
            verdict = pipeline.judge_results(plan, loaded, Past())
            files = {name: text.encode() for name, text in render_all(verdict, Past()).items()}
            folder = output or Path(".kernelwatch", "reports", plan.run)
            common.finish(verdict, _write(folder, files | {"report.json": verdict.to_bytes()}))
    opened = settings.open_store()
    revision = pipeline.import_results(opened, plan, loaded) if results else revision_of(opened, run)
    where = f"Report: {opened.locate(f'{revision}/report.html')}"
    if output:
        where = _write(output, {name: opened.get(f"{revision}/{name}") or b"" for name in opened.names(revision)})
    common.finish(pipeline.read_report(opened, revision), where)


def _write(folder: Path, files: dict[str, bytes]) -> str:
    with common.explaining_writes():
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)
    return f"Report: {folder.absolute() / 'report.html'}"


def revision_of(store: Store, run: str | None) -> str:
    """The newest report of a run, or of the latest nightly run."""
    if run is None:
        for summary in history.read_summaries(store, history.recent_keys(store, 1)):
            return summary.report
        raise UsageError(f"{store.locate()} holds no run yet")
    if revision := RunFolder(store, run).latest_report():
        return revision
    raise UsageError(f"{store.locate()} holds no report of run {run}")


def status(
    max_age: Annotated[str, typer.Option(help="How old the run may be, such as 26h, 90m or 2d.")] = "26h",
    profile: Annotated[Profile | None, typer.Option(help="Default: nightly, if the store has such runs.")] = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Exit non-zero if the latest complete run is red, missing or stale. For an outside monitor."""
    try:
        oldest = durationpy.from_str(max_age.replace(" ", "").lower())
    except durationpy.DurationError as error:
        raise UsageError(f"write --max-age {max_age} as a number and a unit, such as 26h") from error
    settings = common.settings_from(settings_file, store)
    if profile is None and settings.default_profile is Profile.NIGHTLY:
        profile = Profile.NIGHTLY
    latest = _latest_complete(settings.open_store(), profile)
    if latest is None:
        raise KernelwatchError(f"missing: {settings.store} holds no complete {profile or 'nightly'} run")
    age = datetime.now(UTC) - latest.created
    hours = age / timedelta(hours=1)
    stale = age > oldest
    common.say(f"{'STALE. ' * stale}{latest.headline} Run {latest.run}, {latest.profile} profile, {hours:.1f} h old.")
    raise typer.Exit(latest.verdict.exit_status or (Exit.COULD_NOT_TELL if stale else Exit.GREEN))


def _latest_complete(store: Store, profile: Profile | None) -> history.RunSummary | None:
    """A filtered or quick run made by hand must not hide a red night."""
    fallback = None
    for key in history.recent_keys(store, _STATUS_LOOKS_BACK):
        (summary,) = history.read_summaries(store, [key])
        if summary.complete and summary.profile is (profile or Profile.NIGHTLY):
            return summary
        if summary.complete and profile is None:
            fallback = fallback or summary
    return fallback
