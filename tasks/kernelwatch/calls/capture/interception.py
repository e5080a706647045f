"""Meets each call that a model makes of an op, or of a function whose job an op can do."""

import inspect
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch

from kernelwatch.calls.capture.layers import Layers, Place
from kernelwatch.calls.capture.request import Sought
from kernelwatch.calls.capture.watching import watching
from kernelwatch.calls.making import internals
from kernelwatch.calls.making.functions import find_in, signature_of
from kernelwatch.calls.model import UnfitError
from kernelwatch.ops import Op
from kernelwatch.ops.parts import LINEAR
from kernelwatch.support.after_import import AfterImport
from kernelwatch.support.functions import OPERATORS, FunctionName

Arguments = dict[str, Any]

_PYTORCHS, _SOFTMAX = "torch.ops.aten.scaled_dot_product_attention", "torch.ops.aten.softmax.int"
_INSIDE_TORCH = (
    "torch.nn.MultiheadAttention did the work itself; "
    "call torch.backends.mha.set_fastpath_enabled(False), and pass need_weights=False"
)
_BY_HAND = "it is a softmax over four dimensions, as in attention that is written out; have the model use sdpa"
_NOT_THE_MODEL = (f"{Path(__file__).parents[2]}/", f"{Path(torch.__file__).parent}/", "<")


class Met(NamedTuple):
    """One of the model's calls."""

    op: Op
    function: str
    place: Place | None
    """None unless the layers are being followed."""
    as_made: Callable[[], Any]
    through: Callable[[Callable[..., Any]], Any]
    """Does the call's job with a function that takes the op's arguments by name. Raises `UnfitError`."""
    is_of_the_op: bool
    """The model called the op itself, and not some other function."""


class Interception:
    def __init__(self, sought: Iterable[Sought], on_call: Callable[[Met], Any], linear: Sequence[str] = ()) -> None:
        """What `on_call` returns is the call's result. Of several ops that seek one function, the first gets it."""
        first = {each.function: each for each in reversed(list(sought))}
        self._of_linear, self._of_pytorch = first.pop(LINEAR, None), first.get(_PYTORCHS)
        self._sought = list(reversed(first.values()))
        if self._of_pytorch:
            self._sought += [self._of_pytorch._replace(function=x) for x in (internals.JAGGED_ATTENTION, _SOFTMAX)]
        self._on_call, self.layers = on_call, Layers(linear, self._on_linear, self._on_unseen)
        self._watched: list[object] = []
        self._fake = internals.fake_tensor_type()
        self._undo, self._lock = ExitStack(), threading.Lock()
        self._steps: Counter[tuple[str, str]] | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._undo:
            endings = {each.module_ending for each in self._sought}
            self._undo.callback(AfterImport(endings, lambda _: self.look_again()).close)
            self.look_again()
            yield

    @contextmanager
    def following_layers(self) -> Iterator[None]:
        self.count_afresh()
        try:
            with self.layers.following():
                yield
        finally:
            self._steps = None

    def count_afresh(self) -> None:
        self._steps, self._lock = Counter(), threading.Lock()

    def look_again(self) -> None:
        """Watch each sought function that has been imported. None is imported for this."""
        for each in self._sought:
            for function in _imported(FunctionName.parse(each.function)):
                if callable(function) and not any(function is other for other in self._watched):
                    self._watched.append(function)
                    meet = self._meet_softmax if each.function == _SOFTMAX else self._meet
                    self._undo.enter_context(watching(function, partial(meet, each, signature_of(function))))

    def _meet(
        self,
        of: Sought,
        signature: inspect.Signature | None,
        arguments: tuple[Any, ...],
        keywords: Arguments,
        as_made: Callable[[], Any],
    ) -> Any:
        def through(call: Callable[..., Any]) -> Any:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                raise UnfitError("it was recorded into a CUDA graph, whose replays are not seen")
            if of.adapter:
                return resolve_name(of.adapter)(mended(of.op, call), *arguments, **keywords)
            return call(**_by_name(of.op, signature, arguments, keywords))

        if any(isinstance(x, self._fake) for x in arguments):  # A compiler is tracing.
            return as_made()
        if of.function == _PYTORCHS:
            self.layers.saw_attention()
        return self._on_call(Met(of.op, of.function, self._place(of.op), as_made, through, not of.adapter))

    def _meet_softmax(
        self, of: Sought, signature: object, arguments: tuple[Any, ...], keywords: Arguments, as_made: Callable[[], Any]
    ) -> Any:
        scores, dimension = arguments[:2]
        if scores.dim() == 4 and dimension in (-1, 3) and not isinstance(scores, self._fake):
            self._out_of_reach(of, _BY_HAND)
        return as_made()

    def _on_unseen(self) -> None:
        if self._of_pytorch:
            self._out_of_reach(self._of_pytorch, _INSIDE_TORCH)

    def _out_of_reach(self, of: Sought, reason: str) -> None:
        def refuse(call: object) -> None:
            raise UnfitError(reason)

        self._on_call(Met(of.op, of.function, None, lambda: None, refuse, False))

    def _on_linear(self, activations: torch.Tensor) -> None:
        if self._of_linear:
            self._meet(self._of_linear._replace(function="linear"), None, (activations,), {}, lambda: None)

    def _place(self, op: Op) -> Place | None:
        if self._steps is None:
            return None
        layer = self.layers.current or call_site()
        with self._lock:
            self._steps[op.name, layer] += 1
            return Place(layer, self._steps[op.name, layer] - 1)


def mended(op: Op, call: Callable[..., Any]) -> Callable[..., Any]:
    return partial(resolve_name(op.capturing.mend), call) if op.capturing.mend else call


def call_site() -> str:
    frames = traceback.walk_stack(None)
    return next(
        (
            f"{Path(frame.f_code.co_filename).name}:{line}"
            for frame, line in frames
            if not frame.f_code.co_filename.startswith(_NOT_THE_MODEL)
        ),
        "main",
    )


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


def _by_name(op: Op, signature: inspect.Signature | None, arguments: tuple[Any, ...], keywords: Arguments) -> Arguments:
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

    return {name: value for name, value in (defaults | named).items() if matters(name, value)}
