"""Where the compilers keep their output, and what that output depends on besides its sources."""

import hashlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.plan.launch import COMPILER_LAUNCHER_VARIABLE
from kernelwatch.run.compiled import remember
from kernelwatch.settings import Settings
from kernelwatch.sources import file_sha256
from kernelwatch.support.gpu import read_gpu
from kernelwatch.support.scratch import scratch_prefix
from kernelwatch.support.version import __version__

TRITON, OBJECTS = "triton", "objects"
_PROGRAMS = ("cc", "gcc", "clang", "c++", "g++", "as", "ld", "nvcc", "ptxas")
_PREFIXES = ("TRITON_", "TORCH_", "PYTORCH_", "NVCC_", "PTXAS_", "LLVM_", "MLIR_", "GCC_", "LD_")
_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDA_HOME", "CUDNN_HOME")
_SYSTEM_PACKAGES = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite")


def unclaimed_folders() -> dict[str, Path]:
    """A cache that a variable moves, or that the image or a volume has filled, is the user's own."""

    def is_free(folder: str, *moving: str) -> bool:
        return not (os.environ.keys() & moving or any((Path.home() / folder).glob("*")))

    folders = {}
    if is_free(".triton/cache", "TRITON_CACHE_DIR", "TRITON_HOME"):
        folders[TRITON] = Path.home() / ".triton/cache"
    if is_free(".cache/torch_extensions", "TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME"):
        folders[OBJECTS] = Path.home() / ".cache/kernelwatch/objects"
    return folders


def remember_objects(folder: Path) -> None:
    """From now on, extensions that this process's workers build are compiled through `remember`."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = str(Path(tempfile.gettempdir(), scratch_prefix()))
    launcher = [sys.executable, "-IS", remember.__file__, str(folder), scratch]
    os.environ[COMPILER_LAUNCHER_VARIABLE] = shlex.join(launcher)


def toolchain_key(settings: Settings, kernels: list[str], folders: dict[str, Path]) -> str:
    """Equal in two pods only if one source would compile alike in both, and be tuned for the same card."""
    gpu = read_gpu()
    facts = {
        "kernelwatch": __version__,
        "python": (sys.version, sys.prefix),
        "gpu": gpu and (gpu.model, gpu.architecture, gpu.driver, gpu.power_limit_watts),
        "folders": folders,  # Triton writes absolute paths.
        "options": [settings.options(kernel).model_dump(exclude={"watch"}) for kernel in kernels],
        "variables": {name: value for name, value in os.environ.items() if _steers_compilers(name)},
        "programs": list(_programs()),
        "packages": {str(path): file_sha256(path) for path in _package_lists()},
    }
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _steers_compilers(name: str) -> bool:
    return name in _VARIABLES or name.startswith(_PREFIXES) or name.endswith("PATH")


def _programs() -> Iterator[tuple[Path, int, int]]:
    for name in (*_PROGRAMS, os.environ.get("CC")):
        if name and (found := shutil.which(name)):
            path = Path(found).resolve()
            yield path, path.stat().st_size, path.stat().st_mtime_ns


def _package_lists() -> Iterator[Path]:
    """A RECORD holds the hash of each file that its distribution installed."""
    for folder in sys.path:
        yield from Path(folder).glob("*.dist-info/RECORD")
    yield from filter(Path.is_file, map(Path, _SYSTEM_PACKAGES))
