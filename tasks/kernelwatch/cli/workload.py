"""`capture`, `workload show` and `workload push`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.calls.capture.command import run_captured
from kernelwatch.calls.capture.growing import BUDGET, CALLS, finish_folder, start_folder
from kernelwatch.calls.capture.request import capture_request
from kernelwatch.calls.cases import read_workloads
from kernelwatch.calls.model import Workload
from kernelwatch.calls.workloads import stored
from kernelwatch.calls.workloads.description import describe_workload
from kernelwatch.cli import common
from kernelwatch.plan import all_cases
from kernelwatch.report.view import plain
from kernelwatch.settings import Settings
from kernelwatch.settings.workloads import STORE_PREFIX, absolute_workload
from kernelwatch.support.errors import Exit, KernelwatchError, UsageError

app = typer.Typer(help="Calls from your own model.", no_args_is_help=True, rich_markup_mode=None)
WorkloadName = Annotated[str, typer.Argument(metavar="WORKLOAD", help="A folder of saved calls, or a list of shapes.")]


def capture(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What runs your model.")],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder for the calls.")],
    budget: Annotated[str, typer.Option(metavar="SIZE", help="The most that the saved calls may take.")] = BUDGET,
    calls: Annotated[int, typer.Option(help="The most calls to save.")] = CALLS,
    shapes_only: Annotated[
        bool, typer.Option("--shapes-only", help="Keep shapes and keywords, and no values.")
    ] = False,
    linear: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Also save the inputs of these linear layers. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER[@STEP]", help="Save only the calls that match. Globs. Repeatable."),
    ] = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Run a command, and save a spread of its kernels' calls as a workload. Fails if it does, or makes none."""
    settings = common.settings_from(settings_file)
    request = capture_request(settings, output, budget, calls, shapes_only, linear or (), only or ())
    is_new = start_folder(request.folder)
    status = run_captured(command, request, settings)
    try:
        workload = finish_folder(request.folder, is_new)
    except KernelwatchError as error:  # The command's own status is still due.
        print(plain(f"kernelwatch: {error}"), file=sys.stderr)
        raise typer.Exit(status or Exit.COULD_NOT_TELL) from error
    lines = [f"Captured in {output}:"] * bool(workload.calls) + list(describe_workload(workload))
    print(plain("\n".join(lines)), file=sys.stderr)
    raise typer.Exit(status or (Exit.GREEN if workload.calls else Exit.COULD_NOT_TELL))


@app.command()
def show(workload: WorkloadName, store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Say what a workload holds, and what its capture left out."""
    found = _usable(workload, common.settings_from(settings_file, store))
    for call in found.calls if not workload.startswith(STORE_PREFIX) else ():
        if call.file and call.sha256:
            stored.require_unchanged(call.file, call.sha256)
    common.say("\n".join(describe_workload(found)))


@app.command()
def push(workload: WorkloadName, store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Copy a workload into the store, and print its name there."""
    if workload.startswith(STORE_PREFIX):
        raise UsageError(f"{workload} is in the store already")
    settings = common.settings_from(settings_file, store)
    with common.waiting_for_store():
        common.say(stored.push(_usable(workload, settings), settings.open_store()))


def _usable(text: str, settings: Settings) -> Workload:
    settings = settings.model_copy(update={"workloads": [absolute_workload(text, Path.cwd())]})
    (workload,) = read_workloads(settings).values()
    for kernel in {call.slot.partition(".")[0] for call in workload.calls}:
        all_cases(settings, kernel, [workload])
    return workload
