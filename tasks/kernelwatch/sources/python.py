"""Another Python environment, made ready for workers with nothing installed in it."""

import hashlib
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from kernelwatch.support.errors import UsageError

# What a worker needs beside torch. To lend more would hide what the environment lacks from the kernels.
_LENT = "annotated_types croniter dateutil durationpy packaging pydantic pydantic_core pynvml safetensors six"
_LENT += " typing_inspection"
_OLDEST = (3, 11)
_ASK = """
import importlib.util, sys
print("kernelwatch", *sys.version_info[:2], *(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))
"""
_VERSIONS = """
import importlib.metadata as metadata, sys
owners = metadata.packages_distributions()
print("kernelwatch", *(f"{name}={metadata.version(owners[name][0])}" for name in sys.argv[1:] if name in owners))
"""


@dataclass(frozen=True)
class Python:
    executable: str
    first: tuple[Path, ...] = ()
    """Folders that come before its own packages."""
    label: str = ""
    """Tells it from another with the same executable."""

    @property
    def variables(self) -> dict[str, str]:
        """torch keeps one build of an extension for all its versions, so each environment gets a folder."""
        path = os.pathsep.join(filter(None, [*map(str, self.first), os.environ.get("PYTHONPATH")]))
        cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
        extensions = Path(os.environ.get("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"))
        own = hashlib.sha256(os.fsencode(f"{self.executable} {self.label}")).hexdigest()[:12]
        return {"PYTHONPATH": path, "TORCH_EXTENSIONS_DIR": str(extensions / own)}


def absolute_python(text: str) -> str:
    """A link is not followed, since a virtual environment's Python is one."""
    if not text.strip():
        raise UsageError("the path of a Python is empty")
    path = Path(text).expanduser().absolute()
    return str(path / "bin/python" if path.is_dir() else path)


def root_of(package: str) -> Path | None:
    """The folder or file that an import of a top-level module would find here."""
    with suppress(ValueError, ImportError):
        if (spec := find_spec(package)) and spec.origin and spec.has_location:
            origin = Path(spec.origin).absolute()
            return origin.parent if spec.submodule_search_locations else origin
    return None


def lend_kernelwatch(executable: str, folder: Path) -> None:
    """Links this very kernelwatch into `folder`, with those of its own needs that the environment lacks."""
    folder.mkdir(parents=True)
    for name in ["kernelwatch", *_lacking(executable)]:
        if root := root_of(name):
            (folder / root.name).symlink_to(root)


def require_none_hidden(base: str, head: str, files: Iterable[str]) -> None:
    """PYTHONPATH and the folders of the user's files come first on both sides, and could hide what is compared."""
    folders = [
        *(str(Path(file).parent.resolve()) for file in files),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    found = {each.name: folder for folder in filter(None, folders) for each in pkgutil.iter_modules([folder])}
    if not (names := found.keys() - {"kernelwatch", *_LENT.split()}):
        return
    said = (_said(each, "-EP", _VERSIONS, *names).rpartition("kernelwatch ")[2] for each in (base, head))
    held = [dict(word.partition("=")[::2] for word in each.split()) for each in said]
    for name in (name for name in sorted(held[0].keys() & held[1].keys()) if held[0][name] != held[1][name]):
        raise UsageError(
            f"the two differ in {name} ({held[0][name]} to {held[1][name]}), but a copy in {found[name]} hides both"
        )


def _said(executable: str, flag: str, code: str, *arguments: str) -> str:
    try:
        asked = [executable, flag, "-c", code, *arguments]
        return subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        raise UsageError(f"{executable} cannot be run: {error.strerror}") from None


def _lacking(executable: str) -> list[str]:
    said = _said(executable, "-P", _ASK, "torch", "numpy", *_LENT.split())
    match said.strip().rpartition("\n")[2].split():
        case ["kernelwatch", major, minor, *lacking]:
            is_like_ours = (int(major), int(minor)) == sys.version_info[:2]
        case _:
            raise UsageError(f"{executable} is not Python {_OLDEST[0]}.{_OLDEST[1]} or later")
    needed = [name for name in lacking if name in ("torch", "numpy") or (name == "pydantic" and not is_like_ours)]
    if needed:
        raise UsageError(f"the environment of {executable} lacks {' and '.join(needed)}; install that there")
    return lacking
