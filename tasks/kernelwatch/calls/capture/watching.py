"""Takes over each call of a function, whoever holds a reference to it."""

import inspect
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any
from unittest.mock import patch

import torch

from kernelwatch.calls.making import internals

Watcher = Callable[[tuple[Any, ...], dict[str, Any], Callable[[], Any]], Any]
"""Gets the arguments, the keywords, and the call as it was made. What it returns is the function's result."""


class _Depth(threading.local):
    is_inside = False


_depth = _Depth()


def _told(watcher: Watcher, function: Callable[..., Any], skipped: int = 0) -> Callable[..., Any]:
    """What a watched function calls in its turn is its own business."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or _depth.is_inside:
            return function(*arguments, **keywords)
        _depth.is_inside = True
        try:
            return watcher(arguments[skipped:], keywords, partial(function, *arguments, **keywords))
        finally:
            _depth.is_inside = False

    return call


@contextmanager
def watching(function: Any, watcher: Watcher) -> Iterator[None]:
    with ExitStack() as undo:
        if internals.is_operator(function) and str(function).startswith("aten."):
            undo.enter_context(_in_dispatcher(getattr(function, "default", function), watcher))
        elif internals.is_operator(function):
            for each in (function, *internals.overloads_of(function)):
                undo.enter_context(internals.wrapping_operator(each, partial(_told, watcher)))
        elif isinstance(function, FunctionType):
            undo.enter_context(_in_its_code(function, watcher))
        else:
            wrapper = _told(watcher, function)
            for names in [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]:
                for name in [name for name, value in names.items() if value is function]:
                    names[name] = wrapper
                    undo.callback(names.__setitem__, name, function)
        yield


@contextmanager
def _in_its_code(function: FunctionType, watcher: Watcher) -> Iterator[None]:
    """The function object stays, so an earlier `from m import f`, a closure or a table of functions sees it too."""
    code, hook = function.__code__, f"_watched_{uuid.uuid4().hex}"
    original = FunctionType(code, function.__globals__, code.co_name, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    cells = "".join(f"cell{index}, " for index in range(len(code.co_freevars)))  # Python insists on as many.
    source = f"lambda {cells}: lambda *arguments, **keywords: ({cells}{hook}(*arguments, **keywords))"
    outer = compile(source + "[-1]" * bool(cells), "<kernelwatch capture>", "eval").co_consts[0]
    with ExitStack() as undo:
        undo.enter_context(patch.object(function, "__signature__", inspect.signature(function), create=True))
        function.__globals__[hook] = _told(watcher, original)
        function.__code__ = next(filter(inspect.iscode, outer.co_consts)).replace(co_name=code.co_name)
        undo.callback(function.__globals__.pop, hook)
        undo.callback(setattr, function, "__code__", code)
        yield


@contextmanager
def _in_dispatcher(operator: Any, watcher: Watcher) -> Iterator[None]:
    """This sees every thread and C++, after autocast. A function mode would turn off torch's fused paths."""
    original = torch.library.get_kernel(operator, "CPU")  # The operator is composite, so one kernel serves all.
    library = torch.library.Library("aten", "IMPL")
    close = internals.closer_of(library)
    with warnings.catch_warnings(action="ignore"):
        library.impl(operator, _told(watcher, original.call_boxed, 1), "CompositeImplicitAutograd", with_keyset=True)
    try:
        yield
    finally:
        close()
