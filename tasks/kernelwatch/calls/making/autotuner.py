"""Watches Triton's autotuner, or chooses for it. Its choice hangs on the card and on noise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

from .internals import InternalsError

MOST_CONFIGURATIONS = 32
_MODULE = "triton.runtime.autotuner"


@contextmanager
def _around_each_run(wrapper: Callable[..., Any]) -> Iterator[None]:
    if _MODULE not in sys.modules:
        yield
        return
    tuner = _own(import_module(_MODULE), "Autotuner")
    inner = _own(tuner, "run")
    with patch.object(tuner, "run", lambda *arguments, **keywords: wrapper(inner, *arguments, **keywords)):
        yield


def _own(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise InternalsError(f"{name} of Triton's autotuner")
    return getattr(owner, name)


def _unbuildable() -> list[type[Exception]]:
    """The autotuner passes over a configuration that raises one of these."""
    triton = import_module("triton")
    return [triton.CompilationError, triton.OutOfResources, _own(triton.runtime.errors, "PTXASError")]


@contextmanager
def noting_tunings() -> Iterator[list[bool]]:
    """For each tuned launch inside, whether it chose afresh. One may have, if Triton was first imported inside."""
    fresh, was_imported = list[bool](), _MODULE in sys.modules

    def run(inner: Callable[..., Any], tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        known, result = len(_own(tuner, "cache")), inner(tuner, *arguments, **keywords)
        fresh.append(len(tuner.cache) > known)
        return result

    with _around_each_run(run):
        yield fresh
    fresh.append(_MODULE in sys.modules and not was_imported)


@contextmanager
def choosing(number: int) -> Iterator[list[tuple[int, str]]]:
    """Each launch takes its configuration of this number. Gives how many each may take, and the one that it took."""
    taken: list[tuple[int, str]] = []

    def run(inner: Callable[..., Any], tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        tuner.nargs = dict(zip(_own(tuner, "arg_names"), arguments, strict=False))
        left = _own(tuner, "prune_configs")(keywords) if len(_own(tuner, "configs")) > 1 else tuner.configs
        chosen = left[number * max(len(left), MOST_CONFIGURATIONS) // MOST_CONFIGURATIONS % len(left)]
        taken.append((len(left), f"in {_own(tuner, 'base_fn').__name__} with {chosen.all_kwargs()}"))
        with patch.object(tuner, "configs", [chosen]), suppress(*_unbuildable()):
            return inner(tuner, *arguments, **keywords)
        return inner(tuner, *arguments, **keywords)

    with _around_each_run(run):
        yield taken
