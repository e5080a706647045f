"""A call's tensors, laid out in guarded memory and ready to be called on."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any, Self

import torch

from .call import Tensors, dtype_named, is_real
from .closeness import as_integers, read_together
from .equality import require_form
from .guards import BAND_BYTES, POISON, Guarded, Place, poison, poisoned_allocator, write_into
from .probes import changed_since, torch_state
from .witness import KernelFaultError, Witness


class Caller(ABC):
    """What a stage needs to know of a call. A check takes it from a case, and a `repro.py` from its files."""

    function: Callable[..., Any]
    trial: Witness
    way: str
    aliases: Sequence[str] = ()
    """Inputs and buffers that are one tensor, with the values of the first."""
    axis: str | None = None
    """The independent axis along which neighbours are changed."""
    forms: Mapping[str, tuple[str, Sequence[int]]] = {}
    """Each output's type and shape, where that is known."""
    may_vary = False
    """Its outputs may be atomic sums, whose last bits differ from call to call."""

    @abstractmethod
    def call(self, tensors: Tensors) -> Tensors:
        """Call the function on these inputs and buffers, and name its outputs."""

    def buffers(self) -> Tensors:
        """Tensors like those that the function writes into. They need no memory."""
        return {}

    def place(self, name: str, like: torch.Tensor) -> Place | None:
        """None for a contiguous tensor."""
        return None

    def views(self, inputs: Tensors, guarded: Guarded) -> Tensors:
        """Memory for those inputs that share one buffer."""
        return {}

    def own_decoys(self) -> Tensors:
        """Other valid values for the inputs that hold no floats, or that may not be flipped and halved."""
        return {}

    def members(self, axis: str) -> Tensors:
        """For the inputs and outputs that have the axis, the member that each element belongs to, or -1 for padding.

        Each must broadcast to its tensor.
        """
        return {}

    def other_calls(self) -> Iterator["Stage"]:
        """Further calls of the same function, which some ways of calling make."""
        return iter(())

    def in_form(self, outputs: Tensors) -> Tensors:
        for name, output in outputs.items():
            if not isinstance(output, torch.Tensor):
                raise KernelFaultError("wrong_form", f"{name} is {type(output).__name__}, not a tensor")
            if form := self.forms.get(name):
                is_free = form[0].removeprefix("torch.") == "float" and output.is_floating_point()
                dtype = output.dtype if is_free else dtype_named(form[0])
                require_form(name, output, form[1], dtype, self.trial.device)
        return outputs

    def calling(self, function: Callable[..., Any]) -> Self:
        twin = copy.copy(self)
        twin.function = function
        return twin


class RefusedError(Exception):
    """The function raised on a call that it need not answer, and left the process and the caller's memory alone."""


