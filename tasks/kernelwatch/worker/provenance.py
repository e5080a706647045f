"""Measures what is really loaded in this process. Nothing here is taken from the settings."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
from packaging.utils import canonicalize_name

from kernelwatch.plan.launch import NODE_VARIABLE
from kernelwatch.plan.messages import Job
from kernelwatch.results import Build, Environment
from kernelwatch.sources import Installed, code_sha256, file_sha256
from kernelwatch.sources.python import root_of
from kernelwatch.support.gpu import read_gpu
from kernelwatch.support.version import __version__

_MAPS = Path("/proc/self/maps")
_AMONG_THE_FACTS = {"kernelwatch", "torch", "triton"}
_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)[\w.]* +import|import +([\w., ]+))", re.MULTILINE)


def describe(device: torch.device, packages: Iterable[str], job: Job | None = None) -> Environment:
    mapped, shared = _mapped_libraries(), job.shared if job else None
    sources = job.laid_over if job else ()
    builds = {
        package: _build(root, mapped, sources) for package in sorted(set(packages)) if (root := package_root(package))
    }
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    builds = (_shared_builds(shared) if shared else {}) | builds
    return Environment(
        device=name, facts=_facts(device), builds=builds, packages=_versions() if job and job.python else {}
    )


def _shared_builds(shared: Installed) -> dict[str, Build]:
    """Their libraries can be gigabytes, so the wheel's hash stands for those."""
    namespaces = {each.name for each in shared.folder.iterdir() if _has_loaded_from(each.name, shared.folder)}
    roots = {package: package_root(package) for package in sorted(shared.modules | namespaces)}
    return {
        package: _build(root, set(), (shared,))
        for package, root in roots.items()
        if root and root.is_relative_to(shared.folder)
    }


def _has_loaded_from(package: str, folder: Path) -> bool:
    """Many wheels may share a namespace, so only a module in it shows that this one was used."""
    inside = (module for name, module in list(sys.modules.items()) if name.startswith(f"{package}."))
    return any(Path(getattr(module, "__dict__", {}).get("__file__") or "").is_relative_to(folder) for module in inside)


@cache
def _versions() -> dict[str, str]:
    """Of the copy of each package that an import would find."""
    found = [each.metadata for each in importlib.metadata.distributions()]
    return {canonicalize_name(each["Name"]).replace("-", "_"): each["Version"] for each in found[::-1] if each}


def package_root(package: str) -> Path | None:
    """The folder or file of a top-level module that has been imported."""
    module = sys.modules.get(package)
    location = next(iter(getattr(module, "__path__", [])), None) or getattr(module, "__file__", None)
    return Path(location).absolute() if location else None


@cache
def _facts(device: torch.device) -> dict[str, str]:
    facts: dict[str, object] = {
        "kernelwatch": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "triton": next((found.version for found in importlib.metadata.distributions(name="triton")), None),
        "node": os.environ.get(NODE_VARIABLE),
        "image": os.environ.get("KERNELWATCH_IMAGE"),
    }
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        facts["architecture"] = f"sm_{properties.major}{properties.minor}"
        facts["card"] = properties.uuid
        facts["gpu memory MiB"] = properties.total_memory // 2**20
        if gpu := read_gpu():
            facts["driver"] = gpu.driver
            facts["power limit W"] = gpu.power_limit_watts
            facts["max SM clock MHz"] = gpu.max_sm_clock_mhz
            facts["max memory clock MHz"] = gpu.max_memory_clock_mhz
    return {name: str(value) for name, value in facts.items() if value is not None}


def _mapped_libraries() -> set[Path]:
    lines = _MAPS.read_text(errors="replace").splitlines()
    return {Path(path) for path in {line.split(maxsplit=5)[-1] for line in lines if ".so" in line}}


