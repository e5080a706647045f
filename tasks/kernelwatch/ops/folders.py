"""A kernel that is a folder of Python files, and no installed package."""

import sys
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from kernelwatch.ops.kernel import Kernel
from kernelwatch.support.errors import UsageError

_loaded: dict[str, dict[Path, bytes]] = {}
"""The files of each package that came from a folder, so that an edit is seen by a process that lives on."""


def kernel_in(folder: Path) -> Kernel:
    """The folder becomes a package of its own name, and nothing beside it becomes importable."""
    package = folder.name
    if not (folder / "op.py").is_file():
        raise UsageError(f"there is no {folder / 'op.py'}")
    if not package.isidentifier():
        raise UsageError(f"the folder is imported by its name, so {package!r} must be a Python name")
    other = None if package in _loaded else find_spec(package)
    if other and other.origin and Path(other.origin).parent.resolve() != folder.resolve():
        raise UsageError(f"the folder has the name of the module {other.origin}; rename it")
    files = {path: path.read_bytes() for path in folder.rglob("*.py")}
    try:
        if _loaded.get(package) != files or package not in sys.modules:
            _loaded[package] = {}
            _import_afresh(folder)
            _loaded[package] = files
        kernel: Kernel = import_module(f"{package}.op").KERNEL
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the kernel in {folder} does not load: {type(error).__name__}: {error}") from error
    return kernel


def _import_afresh(folder: Path) -> None:
    package, first = folder.name, folder / "__init__.py"
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    invalidate_caches()
    spec = (first.exists() and spec_from_file_location(package, first)) or ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[package] = module = module_from_spec(spec)
    if first.exists() and spec.loader:
        spec.loader.exec_module(module)
