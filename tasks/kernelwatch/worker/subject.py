"""A case of a declared op. The declaration says how it is drawn, laid out and called."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import torch

from kernelwatch.calls.binding import sizes_in
from kernelwatch.calls.making.call import Argument, Call, Tensors, dtype_named
from kernelwatch.calls.making.guards import Guarded, Place, without_repeats
from kernelwatch.calls.making.stage import Stage
from kernelwatch.ops import Layout, Op, Spec, Tensor
from kernelwatch.ops.op import BACKWARD, GRADIENTS
from kernelwatch.ops.parts import ANY_FLOAT
from kernelwatch.ops.registry import all_ops
from kernelwatch.ops.spec import dimensions_of, evaluate, names_in
from kernelwatch.results import Work
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.bare_subject import BareSubject
from kernelwatch.worker.memory import fused_views, place_for
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

SpecT = TypeVar("SpecT", bound=Spec)


def call_of(op: Op, spec: Spec) -> Call:
    present, passed = op.present(op.tensors, spec), op.optional_keywords(spec)

    def argument(name: str) -> Argument:
        if name in op.values:
            return {"value": op.values[name].of(spec)}
        return {"tensor": name} if name in present else {"value": None}

    return Call(
        arguments=list(map(argument, op.arguments)),
        keywords={name: argument(name) for name in op.keywords if name in passed or not op.parameters[name].optional},
        returned=list(op.present(op.outputs, spec)),
        written=[name for name, each in present.items() if each.written],
        overwritten=[name for name in (*op.overwrites, *op.updates) if name in present],
        updated=[name for name in op.updates if name in present],
        gradients=[name for name in (op.differentiated and spec[GRADIENTS]) or () if name in present],
        backward=spec[BACKWARD] if op.differentiated and spec[GRADIENTS] else "",
    )


class Subject(BareSubject[SpecT]):
    """A subclass gives `judge`, and overrides whatever else is particular to its op."""

    def take_up(self, trial: Trial) -> None:
        super().take_up(trial)
        self.op = all_ops()[trial.case.slot]
        self._declare(self.spec)

    def _declare(self, spec: SpecT) -> None:
        op, self.spec, self.declared_call = self.op, spec, call_of(self.op, spec)
        self._tensors = op.present({**op.tensors, **op.results}, spec)
        self._inputs = [name for name, each in self._tensors.items() if name in op.tensors and not each.written]
        self.forms = {
            name: (ANY_FLOAT if each.dtype == ANY_FLOAT else self._dtype(name), self.form(name)[0])
            for name, each in self._tensors.items()
            if name not in self._inputs
        }

    def drawn(self, draw: Draw) -> Tensors:
        """Gaussian inputs. Override it for others."""
        return {name: draw.normal(name, *self.form(name)) for name in self._inputs}

    def around_call(self) -> AbstractContextManager[object]:
        """Whatever must hold while the function runs. `setup_lines` must then say the same to a `repro.py`."""
        return nullcontext()

    def setup_lines(self) -> list[str]:
        return []

    def expect(self, inputs: Tensors, outputs: Tensors) -> None:
        """Tell a `repro.py`, by `self.trial.expect`, what `judge` asks in other ways than by `gate_close`."""

    def narrow(self, inputs: Tensors, outputs: Tensors, seed: int) -> None:
        """Called before `judge` on a call inside a model. A subject may choose the rows that it will look at."""

    def form(self, name: str) -> tuple[list[int], torch.dtype]:
        """The shape and type of a tensor of this call."""
        return self._tensors[name].sizes(self.spec), dtype_named(self._dtype(name))

    def inputs(self, draw: Draw) -> Tensors:
        case = self.trial.case
        inputs = self.given(draw) if case.given else self.drawn(draw)
        if inputs.keys() != set(self._inputs):
            raise LookupError(
                f"the subject drew {', '.join(inputs)}, and the op's inputs are {', '.join(self._inputs)}"
            )
        for name in () if case.given else sorted(draw.unwritten & inputs.keys()):
            raise LookupError(f"the case has values for {name!r}, but no input of that name came from `draw.normal`")
        for name, (strides, _) in case.saved.strides.items() if case.saved else ():
            if name in inputs and len(strides) == inputs[name].dim():
                inputs[name] = without_repeats(inputs[name], strides).expand_as(inputs[name]).contiguous()
        return inputs

    def given(self, draw: Draw) -> Tensors:
        """A workload's values, or those of a file that the settings name, which then decides the sizes."""
        case = self.trial.case
        assert case.given
        is_failure = bool(case.saved and case.saved.made_as)  # Its values may be meant to hold NaN.
        read = {
            name: draw.given(name, None if is_failure else dtype_named(self._dtype(name))) for name in case.given.keys
        }
        return self.fitted(read)

    def fitted(self, read: Tensors) -> Tensors:
        """A file may lack a batch of one, and holds one tensor for all its aliases."""
        case, inputs = self.trial.case, {}
        assert case.given
        for name in self._inputs:
            if (tensor := read.get(name, read.get(case.aliases[0]) if name in case.aliases else None)) is None:
                raise UsageError(f"cannot use {case.given.file}: it has no values for {name}")
            inputs[name] = tensor[(None,) * (len(self.form(name)[0]) - tensor.dim())]
        if not case.saved:
            sizes: dict[str, Any] = sizes_in(self.op, {name: x.shape for name, x in inputs.items()}, self.spec)
            self.trial.case = replace(case, spec=replace(self.spec, **sizes))
            self._declare(self.trial.case.spec)
        for name, tensor in inputs.items():
            shape, dtype = self.form(name)
            if (list(tensor.shape), tensor.dtype) != (shape or [1] * tensor.dim(), dtype):
                raise UsageError(f"cannot use {case.given.file}: {case.id} needs {name} as {dtype} {shape}")
        return inputs

    def call(self, tensors: Tensors) -> Tensors:
        with self.around_call():
            return self.declared_call.make(self.function, tensors)

    def buffers(self) -> Tensors:
        forms = {name: self.form(name) for name in self.declared_call.written}
        return {name: torch.empty(shape, dtype=dtype, device="meta") for name, (shape, dtype) in forms.items()}

    def place(self, name: str, like: torch.Tensor) -> Place | None:
        case = self.trial.case
        if case.saved and (saved := case.saved.strides.get(name)) and len(saved[0]) == like.dim():
            return Place(*saved)
        own = (each for each in case.placements if each.name == name and len(each.order) in (0, like.dim()))
        return next((place_for(each, like.shape) for each in own), None)

    def views(self, inputs: Tensors, guarded: Guarded) -> Tensors:
        if (layout := self.trial.case.layout) in (Layout.CONTIGUOUS, Layout.SAVED):
            return {}
        return fused_views(inputs, self.op.views(self.spec), layout, guarded)

    def members(self, axis: str) -> Tensors:
        """Override it for an axis that is no dimension. Where sizes differ, as with grouped heads, the least counts."""
        found = {
            name: (self.form(name)[0][index], len(self.form(name)[0]) - 1 - index)
            for name, tensor in self._tensors.items()
            for index, dimension in enumerate(dimensions_of(tensor.shape, self.spec))
            if axis in names_in(dimension)
        }
        if found.keys().isdisjoint(self._inputs) or found.keys().isdisjoint(self.forms):
            raise LookupError(f"the independent axis {axis!r} must be in the shapes of an input and of an output")
        count, device = min(size for size, _ in found.values()), self.trial.device
        return {
            name: (torch.arange(size, device=device) * count // size).view(-1, *[1] * trailing)
            for name, (size, trailing) in found.items()
        }

    def other_calls(self) -> Iterator[Stage]:
        for spec in self.trial.case.others:
            case = replace(self.trial.case, spec=spec, placements=(), saved=None, given=None)
            other = self.twin(trial=replace(self.trial, case=case, gates=[], figures={}))
            yield Stage(other, other.inputs(Draw(case, self.trial.device)))

    def work(self) -> Work:
        sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in map(self.form, self._tensors))
        return Work(bytes=sum(sizes), flops=evaluate(self.op.flops, self.spec))

    def _dtype(self, name: str) -> str:
        return self.op.dtype_of(self._tensors.get(name) or Tensor(""), self.spec)