def _build(root: Path, mapped: set[Path], sources: tuple[Installed, ...]) -> Build:
    source = next((each for each in sources if root.is_relative_to(each.folder)), None)
    inside = str(root.resolve())
    own = [path for path in mapped if str(path) == inside or str(path).startswith(f"{inside}/")]
    version, installed_commit = _distribution(root)
    return Build(
        version=version,
        commit=installed_commit or checkout_commit(root),
        code_sha256=_code_sha256(root),
        binaries={path.name: _binary_sha256(path) for path in sorted(own)},
        imports=_imports_of(root) if version is None or (sources and not source) else {},  # It may be a wrapper.
        path=str(root),
        source=source.source if source else None,
        source_sha256=source.sha256 if source else None,
    )


@cache
def _imports_of(root: Path) -> dict[str, str]:
    """From its text, so that it does not depend on the cases that run. What has no version is followed further."""
    found: dict[str, str] = {}
    left = [root] * (root.name not in _AMONG_THE_FACTS)
    while left:
        for other in map(root_of, _imported_names(left.pop()) - _AMONG_THE_FACTS - sys.stdlib_module_names):
            if other and other != root and other.name not in found:
                version = _distribution(other)[0]
                found[other.name.partition(".")[0] if version else other.name] = version or _code_sha256(other)[:12]
                left += [other] * (version is None)
    return dict(sorted(found.items()))


def _imported_names(root: Path) -> set[str]:
    files = root.rglob("*.py") if root.is_dir() else [root] * (root.suffix == ".py")
    lines = (line for file in files for line in _IMPORT.findall(file.read_text(encoding="utf-8-sig", errors="replace")))
    return {each.strip().partition(" ")[0].partition(".")[0] for line in lines for each in "".join(line).split(",")}


_binary_sha256, _code_sha256 = cache(file_sha256), cache(code_sha256)


@cache
def _distribution(root: Path) -> tuple[str | None, str | None]:
    """The version and commit that were installed beside this very copy, not any other on the path."""
    for record in root.parent.glob("*.dist-info/RECORD"):
        listed = "\n" + record.read_text(encoding="utf-8")
        if f"\n{root.name}/" in listed or f"\n{root.name}," in listed:
            distribution = importlib.metadata.Distribution.at(record.parent)
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            return distribution.version, origin.get("vcs_info", {}).get("commit_id")
    return None, None


@cache
def checkout_commit(root: Path) -> str | None:
    for read in (_commit, _commit_of_another_user):
        with suppress(OSError, subprocess.CalledProcessError):
            return read(root)
    return None


def _commit(root: Path, *options: str, **variables: str) -> str:
    git = partial(_git, "-C", root.parent, *options, **variables)
    # An untracked folder inside some checkout, as a .venv is, does not have that checkout's commit.
    git("ls-files", "--error-unmatch", "--", root.name)
    # To look inside a submodule is to read its settings.
    shallow = ["--ignore-submodules=dirty"] if options else []
    edited = git("status", "--porcelain", "--untracked-files=no", *shallow, "--", root.name)
    return git("rev-parse", "HEAD") + ("-dirty" if edited else "")


def _commit_of_another_user(root: Path) -> str | None:
    """git refuses such a checkout, because its settings can name programs that `status` runs.

    So only `rev-parse`, which runs none, sees them. The rest is asked of an empty repository that borrows its data.
    """
    top = next((folder for folder in (root.parent.resolve() / root.name).parents if (folder / ".git").exists()), None)
    if top is None:
        return None
    asked = ("--show-object-format", "--git-path", "objects", "--git-path", "index", "--verify", "HEAD")
    hashes, objects, index, head = _git("--git-dir", top / ".git", "rev-parse", *asked).split("\n")
    with tempfile.TemporaryDirectory() as empty:
        _git("init", "--bare", "--template=", f"--object-format={hashes}", empty)
        Path(empty, "HEAD").write_text(head)
        # A copy into an image may change modes, which the checkout's own settings would have excused.
        options = (f"--git-dir={empty}", f"--work-tree={top}", "--no-optional-locks", "-c", "core.fileMode=false")
        return _commit(root, *options, GIT_OBJECT_DIRECTORY=objects, GIT_INDEX_FILE=index)


def _git(*arguments: str | Path, **variables: str) -> str:
    done = subprocess.run(["git", *arguments], env=os.environ | variables, capture_output=True, text=True, check=True)
    return done.stdout.strip()
