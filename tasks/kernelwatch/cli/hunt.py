"""`hunt`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import common
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.plan import plan_hunt
from kernelwatch.run.on_demand import Choices


def hunt(
    kernel: common.KernelName,
    slot: Annotated[
        list[str] | None,
        typer.Option(metavar="OP", help="Only this op or OP@NAME. Repeatable. Default: those of --impl, else all."),
    ] = None,
    impl: common.Impls = None,
    source: common.SourceName = None,
    seconds: Annotated[float, typer.Option(help="The time to search for, which the ops share.")] = 60,
    seed: common.Seed = None,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Each finding gets a folder in here.")] = Path(
        "findings"
    ),
    profile: common.ProfileName = None,
    no_known_failures: common.NoKnownFailures = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the kernel's output.")] = False,
    settings_file: common.SettingsFile = None,
    assignment: common.Assignments = None,
) -> None:
    """Search for calls that a kernel gets wrong. Exits 1 on a finding that is not a known failure."""
    functions = common.functions_by_slot(impl)
    choices = Choices(kernel, profile, None, functions, settings_file, no_known_failures, None, assignment, source)
    checks = choices.of_one_kernel().plan_check()
    hunt = common.hunt_of(seconds, seed)
    plan = plan_hunt(checks, hunt, slot or list(functions))
    common.require_writable_folder(output)
    print(f"Hunting for {seconds:g} s, with seed {hunt.seed}", file=sys.stderr)
    common.finish(common.check_with_progress(plan, verbose, FollowUp(save=output)))
