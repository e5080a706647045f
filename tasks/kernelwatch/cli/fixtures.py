"""`fixtures capture` and `fixtures verify`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import common
from kernelwatch.kernels.sage2.cases import capture_case, fixture_cases
from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.measuring.suite import install_sources
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Profile, Status
from kernelwatch.sources import absolute_source
from kernelwatch.support.errors import Exit, UsageError
from kernelwatch.support.scratch import scratch_folder

app = typer.Typer(help="Sage2's golden tensors.", no_args_is_help=True, rich_markup_mode=None)
SageSource = Annotated[
    str | None, typer.Option(help="The SageAttention build. Default: the settings', else the installed one.")
]


@app.command()
def capture(folder: Path, source: SageSource = None, settings_file: common.SettingsFile = None) -> None:
    """Write a new set, unless the reference rejects its output."""
    if (folder / "manifest.json").exists():
        raise UsageError(f"{folder} already holds fixtures; capture into a new folder")
    common.require_writable_files(folder / "manifest.json")
    _run([(f"capture to {folder}", capture_case(str(folder.absolute())))], source, settings_file)


@app.command()
def verify(folder: Path, source: SageSource = None, settings_file: common.SettingsFile = None) -> None:
    """Check a set's hashes, then replay the quantizers and the main loop bit for bit."""
    labels = ("hashes and stored output", "bit-for-bit replay")
    _run(list(zip(labels, fixture_cases(str(folder.absolute())), strict=True)), source, settings_file)


def _run(steps: list[tuple[str, Case]], source: str | None, settings_file: Path | None) -> None:
    settings = common.settings_from(settings_file)
    require_inputs(settings, [])
    source = absolute_source(source) if source else settings.options("sage2").source
    with scratch_folder() as scratch:
        sources = install_sources(settings, "sage2", source, Path(scratch))
        with Worker(Job("sage2", Profile.QUICK, settings, sources)) as worker:
            for label, case in steps:
                result = worker.run(CaseRequest(case))
                outcome = {Status.PASS: "ok", Status.FAIL: "refused", Status.NOT_RUN: "not run"}.get(
                    result.status, "error"
                )
                common.say(": ".join(filter(None, [label, outcome, result.message])))
                if result.status is not Status.PASS:
                    raise typer.Exit(Exit.REGRESSION if result.status is Status.FAIL else Exit.COULD_NOT_TELL)
