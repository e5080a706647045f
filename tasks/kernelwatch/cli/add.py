"""`add`."""

import json
import re
import shutil
from pkgutil import resolve_name
from typing import Annotated

import typer

from kernelwatch.cli import common
from kernelwatch.ops.folders import kernel_in
from kernelwatch.plan.model import ALL_KERNELS
from kernelwatch.settings import load_settings
from kernelwatch.settings.loading import DEFAULT_FILE, settings_file
from kernelwatch.support.errors import UsageError
from kernelwatch.support.toml import parse_toml

_FORM = "MODULE:FUNCTION"


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the kernel is called from now on.")],
    function: Annotated[str, typer.Option(metavar=_FORM, help="The function to watch.")],
    reference: Annotated[str, typer.Option(metavar=_FORM, help="Plain PyTorch with the same keywords.")],
    example: Annotated[str, typer.Option(metavar=_FORM, help="Returns a call's keywords, or a list of them.")],
    named_settings: common.SettingsFile = None,
) -> None:
    """Declare a kernel of your own from a reference and an example, and name it in the settings."""
    path = settings_file(named_settings) or DEFAULT_FILE.absolute()
    folder = path.parent / f"{name.replace('-', '_')}_checks"
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name) or name == ALL_KERNELS:
        raise UsageError(
            "a kernel's name is up to 40 small letters, digits, - and _, begins with a letter, and is not all"
        )
    if name in (load_settings(path) if path.exists() else load_settings()).known_kernels:
        raise UsageError(f"there is a kernel {name} already; choose another name, or edit its op.py")
    if folder.exists():
        raise UsageError(f"{folder} exists already; remove it, or choose another name")
    table = f"\n[kernels.{name}]\nfolder = {json.dumps(folder.name)}\n"
    try:
        parse_toml((path.read_text(encoding="utf-8-sig") if path.exists() else "") + "\n" + table)
    except UsageError as error:
        raise UsageError(f"{path} cannot take a table [kernels.{name}]: {error}") from error
    texts = {"function": function, "reference": reference, "example": example}
    text, remarks = resolve_name("kernelwatch.adding.named:declare_named")(name, texts, folder)  # It needs torch.
    with common.explaining_writes():
        folder.mkdir()
        try:
            (folder / "op.py").write_text(text, encoding="utf-8")
            kernel_in(folder)
            with path.open("a", encoding="utf-8") as file:
                file.write(table)
        except BaseException:
            shutil.rmtree(folder)
            raise
    for line in (f"Wrote {folder / 'op.py'}, and named it in {path}.", *remarks, f"Next: kernelwatch check {name}"):
        common.say(line)
