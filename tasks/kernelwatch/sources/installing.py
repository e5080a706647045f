"""Makes a source importable."""

import hashlib
import importlib.metadata
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from inspect import getmodulename
from pathlib import Path

from kernelwatch.sources.git import GitUrl
from kernelwatch.sources.naming import Source
from kernelwatch.sources.python import Python
from kernelwatch.store import Store
from kernelwatch.support.errors import InstallError, UsageError
from kernelwatch.support.redaction import redact


@dataclass(frozen=True)
class Installed:
    source: str
    folder: Path
    sha256: str | None = None

    @property
    def modules(self) -> set[str]:
        return {module.name for module in pkgutil.iter_modules([str(self.folder)])}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_sha256(root: Path) -> str:
    """Of a package's Python files alone, so that two compilations of one commit agree."""
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*.py")) if root.is_dir() else [root] * (root.suffix == ".py"):
        digest.update(os.fsencode(f"{path.relative_to(root.parent)} {file_sha256(path)}\n"))
    return digest.hexdigest()


def install(source: Source, into: Path, open_store: Callable[[], Store], python: Python | None = None) -> Installed:
    """Make a source importable from a folder. Its dependencies are left as the environment has them."""
    source.require_present()
    if source.kind == "folder":
        return Installed(str(source), Path(source.location))
    if source.kind == "checkout":
        return Installed(str(source), _check_out(GitUrl.parse(source.location), into))
    with tempfile.TemporaryDirectory() as scratch:
        wheel = _as_wheel(source, Path(scratch), open_store, python)
        digest = file_sha256(wheel)
        if source.sha256 not in (None, digest):
            raise UsageError(f"{source.location} has SHA-256 {digest}, not {source.sha256}")
        run_pip(
            "install", "--no-deps", "--no-index", "--upgrade", "--target", str(into), "--", str(wheel), python=python
        )
    return Installed(str(source), into, digest)


def _check_out(git: GitUrl, into: Path) -> Path:
    name = f"kernelwatch-checkout-{hashlib.sha256(f'{git.url} {git.folder}'.encode()).hexdigest()[:12]}"
    shutil.rmtree(into / name, ignore_errors=True)
    folder = git.check_out(into.absolute() / name)
    (into / f"{name}.pth").write_text(f"{folder}\n", encoding="utf-8")  # For when `into` is a site-packages.
    return folder


def _as_wheel(source: Source, scratch: Path, open_store: Callable[[], Store], python: Python | None) -> Path:
    if source.kind == "wheel":
        return Path(source.location)
    if source.kind == "stored wheel":
        store = open_store()
        data = store.get_uploaded(source.location)
        if data is None:
            raise UsageError(f"source wheel {store.locate(source.location)} does not exist")
        (scratch / Path(source.location).name).write_bytes(data)
    else:
        # CUDA extensions must be built against the torch that will load them.
        run_pip("wheel", "--no-deps", "--no-build-isolation", "-w", str(scratch), "--", source.location, python=python)
    wheels = list(scratch.glob("*.whl"))
    if not wheels:
        raise InstallError(f"{source} does not apply to this Python or platform")
    return wheels[0]


def pip_command(*arguments: str) -> list[str]:
    try:
        importlib.metadata.version("pip")
    except importlib.metadata.PackageNotFoundError as error:
        raise UsageError("installing a source needs pip in kernelwatch's environment") from error
    return [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]


def run_pip(*arguments: str, python: Python | None = None) -> str:
    command = pip_command(*(("--python", python.executable) if python else ()), *arguments)
    variables = os.environ | python.variables if python else None
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last_lines = "\n".join(done.stderr.strip().splitlines()[-8:])
        raise InstallError(redact(f"pip {arguments[0]} failed for {arguments[-1]}:\n{last_lines}"))
    return done.stdout


def hide_what_was_dropped(source: Installed) -> None:
    """A wheel is laid over its installed release, whose modules would fill in for any that the wheel lacks."""
    for new in importlib.metadata.distributions(path=[str(source.folder)]) if source.sha256 else ():
        installed = (each for each in importlib.metadata.distributions(name=new.name) if each.read_text("RECORD"))
        for name in {name for each in installed for name in _modules_of(each)} - _modules_of(new):
            if not (source.folder / name.partition(".")[0] / "__init__.py").exists():  # Or that hides it already.
                sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def _modules_of(distribution: importlib.metadata.Distribution) -> set[str]:
    names = (file.with_name(name).parts for file in distribution.files or () if (name := getmodulename(file.name)))
    modules = (parts for parts in names if all(map(str.isidentifier, parts)))
    return {".".join(parts[:end]) for parts in modules for end in range(1, len(parts) + 1)}
