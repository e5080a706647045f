"""`baseline promote`, `accept`, `show`, `revert` and `afresh`."""

import getpass
from collections import defaultdict
from typing import Annotated

import typer

from kernelwatch.archive import baseline_log
from kernelwatch.archive.reading import read_if_sound
from kernelwatch.cli import common
from kernelwatch.history import baselines
from kernelwatch.history.summaries import EVIDENCE
from kernelwatch.report.view import and_more
from kernelwatch.review.accepting import accept_run, start_afresh
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError

app = typer.Typer(
    help="The accepted outputs and timings of each GPU model.", no_args_is_help=True, rich_markup_mode=None
)
Why = Annotated[str, typer.Option("--why", "--reason", help="Kept with the change.")]
Run = Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the latest official run.")]
By = Annotated[str | None, typer.Option("--by", "--who", help="Default: your user name.")]


def signed(by: str | None, why: str) -> tuple[str, str]:
    if not why.strip():
        raise UsageError("--why needs a reason")
    return by or getpass.getuser(), why


def _devices(store: Store) -> list[str]:
    return [key.split("/")[1] for key in baselines.current_keys(store)]


def _describe(entry: baselines.Baseline) -> str:
    cases = sum(len(check.cases) for check in entry.checks)
    standing = f"run {entry.run}, {cases} cases" if entry.run else "no baseline"
    return f"{entry.device}: {standing}; {entry.action} by {entry.by} on {entry.at:%Y-%m-%d %H:%M} UTC: {entry.why}"


def _say_with_new_levels(entry: baselines.Baseline) -> None:
    """A green run can have some too, where a known failure excused them."""
    common.say(_describe(entry))
    for check in (check for check in entry.checks if check.run == entry.run):
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for case_id, case in check.cases.items():
            if case.exceeded:
                alike[", ".join(case.exceeded)].append(case_id)
        for what, ids in alike.items():
            titles = [and_more(ids[0], len(ids) - 1)] if what == EVIDENCE else ids
            for title in titles:
                common.say(f"  {title} on {check.target}: {what} accepted")


@app.command()
def promote(
    why: Why,
    run: Run = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Make a green run the baseline of its GPU models."""
    for entry in accept_run(common.settings_from(settings_file, store), run, None, *signed(by, why)):
        _say_with_new_levels(entry)


@app.command()
def accept(
    why: Why,
    case: Annotated[list[str], typer.Option(metavar="GLOB", help="The cases to accept. Repeatable.")],
    run: Run = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Take a run's slowdown, growth of memory or error, drift, lost option or weaker evidence as the new level."""
    patterns = [pattern.strip() for pattern in ",".join(case).split(",")]
    for entry in accept_run(common.settings_from(settings_file, store), run, patterns, *signed(by, why)):
        _say_with_new_levels(entry)
    common.say("The next run is judged by this. `kernelwatch baseline revert` undoes it.")


@app.command()
def show(
    log: Annotated[bool, typer.Option("--log", help="Every change, newest first.")] = False,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Show each GPU model's baseline."""
    opened = common.settings_from(settings_file, store).open_store()
    keys = [key for name in _devices(opened) for key in baselines.entry_keys(opened, name, None if log else 1)]
    entries = ((key, read_if_sound(opened, key, baselines.Baseline)) for key in keys)
    lines = (_describe(entry) if entry else f"{opened.locate(key)} is torn" for key, entry in entries)
    common.say("\n".join(lines) or "No baseline yet.")


@app.command()
def revert(
    why: Why,
    device: Annotated[str | None, typer.Option(help="The GPU model, if the store has several.")] = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Undo the last promotion or acceptance."""
    opened = common.settings_from(settings_file, store).open_store()
    devices = [device] if device else _devices(opened)
    if len(devices) != 1:
        raise UsageError(
            f"name one with --device: {', '.join(devices)}" if devices else "there is no baseline to revert"
        )
    common.say(_describe(baseline_log.revert(opened, devices[0], *signed(by, why))))


@app.command()
def afresh(why: Why, by: By = None, store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Go on without the runs and baselines that the store has lost."""
    start_afresh(common.settings_from(settings_file, store), *signed(by, why))
    common.say("The next run is judged by what remains, and is a first night for the rest.")
