"""Makes the calls of an op that has a reference. The reference goes first, and says which calls there are."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from kernelwatch.calls.making import interpreter
from kernelwatch.calls.making.call import UPSTREAM, Tensors, is_real
from kernelwatch.calls.making.functions import resolve
from kernelwatch.calls.making.witness import KernelFaultError, NeedsGpuError, NotTheKernelError
from kernelwatch.ops import Case, Mode, Spec
from kernelwatch.ops.contract import Contract
from kernelwatch.ops.findings import EXAMPLE
from kernelwatch.ops.parts import Holds
from kernelwatch.ops.spec import evaluate
from kernelwatch.results import Skip
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.worker.example import ExampleError, calls_of, sizes_taken
from kernelwatch.worker.holding import draw_held
from kernelwatch.worker.reference_answers import Answers, ReferenceRaisedError, load_reference
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError, Trial
from kernelwatch.worker.values import Draw

_ASKS_FOR_A_GPU = re.compile(r"cuda|\bgpu\b|NVIDIA driver|'CPU' backend", re.IGNORECASE)


class WithReference(Subject[Spec]):
    def __init__(self, trial: Trial, function: Callable[..., Any]) -> None:
        self._found_shapes: dict[str, dict[str, list[int]]] = {}
        """For an op with an example, the shapes of the reference's outputs in each call. Twins share them."""
        super().__init__(trial, function)
        self._reference = load_reference(self.op)
        self.may_vary = bool(self.op.example or self.op.differentiated)
        if self._reference is function:
            raise UsageError(f"{trial.case.callee}: the reference is the function under test, so no case could fail")

    def form(self, name: str) -> tuple[list[int], torch.dtype]:
        shape, dtype = super().form(name)
        return self._found_shapes.get(repr(self.spec), {}).get(name.removeprefix(UPSTREAM), shape), dtype

    def drawn(self, draw: Draw) -> Tensors:
        inputs = self._arguments(draw, self.trial.case)
        self._find_shapes(inputs)
        return inputs | {name: draw.normal(name, *self.form(name)) for name in self._inputs if name not in inputs}

    def own_decoys(self) -> Tensors:
        """Another draw, since the usual change of floats may break what must hold of them."""
        case = replace(self.trial.case, seed=self.trial.case.seed + 1)
        return self._arguments(Draw(case, self.trial.device), case) if self.op.example and not case.own_inputs else {}

    def fitted(self, read: Tensors) -> Tensors:
        if read.keys() >= set(self._inputs):
            self._find_shapes(read)
        return super().fitted(read)

    def inputs(self, draw: Draw) -> Tensors:
        """A varied call that has no right answer, or one that the output's type cannot hold, is outside the op."""
        case = self.trial.case
        is_invented = bool(self.op.example) and not case.given and self.spec != Contract(self.op, 0).base.spec
        try:
            inputs = super().inputs(draw)
            if not case.varied_values and case.mode is Mode.SANITIZER:
                return inputs
            # The reference goes first, so that a declaration which it does not fit is never blamed on the function.
            answers = self._exact(inputs)
        except (ReferenceRaisedError, ExampleError) as error:
            if is_invented or (self.op.example and case.varied_values):
                raise NotRunError(Skip.NO_ANSWER, str(error).partition("\n")[0]) from error
            raise NotTheKernelError(str(error)) from error
        for name, exact in answers.items() if is_invented or case.varied_values else ():
            if not exact.numel() or (is_real(exact) and not exact.to(self.form(name)[1]).float().isfinite().all()):
                raise NotRunError(Skip.NO_ANSWER, f"the reference's {name} is not finite on these values")
        if written := self.declared_call.written:
            others = self._of_reference.exact(inputs, buffers_hold=1)
            if not all(torch.allclose(others[name], exact, equal_nan=True) for name, exact in answers.items()):
                raise UsageError(
                    f"{self.op.name}: the reference reads {' or '.join(written)}, or does not write all of it. "
                    "To check work in place, make it an input, and name it in `updates`"
                )
        return inputs

    def setup_lines(self) -> list[str]:
        return [
            "from replay.interpreter import interpret_without_a_gpu",
            "interpret_without_a_gpu()",
        ] * interpreter.is_chosen()

    @contextmanager
    def excusing_a_cpu(self) -> Iterator[None]:
        try:
            yield
        except KernelFaultError as error:
            frames = traceback.extract_tb(error.__cause__.__traceback__) if error.__cause__ else []
            if self.trial.on_gpu or not frames or not _ASKS_FOR_A_GPU.search(f"{error} {frames[-1].line}"):
                raise
            raise NeedsGpuError(f"it needs a GPU: {error}") from error

    @property
    def _of_reference(self) -> Answers:
        shapes = {name: self.form(name)[0] for name in self.forms}
        return Answers(self._reference, self.declared_call, self.buffers(), shapes, self.trial)

    def _arguments(self, draw: Draw, case: Case) -> Tensors:
        example, inputs = self._example(case), {}
        for name in (name for name in self._inputs if name in self.op.parameters):
            declared, theirs = self._tensors[name], example.get(name)
            if case.name == EXAMPLE and theirs is not None and list(theirs.shape) == self.form(name)[0]:
                inputs[name] = theirs.to(self.form(name)[1], copy=True)
            else:
                limit, skips = evaluate(declared.limit or "0", self.spec), evaluate(declared.skips or "None", self.spec)
                inputs[name] = draw_held(draw, name, declared, self.form(name), limit, theirs, skips)
        return inputs

    def _example(self, case: Case) -> Tensors:
        """Its tensors, at this call's sizes as far as it takes them."""
        op = self.op
        is_needed = any(each.holds in (Holds.CODES, Holds.EXAMPLE, Holds.INDICES) for each in op.tensors.values())
        if not op.example or not (is_needed or case.name == EXAMPLE):
            return {}
        try:
            example = resolve(*FunctionName.parse(op.example))
        except Exception as error:
            raise UsageError(
                f"{op.name} cannot use its example {op.example}: {type(error).__name__}: {error}"
            ) from error
        calls = calls_of(
            example, {name: self.spec[name] for name in sizes_taken(example) if name in op.axes}, case.seed
        )
        given = calls[op.example_index] if op.example_index < len(calls) else {}
        tensors = {name: x.detach().to(self.trial.device) for name, x in given.items() if isinstance(x, torch.Tensor)}
        for name in (name for name in self._inputs if name in op.parameters and name not in tensors):
            raise UsageError(f"{op.name}: its example {op.example} gives no tensor {name}")
        return tensors

    def _find_shapes(self, inputs: Tensors) -> None:
        if self.op.example:
            found = self._of_reference.forward_shapes(inputs)
            self._found_shapes[repr(self.spec)] = {name: found[name] for name in self.declared_call.returned}
            self._declare(self.spec)

    def _exact(self, inputs: Tensors) -> Tensors:
        return self.once(inputs, "exact", lambda: self._of_reference.exact(inputs))