def _differs(tensor: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    if (tensor.shape, tensor.dtype) != (original.shape, original.dtype):
        return torch.tensor(True)
    return (as_integers(tensor) != as_integers(original)).any()


def gate_unchanged(trial: Witness, tensors: Tensors, originals: Tensors) -> None:
    differ = read_together([_differs(tensors[name], original) for name, original in originals.items()])
    changed = list(compress(originals, differ))
    trial.gate("inputs changed", len(changed), 0, "input_changed", ", ".join(changed))


def _band_of(like: torch.Tensor) -> int:
    """A kernel may load indices past the last and use them under a mask, so an input's are 0, which is always valid."""
    return 0 if like.dtype in (torch.int32, torch.int64) and not like.is_meta else POISON


class Stage:
    def __init__(self, caller: Caller, originals: Tensors, contiguous: bool = False) -> None:
        self.caller, self.trial, self.originals = caller, caller.trial, dict(originals)
        # The sanitizer knows where an allocation ends, and a band would only hide that.
        self.guarded = Guarded(self.trial.device, 0 if caller.way == "sanitizer" else BAND_BYTES)
        self._buffers = caller.buffers()
        views = {} if contiguous else caller.views(originals, self.guarded)
        self.tensors = {
            name: views[name]
            if name in views
            else self.guarded.allocate(name, like, None if contiguous else caller.place(name, like), _band_of(like))
            for name, like in (originals | self._buffers).items()
        }
        for name, values in originals.items():
            write_into(self.tensors[name], values)
        self._in_place: set[str] = set()
        """The inputs and buffers that are one tensor, which the function both reads and writes."""
        self._holds_decoys = False
        self._alias(*caller.aliases)

    def _alias(self, first: str = "", *others: str) -> None:
        """Some calls leave an argument out, or give it another shape. It is then left alone."""
        shared = self.tensors.get(first)
        for name in others:
            if shared is None or name not in self.tensors or self.tensors[name].shape != shared.shape:
                continue
            self.tensors[name] = shared
            if name in self.originals:
                self.originals[name] = self.originals[first]
            else:
                self._in_place |= {first, name}

    def beside(self, values: Tensors, contiguous: bool = False) -> "Stage":
        """The same call in memory of its own, with other values for some inputs."""
        return Stage(self.caller, self.originals | values, contiguous)

    def launch(self) -> Tensors:
        """Call the function, and wait for nothing."""
        return self.caller.call(self.tensors)

    def run(self) -> Tensors:
        """Call the function on poisoned memory, and wait for it."""
        self.poison_buffers()
        started = time.perf_counter()
        with self.trial.in_kernel(), poisoned_allocator():
            before = torch_state(self.trial.device)
            outputs = self.launch()
            self.trial.disturbed.update(changed_since(before, self.trial.device))
        self.trial.answered(time.perf_counter() - started)
        return self.caller.in_form(outputs)

    @contextmanager
    def allowing_refusal(self, may_refuse: bool) -> Iterator[None]:
        try:
            yield
        except KernelFaultError as error:
            if not (may_refuse and error.could_be_refusal):
                raise
            self.audit()
            raise RefusedError(f"refused with {error}") from error

    def poison_buffers(self) -> None:
        for name in self._buffers.keys() - self._in_place:
            poison(self.tensors[name])

    def other_values(self) -> Tensors:
        """Valid ones of the same shapes, for as many inputs as possible."""
        floats = {name: x for name, x in self.originals.items() if is_real(x)}
        return {name: x.flip(-1) * 0.5 for name, x in floats.items()} | self.caller.own_decoys()

    @contextmanager
    def decoys(self, unseen: bool = False) -> Iterator[None]:
        """Other valid values at the same addresses, so that whatever remembers them is later wrong.

        With `unseen` the real ones come back as another kernel would write them, which torch's version counter misses.
        """
        for name, decoy in self.other_values().items():
            write_into(self.tensors[name], decoy)
        self._holds_decoys = True
        yield
        self._holds_decoys = False
        for name, original in self.originals.items():
            write_into(self.tensors[name].data if unseen else self.tensors[name], original)

    def record_into(self, graph: torch.cuda.CUDAGraph) -> Tensors:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # A graph has a pool of its own, and no cached memory is freed during a capture.
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            try:
                outputs = self.launch()
            except BaseException:
                with suppress(RuntimeError):  # It would only say that there was an earlier error.
                    graph.capture_end()
                raise
            graph.capture_end()
        torch.cuda.synchronize()
        return outputs

    def capture(self) -> tuple[torch.cuda.CUDAGraph, Tensors]:
        """Record the call on decoys, then replay it on the real inputs."""
        graph = torch.cuda.CUDAGraph()
        with self.decoys():
            outputs = self.record_into(graph)
        inputs = {self.tensors[name].untyped_storage().data_ptr() for name in self.originals.keys() - self._in_place}
        for output in outputs.values():
            if output.untyped_storage().data_ptr() not in inputs:  # A gradient may be the upstream one itself.
                poison(output)
        graph.replay()
        torch.cuda.synchronize()
        return graph, outputs

    def audit(self) -> None:
        """Require that the function wrote nothing but its outputs."""
        names = [name for name in ({} if self._holds_decoys else self.originals) if name not in self._in_place]
        gate_unchanged(self.trial, self.tensors, {name: self.originals[name] for name in names})
        count, where = self.guarded.damage()
        self.trial.gate("bytes written out of bounds", count, 0, "out_of_bounds", where)
