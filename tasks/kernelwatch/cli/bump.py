"""`compare` and `bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import common, report_files
from kernelwatch.measuring import candidates
from kernelwatch.measuring.bisection import find_change
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.plan import with_hunt
from kernelwatch.run.on_demand import Choices
from kernelwatch.sources import absolute_source
from kernelwatch.support.errors import Exit, UsageError
from kernelwatch.support.turns import turn_at_gpu


def compare(
    kernel: Annotated[str, typer.Argument(help="A kernel's name, or all.")],
    head: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="The proposed build: a pip requirement, wheel or folder. With all, a package that they share.",
        ),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Default: the settings' source, else the installed build.")
    ] = None,
    head_python: Annotated[str | None, typer.Option(metavar="PATH", help="The proposed environment's Python.")] = None,
    base_python: Annotated[str | None, typer.Option(metavar="PATH", help="Default: the one that runs this.")] = None,
    profile: common.ProfileName = None,
    case: common.CaseGlobs = None,
    impl: common.Impls = None,
    output: Annotated[Path | None, typer.Option(help="Write the verdict here, as JSON.")] = None,
    markdown: report_files.Markdown = None,
    html: report_files.Html = None,
    no_known_failures: common.NoKnownFailures = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v")] = False,
    settings_file: common.SettingsFile = None,
    hunt: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Also search for calls that only the base gets right.")
    ] = None,
    seed: common.Seed = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save each finding of --hunt here, with a repro.py.")
    ] = None,
    workload: common.Workloads = None,
    model: common.Models = None,
    assignment: common.Assignments = None,
    junit: report_files.Junit = None,
) -> None:
    """Check two builds of a kernel, or two environments, and time them in turns on one GPU."""
    files = report_files.ReportFiles(kernel, junit, markdown, html, verdict=output)
    files.begin()
    functions = common.functions_by_slot(impl)
    choices = Choices(
        kernel, profile, case, functions, settings_file, no_known_failures, workload, assignment, models=model
    )
    plan = choices.plan_comparison(head, base, head_python, base_python)
    if hunt is not None:
        plan = with_hunt(plan, common.hunt_of(hunt, seed))
    elif save or seed is not None:
        raise UsageError("--seed and --save need --hunt")
    common.require_writable_folder(save)
    common.finish(common.check_with_progress(plan, verbose, FollowUp(save), files.write if files else None))


def bisect(
    kernel: common.KernelName,
    wheels: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Wheels or other sources, oldest first.")
    ] = None,
    package: Annotated[str | None, typer.Option(help="Search this package's releases.")] = None,
    git: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Search the commits of this source folder.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", help="The oldest version or commit.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The newest version or commit.")] = None,
    speed: Annotated[
        bool, typer.Option("--speed", help="Look for a change of speed even if answers differ too.")
    ] = False,
    case: common.CaseGlobs = None,
    profile: common.ProfileName = None,
    impl: common.Impls = None,
    settings_file: common.SettingsFile = None,
    workload: common.Workloads = None,
    model: common.Models = None,
    assignment: common.Assignments = None,
) -> None:
    """Find the build at which a case's outcome, error or speed changed. Exits 0 when it names one build."""
    functions = common.functions_by_slot(impl)
    choices = Choices(
        kernel, profile, case, functions, settings_file, workloads=workload, assignments=assignment, models=model
    )
    plan = choices.of_one_kernel().plan_check()
    if [bool(wheels), bool(package), bool(git)].count(True) != 1:
        raise UsageError("name what to search: a list of wheels, --package or --git")
    if wheels:
        builds = candidates.listed([absolute_source(wheel) for wheel in wheels])
    elif start is None or end is None:
        raise UsageError("--package and --git need --from and --to")
    else:
        builds = candidates.commits(git, start, end) if git else candidates.releases(package or "", start, end)
    with turn_at_gpu(common.say):
        finding = find_change(plan, builds, speed, common.say)
    common.say(str(finding))
    raise typer.Exit(Exit.GREEN if len(finding.suspects) == 1 else Exit.COULD_NOT_TELL)
