"""Judges an op by its plain reference: in float64 for the answer, and in the call's own types for the limits."""

from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.equality import gate_same_bits
from kernelwatch.calls.making.functions import resolve, signature_of
from kernelwatch.calls.making.witness import KernelFaultError, NotTheKernelError
from kernelwatch.ops import Mode, Op, Spec
from kernelwatch.results import Skip
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.worker.gates import Tolerance, gate_close
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import LEAST_ERROR, NotRunError, Trial
from kernelwatch.worker.values import Draw

# In units of the type's epsilon: up to three roundings, each 0.22 of it on average and a half at worst.
_ROUNDINGS = Tolerance(whole=0.65, local=0.65, row=1, channel=1, element=2, gain=0.13)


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
        # The reference goes first, so that a declaration which it does not fit is never blamed on the function.
        for name, exact in self._exact(inputs).items() if is_varied or case.mode is not Mode.SANITIZER else ():
            if is_varied and exact.is_floating_point() and not exact.to(self.form(name)[1]).float().isfinite().all():
                raise NotRunError(Skip.NOT_SUPPLIED, f"the reference's {name} is not finite on these values")
        return inputs

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        for name, exact in self.once(inputs, "exact", lambda: self._exact(inputs)).items():
            output = outputs[name]
            if output.is_floating_point():
                unit = max(torch.finfo(output.dtype).eps, LEAST_ERROR)
                actual = output.float() if output.element_size() == 1 else output  # float8 has no arithmetic.
                gate_close(self.trial, name, _by_row_and_head(actual), _by_row_and_head(exact), _ROUNDINGS.times(unit))
            else:
                gate_same_bits(self.trial, name, output, exact.to(output.dtype))
                self.trial.expect(output, expected=exact.float(), radius=torch.zeros_like(exact, dtype=torch.float32))

    def emulation(self, coarseness: float) -> Callable[..., Any] | None:
        """It has no grid to stretch, so once is enough."""
        return self._in_the_calls_types if coarseness == 1 else None

    def is_held_to_emulation(self) -> bool:
        """A reference may round less often than a right kernel does."""
        return False

    def _in_the_calls_types(self, *arguments: Any, **keywords: Any) -> Any:
        """A reference that computes in float32 need not round its result itself."""
        result = self._called(*arguments, **keywords)
        names = self.declared_call.returned
        parts = [
            x.to(self.form(name)[1]) for name, x in zip(names, result if len(names) > 1 else [result], strict=False)
        ]
        return parts[0] if len(parts) == 1 else parts

    def _called(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._reference(*arguments, **keywords)
        except Exception as error:
            raise NotTheKernelError(
                f"the reference raised {type(error).__name__}: {self.trial.fit_to_show(str(error))}"
            ) from error

    def _exact(self, inputs: Tensors) -> Tensors:
        buffers = {name: torch.zeros_like(like, device=self.trial.device) for name, like in self.buffers().items()}
        wide = {name: x.double() if x.is_floating_point() else x.clone() for name, x in (inputs | buffers).items()}
        try:
            answers = self.declared_call.make(self._called, wide)
        except KernelFaultError as error:
            raise NotTheKernelError(f"the reference {error}") from error
        for name, answer in answers.items():
            if not isinstance(answer, torch.Tensor) or list(answer.shape) != self.form(name)[0]:
                found = list(answer.shape) if isinstance(answer, torch.Tensor) else type(answer).__name__
                raise NotTheKernelError(f"the reference's {name} is {found}, and the op declares {self.form(name)[0]}")
        return answers
