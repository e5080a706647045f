"""`baseline promote`, `show` and `revert`."""

import getpass
from typing import Annotated

import typer

from kernelwatch import pipeline
from kernelwatch.cli import common
from kernelwatch.cli.report import revision_of
from kernelwatch.history import baselines
from kernelwatch.judging.verdict import summarize
from kernelwatch.plan import Kind
from kernelwatch.support.errors import UsageError

app = typer.Typer(
    help="The accepted outputs and timings of each GPU model.", no_args_is_help=True, rich_markup_mode=None
)
Why = Annotated[str, typer.Option("--why", "--reason", help="Kept with the change.")]
By = Annotated[str | None, typer.Option("--by", "--who", help="Default: your user name.")]


def _signed(by: str | None, why: str) -> tuple[str, str]:
    if not why.strip():
        raise UsageError("--why needs a reason")
    return by or getpass.getuser(), why


def _describe(entry: baselines.Baseline) -> str:
    cases = sum(len(check.cases) for check in entry.checks)
    standing = f"run {entry.run}, {cases} cases" if entry.run else "no baseline"
    return f"{entry.device}: {standing}; {entry.action} by {entry.by} on {entry.at:%Y-%m-%d %H:%M} UTC: {entry.why}"


@app.command()
def promote(
    why: Why,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the latest run.")] = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Make a green run the baseline of its GPU models."""
    opened = common.settings_from(settings_file, store).open_store()
    revision = revision_of(opened, run)
    report = pipeline.read_report(opened, revision)
    if report.kind is not Kind.REGULAR:
        raise UsageError(f"run {report.run} is a bump; merge it, and promote the nightly that follows")
    for entry in baselines.promote(opened, summarize(report, revision), *_signed(by, why)):
        common.say(_describe(entry))


@app.command()
def show(
    log: Annotated[bool, typer.Option("--log", help="Every change, newest first.")] = False,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Show each GPU model's baseline."""
    opened = common.settings_from(settings_file, store).open_store()
    keys = [key for name in opened.names("baselines") for key in baselines.entry_keys(opened, name, None if log else 1)]
    common.say("\n".join(_describe(baselines.read_baseline(opened, key)) for key in keys) or "No baseline yet.")


@app.command()
def revert(
    why: Why,
    device: Annotated[str | None, typer.Option(help="The GPU model, if the store has several.")] = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Go back to the baseline before the current one."""
    opened = common.settings_from(settings_file, store).open_store()
    devices = [device] if device else opened.names("baselines")
    if len(devices) != 1:
        raise UsageError(
            f"name one with --device: {', '.join(devices)}" if devices else "there is no baseline to revert"
        )
    common.say(_describe(baselines.revert(opened, devices[0], *_signed(by, why))))
