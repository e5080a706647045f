"""What an op's reference makes of a call: exactly, in the call's own types, and on inputs that are a little off."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from kernelwatch.calls.making.call import Call, Tensors, is_real
from kernelwatch.calls.making.functions import resolve, signature_of
from kernelwatch.calls.making.witness import KernelFaultError, NotTheKernelError
from kernelwatch.ops import Op
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.worker.redirecting import InPlaceOf, OnCpu, in_place_of_float32
from kernelwatch.worker.trial import Trial

_NUDGES, _MOST_DISAGREEMENT = (2.0**-40, 2.0**-20), 2**14


class ReferenceRaisedError(NotTheKernelError):
    pass


def load_reference(op: Op) -> Callable[..., Any]:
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


def in_float64(tensors: Tensors) -> Tensors:
    return {name: x.double() if is_real(x) else x for name, x in tensors.items()}


@dataclass(frozen=True)
class Answers:
    reference: Callable[..., Any]
    call: Call
    buffers: Tensors
    shapes: Mapping[str, list[int]]
    """Those that the answers must have."""
    trial: Trial

    def plain(self, inputs: Tensors, buffers_hold: int = 0, dtype: torch.dtype | None = None) -> Tensors:
        """With a type, it works in that wherever it asks for float32."""
        tensors = {name: x.clone() for name, x in inputs.items()}
        device = self.trial.device
        tensors |= {name: torch.full_like(like, buffers_hold, device=device) for name, like in self.buffers.items()}

        def called(*arguments: Any, **keywords: Any) -> Any:
            with ExitStack() as modes:
                modes.enter_context(in_place_of_float32(dtype) if dtype else nullcontext())
                modes.enter_context(nullcontext() if self.trial.on_gpu else OnCpu())
                return self.reference(*arguments, **keywords)

        try:
            answers = self.call.make(called, in_float64(tensors) if dtype is torch.float64 else tensors)
            if not all(map(is_real, tensors.values())):
                self.trial.synchronize()  # On a GPU, an index out of range raises only later.
        except KernelFaultError as error:
            raise NotTheKernelError(f"the reference {error}") from error
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            said = self.trial.fit_to_show(str(error))
            raise ReferenceRaisedError(f"the reference raised {type(error).__name__}: {said}") from error
        for name, answer in answers.items():
            found = list(answer.shape) if isinstance(answer, torch.Tensor) else type(answer).__name__
            if isinstance(found, str) or found != self.shapes.get(name, found):
                declared = self.shapes.get(name, "a tensor")
                raise NotTheKernelError(f"the reference's {name} is {found}, and the op declares {declared}")
        return {name: answer.to(device) for name, answer in answers.items()}  # A constant may be made on the CPU.

    def exact(self, inputs: Tensors, buffers_hold: int = 0) -> Tensors:
        return self.plain(inputs, buffers_hold, torch.float64)

    def unrounded(self, inputs: Tensors, dtype: torch.dtype) -> Tensors:
        """The exact answer, but for the reference's own casts to this type."""
        with InPlaceOf(dtype, torch.float64):
            return self.exact(inputs)

    def in_own_types(self, inputs: Tensors, dtype: torch.dtype) -> list[Tensors]:
        """With its casts to float32, and with this type in their place."""
        answers = []
        for each in (None, dtype):
            with suppress(NotTheKernelError):  # torch lacks some functions in some types.
                answers.append(self.plain(inputs, dtype=each))
        return answers

    def rerolled(self, inputs: Tensors, exact: Tensors, dtype: torch.dtype, seed: int) -> list[Tensors]:
        """The exact answer, plus each error of `in_own_types` on inputs that are a rounding or two away."""
        generator = torch.Generator(self.trial.device).manual_seed(seed)

        def moved(x: torch.Tensor) -> torch.Tensor:
            factors = x.new_empty(x.shape, dtype=torch.float64).uniform_(-2, 2, generator=generator)
            return (x * (1 + torch.finfo(x.dtype).eps * factors)).to(x.dtype)

        near = {name: moved(x) if is_real(x) else x for name, x in inputs.items()}
        try:
            right = self.exact(near)
        except NotTheKernelError:
            return []
        return [
            {name: x + (rounded[name].double() - right[name]) if is_real(x) else x for name, x in exact.items()}
            for rounded in self.in_own_types(near, dtype)
        ]

    def forward_shapes(self, inputs: Tensors) -> dict[str, list[int]]:
        answers = replace(self, call=replace(self.call, gradients=()), shapes={}).exact(inputs)
        return {name: list(answer.shape) for name, answer in answers.items()}

    def shaken(self, inputs: Tensors, share: float, seed: int, of_the_usual: bool = False) -> Tensors:
        """The right answer if each input, and all that is saved for the backward pass, is off by up to this share.

        The share is of each value, as a float is rounded, or else `of_the_usual` one, as a quantizer rounds.
        """
        generator = torch.Generator(self.trial.device).manual_seed(seed)

        def shake(x: torch.Tensor) -> torch.Tensor:
            if x.dtype is not torch.float64 or x.device != generator.device:
                return x
            size = x.nan_to_num(0, 0, 0).square().mean().sqrt() if of_the_usual else x.nan_to_num(0, 0, 0)
            return x + size * x.new_empty(x.shape).uniform_(-share, share, generator=generator)

        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, shake):
            return self.exact({name: shake(x) for name, x in in_float64(inputs).items()})

    def uncancelled(self, inputs: Tensors, exact: Tensors) -> Tensors:
        """The size that each element would have if its terms did not cancel, by how far a nudge moves it.

        Where the answer jumps, as at a tie, two nudges of very different sizes disagree, and the size is left at 0.
        """
        nudged = [self.shaken(inputs, share, seed) for seed, share in enumerate(_NUDGES)]
        sizes = {}
        for name in (name for name, answer in exact.items() if is_real(answer)):
            moves = [(each[name] - exact[name]).abs() / share for each, share in zip(nudged, _NUDGES, strict=True)]
            agree = torch.maximum(*moves) <= _MOST_DISAGREEMENT * torch.minimum(*moves)
            sizes[name] = torch.where(agree, torch.hypot(*moves) / 2**0.5, 0).nan_to_num(0, 0, 0)
        return sizes
