"""`init`, `doctor` and `install`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch import sources
from kernelwatch.cli import common
from kernelwatch.pipeline.inspection import inspect_store
from kernelwatch.results import Cause, Problem
from kernelwatch.running.preflight import gpu_problems, require_inputs
from kernelwatch.settings.targets import Target
from kernelwatch.support.errors import Exit, StoreError, UsageError, unknown
from kernelwatch.support.gpu import read_gpu


def init(path: Annotated[Path, typer.Argument()] = Path("kernelwatch.toml")) -> None:
    """Write a commented settings file."""
    text = files("kernelwatch.settings").joinpath("template.toml").read_text(encoding="utf-8")
    with common.explaining_writes(), path.open("x", encoding="utf-8") as file:
        file.write(text)
    common.say(f"Wrote {path}")


def doctor(
    target: Annotated[str | None, typer.Option(help="Hold the GPU to this target's expectations.")] = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Check that this machine is fit for a nightly: its GPU, the store and the files that the settings name."""
    settings = common.settings_from(settings_file, store)
    if target is not None and target not in settings.targets:
        raise UsageError(unknown("target", target, settings.targets))
    only_target = next(iter(settings.targets.values())) if len(settings.targets) == 1 else Target()
    gpu = read_gpu()
    problems = gpu_problems(gpu, settings.targets[target] if target else only_target)
    if gpu:
        common.say(
            f"GPU: {gpu.model}, {gpu.architecture}, driver {gpu.driver}, {(gpu.free_bytes or 0) / 2**30:.1f} GiB free"
        )
    try:
        opened = settings.open_store()
        opened.require_writable()
        common.say(f"Store: {settings.store} is writable")
        for damage in inspect_store(opened):
            if damage.affects_verdicts:
                problems.append(Problem(cause=Cause.CORRUPT_RESULT, detail=f"{damage.key} {damage.what}"))
            else:
                common.say(f"Store: {damage.key} {damage.what}")
    except StoreError as error:
        problems.append(Problem(cause=Cause.STORE_UNREACHABLE, detail=str(error)))
    for problem in problems:
        common.say(str(problem))
    require_inputs(settings, settings.enabled_kernels)
    raise typer.Exit(Exit.COULD_NOT_TELL if problems else Exit.GREEN)


def install(
    into: Annotated[Path, typer.Option(metavar="FOLDER", help="A site-packages folder.")],
    texts: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...")] = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Install sources for good, as an image build does."""
    settings = common.settings_from(settings_file)
    for text in texts or ():
        source = sources.Source.parse(text, Path.cwd())
        installed = sources.install(source, into.absolute(), settings.open_store)
        if source.kind == "folder":
            with common.explaining_writes(), (into / "kernelwatch-sources.pth").open("a", encoding="utf-8") as paths:
                paths.write(f"{installed.folder}\n")
        common.say(f"Installed {source}")
