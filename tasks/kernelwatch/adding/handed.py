"""Declares a function that `kernelwatch.check` was handed, in a folder from which a worker can load it."""

import inspect
import io
import linecache
import marshal
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from operator import methodcaller
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch

from kernelwatch.adding.declaring import declare
from kernelwatch.calls.making.interpreter import as_defined
from kernelwatch.support.errors import UsageError

_LOADER = '''"""The function, the reference and the example that `kernelwatch.check` was handed."""

import linecache
import pickle
import sys
from pathlib import Path

with Path(__file__).with_suffix(".pickle").open("rb") as file:
    path, sources = pickle.load(file)
    sys.path += [each for each in path if each not in sys.path]
    linecache.cache.update(sources)  # Triton reads a kernel's text, and a notebook's cell has no file.
    function, reference, example = pickle.load(file)
'''


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A function of a module goes by its name, so that a reproducing script sees the fix. Others go by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, by which its text is found.
            self.files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize == 1:
            return methodcaller("view", value.dtype), (value.view(torch.uint8),)  # torch cannot unpickle these.
        if isinstance(value, type) and (module := sys.modules.get(value.__module__)) and _is_installed(module):
            for name in (name for name, each in vars(module).items() if each is value and name != value.__qualname__):
                return resolve_name, (f"{module.__name__}:{name}",)  # It was renamed, as torch's SDPBackend was.
        return as_defined(value) or super().reducer_override(value)


def declare_handed(
    folder: Path,
    function: Callable[..., Any],
    reference: Callable[..., Any],
    example: object,
    by_design: Mapping[str, Any],
) -> tuple[str, list[str]]:
    """Gives the kernel's name, and what could not be worked out. The folder is named as a package."""
    make = example if callable(example) else lambda: example
    (folder / "handed.pickle").write_bytes(_pickled((function, reference, make)))
    (folder / "handed.py").write_text(_LOADER, encoding="utf-8")
    kernel = "my_" + re.sub(r"[^a-z0-9]+", "_", getattr(function, "__name__", "kernel").lower()).strip("_")[:30]
    names = {role: f"{folder / 'handed.py'}:{role}" for role in ("function", "reference", "example")}
    declaration = declare(kernel, names, function, reference, make, folder, by_design)
    (folder / "op.py").write_text(declaration.text, encoding="utf-8")
    return kernel, declaration.remarks


def _pickled(functions: tuple[object, ...]) -> bytes:
    strays = [each for each in list(sys.modules.values()) if _is_stray(each)]
    strays = [each for each in strays if each.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    pickler = _Pickler(file := io.BytesIO())
    for module in strays:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(functions)
        pickle.loads(file.getvalue())  # Or a worker would blame the kernel for it.
    except Exception as error:
        raise UsageError(
            f"a worker cannot be handed the functions ({type(error).__name__}: {error}); move them into a module"
        ) from error
    finally:
        for module in strays:
            cloudpickle.unregister_pickle_by_value(module)
    lines = {name: linecache.getlines(name) for name in pickler.files}
    sources = {name: (len("".join(each)), None, each, name) for name, each in lines.items() if each}
    return pickle.dumps(([str(Path(each).absolute()) for each in sys.path], sources)) + file.getvalue()


def _is_installed(module: object) -> bool:
    return "site-packages" in str(vars(module).get("__file__"))


def _is_stray(module: object) -> bool:
    """It was loaded from a file that no import would find, as pytest loads some tests."""
    found = vars(module) if inspect.ismodule(module) else {}
    name, file = found.get("__name__", ""), found.get("__file__")
    if not (file and sys.modules.get(name) is module) or name == "__main__" or _is_installed(module):
        return False
    top = name.partition(".")[0]
    return top not in sys.stdlib_module_names and PathFinder.find_spec(top) is None and not _is_found_otherwise(top)


def _is_found_otherwise(package: str) -> bool:
    """As an editable install is."""
    finders = (each for each in sys.meta_path if "editable" in str(getattr(each, "__module__", "")))
    return any(each.find_spec(package, None) for each in finders)
