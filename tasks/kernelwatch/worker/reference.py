"""Judges an op by its plain reference: in float64 for the answer, and in the call's own types for the limits."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors, dtype_named
from kernelwatch.calls.making.closeness import measure
from kernelwatch.calls.making.equality import gate_same_bits
from kernelwatch.calls.making.functions import resolve, signature_of
from kernelwatch.calls.making.witness import KernelFaultError, NotTheKernelError
from kernelwatch.ops import Mode, Op, Spec
from kernelwatch.ops.spec import dimensions_of
from kernelwatch.results import Skip
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.worker.gates import Tolerance, gate_close
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import LEAST_ERROR, NotRunError, Trial
from kernelwatch.worker.values import Draw

# In units of the type's epsilon: up to three roundings, each 0.22 of it on average and a half at worst.
_ROUNDINGS = Tolerance(whole=0.65, local=0.65, row=1, channel=1, element=2, gain=0.13)
_FLOAT32_SUMS = 2.0**-19  # Summing thousands of terms in another order is like moving each by this share.
_SHAKES, _MOST_OVER_SHAKEN = 4, 4
_PLACE = re.compile(r"(batch|head|row|channel)s? (\d+(?: to \d+)?)")


def _loaded(op: Op) -> Callable[..., Any]:
    """It must take the op's arguments, or a misspelt one would be blamed on the kernel, or excused as one it lacks."""
    try:
        reference: Callable[..., Any] = resolve(*FunctionName.parse(op.reference or ""))
        if signature := signature_of(reference):
            signature.bind(*op.arguments, **op.keywords)
    except Exception as error:
        raise UsageError(
            f"{op.name} cannot use its reference {op.reference}: {type(error).__name__}: {error}"
        ) from error
    return reference


def _by_row_and_head(tensor: torch.Tensor) -> torch.Tensor:
    """As [batch, row, head, channel]."""
    if tensor.dim() >= 4:
        return tensor.flatten(0, -4)
    return tensor[(None,) * (3 - tensor.dim())].unsqueeze(2)


def _by_axes(where: str, dimensions: Sequence[str]) -> str:
    """A place in that view, by the op's own names."""
    if where.startswith("index "):
        batch, row, head, channel = re.findall(r"\d+", where)
        where = f"batch {batch}, head {head}, row {row}, channel {channel}"
    words = ("channel", "head", "row", "batch") if len(dimensions) >= 4 else ("channel", "row", "batch")
    names = dict(zip(words, [*dimensions[:-4:-1], " x ".join(dimensions[:-3])], strict=False))
    found = dict(_PLACE.findall(where))
    return ", ".join(f"{names[word]} {found[word]}" for word in reversed(names) if names[word] and word in found)


def _worst_row_error(exact: torch.Tensor, answer: torch.Tensor) -> float:
    actual, expected = (_by_row_and_head(x).float() for x in (answer, exact))
    return measure(actual, expected).worst["row"][0] if actual.isfinite().all() else math.inf


def _unit(dtype: torch.dtype) -> float:
    return max(torch.finfo(dtype).eps, LEAST_ERROR)


def _in_type(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}


