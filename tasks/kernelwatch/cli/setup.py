"""`init`, `doctor` and `install`."""

from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch import sources
from kernelwatch.cli import common
from kernelwatch.doctor.examination import examine
from kernelwatch.settings.targets import Target
from kernelwatch.support.errors import Exit, UsageError, unknown
from kernelwatch.support.redaction import redact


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
    no_builds: Annotated[bool, typer.Option("--no-builds", help="Do not install and try the kernels.")] = False,
) -> None:
    """Check that this machine is fit for a nightly: its GPU, the store, the alerts and each kernel's build."""
    settings = common.settings_from(settings_file, store)
    if target is not None and target not in settings.targets:
        raise UsageError(unknown("target", target, settings.targets))
    only_target = next(iter(settings.targets.values())) if len(settings.targets) == 1 else Target()
    chosen, statuses = settings.targets[target] if target else only_target, set()
    for remark in examine(settings, chosen, settings_file, not no_builds, partial(typer.echo, err=True)):
        text = "\n".join([remark.text, *[f"Next: {remark.step.strip()}"] * bool(remark.step.strip())])
        common.say(redact(text).replace("\n", "\n    "))
        statuses.add(remark.status)
    status = min(statuses - {Exit.GREEN}, default=Exit.GREEN)  # Bad settings come first.
    fit = "No fault was found, but no build was tried." if no_builds else "This machine is fit for a nightly."
    common.say("This machine is NOT FIT for a nightly." if status else fit)
    raise typer.Exit(status)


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
