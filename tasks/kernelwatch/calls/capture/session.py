"""One process's part in a capture."""

import atexit
import inspect
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from kernelwatch.calls.capture.growing import CaptureRequest
from kernelwatch.calls.capture.layers import Layers
from kernelwatch.calls.capture.recorder import Arguments, Recorder
from kernelwatch.calls.capture.request import Sought, sought
from kernelwatch.calls.capture.watching import watching
from kernelwatch.calls.making import internals
from kernelwatch.calls.making.functions import find_in, signature_of
from kernelwatch.calls.model import UnfitError
from kernelwatch.ops import Op
from kernelwatch.ops.parts import LINEAR
from kernelwatch.settings.loading import resolved_settings
from kernelwatch.support.after_import import AfterImport
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import OPERATORS, FunctionName

_PYTORCHS = "torch.ops.aten.scaled_dot_product_attention"
_INSIDE_TORCH = (
    "torch.nn.MultiheadAttention did the work itself; "
    "call torch.backends.mha.set_fastpath_enabled(False), and pass need_weights=False"
)
_COMPILED = "torch.compile ran, and calls inside compiled code are not seen. Set TORCH_COMPILE_DISABLE=1 to see them."


class Capture:
    running: "Capture | None" = None

    def __init__(self, request: CaptureRequest) -> None:
        everything = list(sought(resolved_settings(json.dumps(request.settings))))
        self._sought = [each for each in everything if each.function != LINEAR]
        self._sought += [x._replace(function=internals.JAGGED_ATTENTION) for x in everything if x.function == _PYTORCHS]
        self._of_linear = [each for each in everything if each.function == LINEAR]
        self._adapters = {each.adapter: resolve_name(each.adapter) for each in everything if each.adapter}
        self._recorder, self._layers = Recorder(request), Layers(request.linear, self._on_linear, self._on_unseen)
        self._watched: list[object] = []
        self._fake = internals.fake_tensor_type()
        self._undo = ExitStack()

    @contextmanager
    def recording(self) -> Iterator["Capture"]:
        if Capture.running:
            raise UsageError("this process is being captured already")
        Capture.running, graphs = self, _compiled_graphs()
        try:
            with self._undo:
                self._undo.enter_context(self._layers.following())
                self._undo.callback(
                    AfterImport({each.module_ending for each in self._sought}, lambda _: self.look_again()).close
                )
                self.look_again()
                yield self
        finally:
            Capture.running = None
            remarks = [f"No linear layer that ran matches {pattern!r}." for pattern in sorted(self._layers.unmatched)]
            self._recorder.write_tally(
                True, *remarks * self._layers.has_seen_any, *[_COMPILED] * (_compiled_graphs() != graphs)
            )

    @classmethod
    def after_fork(cls) -> None:
        if cls.running:
            cls.running._recorder.start_afresh()

    def look_again(self) -> None:
        """Watch each sought function that has been imported. A capture imports none itself."""
        for each in self._sought:
            for function in _imported(FunctionName.parse(each.function)):
                if callable(function) and not any(function is other for other in self._watched):
                    self._watched.append(function)
                    watcher = partial(self._on_call, each, signature_of(function))
                    self._undo.enter_context(watching(function, watcher))

    def _on_call(
        self, of: Sought, signature: inspect.Signature | None, arguments: tuple[Any, ...], keywords: Arguments
    ) -> None:
        if any(isinstance(x, self._fake) for x in arguments):  # A compiler is tracing.
            return
        if of.function == _PYTORCHS:
            self._layers.saw_attention()
        if of.adapter:
            named = partial(self._adapters[of.adapter], *arguments, **keywords)
        else:
            named = partial(_by_name, of.op, signature, arguments, keywords)
        self._recorder.record(of.op, of.function, self._layers.current, named)

    def _on_unseen(self) -> None:
        for each in (each for each in self._sought if each.function == _PYTORCHS):
            self._recorder.leave_out(each.op, _INSIDE_TORCH)

    def _on_linear(self, activations: torch.Tensor) -> None:
        for each in self._of_linear:
            self._on_call(each._replace(function="linear"), None, (activations,), {})


def _imported(name: FunctionName) -> Iterator[object]:
    modules: list[Any] = [None] if name.attribute.startswith(OPERATORS) else []
    for key, module in () if modules else list(sys.modules.items()):
        if name.file:
            file = getattr(module, "__dict__", {}).get("__file__")
            modules += [module] * (
                isinstance(file, str)
                and file.endswith(Path(name.file).name)
                and Path(file).resolve() == Path(name.file).resolve()
            )
        elif key == name.module or key.endswith(f".{name.module}"):
            modules.append(module)
    for module in modules:
        with suppress(AttributeError):
            yield find_in(module, name.attribute)


def _by_name(
    op: Op, signature: inspect.Signature | None, arguments: tuple[Any, ...], keywords: Arguments
) -> list[Arguments]:
    """Under the op's own names. What is left at a default that the op knows nothing of is dropped."""
    parameters = signature.parameters if signature else {}
    own = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    ops_name = dict(zip(own, op.arguments, strict=False))
    order = [*op.arguments, *own[len(op.arguments) :]]
    if len(arguments) > len(order):
        raise UnfitError("it has more positional arguments than the op takes")
    defaults = {
        ops_name.get(name, name): each.default for name, each in parameters.items() if each.default is not each.empty
    }
    named = dict(zip(order, arguments, strict=False)) | {ops_name.get(name, name): x for name, x in keywords.items()}

    def matters(name: str, value: object) -> bool:
        if value is None:  # Left out, it would be replayed with the op's own default.
            return name in op.values and not op.values[name].optional
        return name in op.parameters or isinstance(value, torch.Tensor) or value != defaults.get(name)

    return [{name: value for name, value in (defaults | named).items() if matters(name, value)}]


def _compiled_graphs() -> float:
    """With no count, any two readings differ, and the capture says that it may have missed calls."""
    with suppress(internals.InternalsError):
        return internals.compiled_graphs()
    return math.nan


def recording(request: CaptureRequest) -> AbstractContextManager[Capture]:
    return Capture(request).recording()


def record_until_exit(request_json: str) -> Capture:
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(Capture(CaptureRequest.model_validate_json(request_json)).recording())


os.register_at_fork(after_in_child=Capture.after_fork)