class ByReference(Subject[Spec]):
    def __init__(self, trial: Trial, function: Callable[..., Any]) -> None:
        super().__init__(trial, function)
        self._reference = _loaded(self.op)
        if self._reference is function:
            raise UsageError(f"{trial.case.callee}: the reference is the function under test, so no case could fail")

    def inputs(self, draw: Draw) -> Tensors:
        """Values that have no right answer, or whose answer the output's type cannot hold, are outside the op."""
        inputs, case = super().inputs(draw), self.trial.case
        is_varied = bool(case.varied_values)
        if not is_varied and case.mode is Mode.SANITIZER:
            return inputs
        # The reference goes first, so that a declaration which it does not fit is never blamed on the function.
        answers = self._exact(inputs)
        for name, exact in answers.items() if is_varied else ():
            if exact.is_floating_point() and not exact.to(self.form(name)[1]).float().isfinite().all():
                raise NotRunError(Skip.NOT_SUPPLIED, f"the reference's {name} is not finite on these values")
        if written := self.declared_call.written:
            others = self._answers_in(torch.float64, inputs, buffers_hold=1)
            if not all(torch.allclose(others[name], exact, equal_nan=True) for name, exact in answers.items()):
                raise UsageError(
                    f"{self.op.name}: the reference reads {' or '.join(written)}, or does not write all of it. "
                    "To check work in place, make it an input, and wrap the function to return a changed clone"
                )
        return inputs

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        for name, exact in self._exact(inputs).items():
            output, earlier = outputs[name], len(self.trial.gates)
            if not output.is_floating_point():
                gate_same_bits(self.trial, name, output, exact.to(output.dtype))
                self.trial.expect(output, expected=exact.float(), radius=torch.zeros_like(exact, dtype=torch.float32))
                continue
            actual = output.float() if output.element_size() == 1 else output  # float8 has no arithmetic.
            tolerance = _ROUNDINGS.times(_unit(output.dtype))
            gate_close(self.trial, name, _by_row_and_head(actual), _by_row_and_head(exact), tolerance)
            for gate in self.trial.gates[earlier:]:
                gate.where = _by_axes(gate.where, dimensions_of(self._tensors[name].shape, self.spec))

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        """First the plain reference, and then what other orders of float32 sums could give."""
        shaken = partial(self._shaken, share=_FLOAT32_SUMS, seed=hash(coarseness))
        answer = self._plain if coarseness == 1 else shaken

        def function(*arguments: Any, **keywords: Any) -> Any:
            named = dict(zip(self.op.arguments, arguments, strict=True)) | keywords
            answers = answer({name: named[name] for name in self._inputs})
            for name in self.declared_call.written:
                named[name].copy_(answers[name])
            parts = [answers[name].to(self.form(name)[1]) for name in self.declared_call.returned]
            return parts[0] if len(parts) == 1 else parts

        return function

    def is_held_to_emulation(self) -> bool:
        """A reference may round less often than a right kernel does."""
        return False

    def _exact(self, inputs: Tensors) -> Tensors:
        return self.once(inputs, "exact", lambda: self._answers_in(torch.float64, inputs))

    def _plain(self, inputs: Tensors) -> Tensors:
        """The reference in the call's own types, unless that is far worse than rounding the inputs explains.

        One that overflows would excuse any answer, so the worst of those roundings then takes its place.
        """
        answers, exact = self._answers_in(None, inputs), self._answers_in(torch.float64, inputs)
        for name in (name for name in exact if self.form(name)[1].is_floating_point):
            unit, error = _unit(self.form(name)[1]), partial(_worst_row_error, exact[name])
            share = min(unit, _unit(dtype_named(self._dtype(""))))
            shaken = max((self._shaken(inputs, share, seed)[name] for seed in range(_SHAKES)), key=error)
            if error(answers[name]) > _MOST_OVER_SHAKEN * max(unit, error(shaken)):
                answers[name] = shaken
        return answers

    def _shaken(self, inputs: Tensors, share: float, seed: int) -> Tensors:
        """The right answer to inputs that are each off by up to this share. It shows how much a rounding can matter."""
        generator = torch.Generator(self.trial.device).manual_seed(seed)
        shaken = {
            name: x * (1 + torch.empty_like(x).uniform_(-share, share, generator=generator))
            for name, x in _in_type(inputs, torch.float64).items()
            if x.is_floating_point()
        }
        return self._answers_in(torch.float64, inputs | shaken)

    def _called(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._reference(*arguments, **keywords)
        except Exception as error:
            raise NotTheKernelError(
                f"the reference raised {type(error).__name__}: {self.trial.fit_to_show(str(error))}"
            ) from error

    def _answers_in(self, dtype: torch.dtype | None, inputs: Tensors, buffers_hold: int = 0) -> Tensors:
        """With no type, each tensor keeps its own."""
        device, buffers = self.trial.device, self.buffers().items()
        tensors = {name: x.clone() for name, x in inputs.items()}
        tensors |= {name: torch.full_like(like, buffers_hold, device=device) for name, like in buffers}
        try:
            answers = self.declared_call.make(self._called, _in_type(tensors, dtype) if dtype else tensors)
        except KernelFaultError as error:
            raise NotTheKernelError(f"the reference {error}") from error
        for name, answer in answers.items():
            if not isinstance(answer, torch.Tensor) or list(answer.shape) != self.form(name)[0]:
                found = list(answer.shape) if isinstance(answer, torch.Tensor) else type(answer).__name__
                raise NotTheKernelError(f"the reference's {name} is {found}, and the op declares {self.form(name)[0]}")
        return answers
