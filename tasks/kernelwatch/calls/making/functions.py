"""Loads a function from a module, a Python file or a library of torch's operators."""

import importlib
import importlib.util
import inspect
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from operator import attrgetter
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from unittest.mock import patch

import torch

from . import internals


def distrust_stale_bytecode() -> None:
    """Python misses an edit that keeps a file's size and its second, and would run the old function."""
    from_cache = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        with suppress(OSError):
            if Path(loader.path).stat().st_mtime_ns > Path(cache_from_source(loader.path)).stat().st_mtime_ns:
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return from_cache(loader, name)

    patch.object(SourceFileLoader, "get_code", get_code).start()


def load_module(name: str, file: str | None = None) -> ModuleType:
    if file is None or name in sys.modules:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    if file.endswith(".so"):
        torch.ops.load_library(file)
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = file
        return module
    sys.path.insert(0, str(Path(file).parent))  # As for a script, so that it finds the modules beside it.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def find_in(module: ModuleType | None, attribute: str) -> Any:
    if attribute.startswith("torch.ops."):
        return attrgetter(attribute.removeprefix("torch."))(torch)
    return attrgetter(attribute)(module)


def resolve(module: str, attribute: str, file: str | None = None) -> Any:
    return find_in(load_module(module, file), attribute)


def signature_of(function: Any) -> inspect.Signature | None:
    if internals.is_operator(function):
        return inspect.Signature(list(map(_parameter, internals.arguments_of(function))))
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # A function of a C extension has none.
        return None


def _parameter(argument: torch.Argument) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    return inspect.Parameter(argument.name, kind, default=default)
