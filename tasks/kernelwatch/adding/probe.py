"""Tries the reference, on a CPU, on calls that differ from the example."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.ops import Case, Tensor
from kernelwatch.ops.parts import Holds
from kernelwatch.worker.example import Keywords
from kernelwatch.worker.holding import draw_held
from kernelwatch.worker.redirecting import OnCpu, in_place_of_float32
from kernelwatch.worker.reference_answers import in_float64
from kernelwatch.worker.values import Draw

NOTICEABLE, TRIFLING = 0.02, 1e-9


class Place(NamedTuple):
    """Where a size stands: a dimension of a tensor, an item of a tuple, or with no index a plain argument."""

    name: str
    index: int | None = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Sizes:
    """How a call differs from the example."""

    places: Mapping[Place, int] = field(default_factory=dict)
    axes: Mapping[str, int] = field(default_factory=dict)
    """The same, for an example that takes its sizes."""


USUAL = Sizes()


@dataclass
class Probe:
    reference: Callable[..., Any]
    example: Keywords
    """With its tensors on the CPU."""
    kinds: dict[str, Tensor] = field(default_factory=dict)
    """What each tensor holds. Its shape is not known yet."""
    ends: dict[str, Place] = field(default_factory=dict)
    """For bounds, the size at which they end."""
    differentiated: list[str] = field(default_factory=list)
    example_at: Callable[[Mapping[str, int]], Keywords] | None = None

    @property
    def tensors(self) -> Tensors:
        return _tensors_of(self.example)

    def sizes(self, call: Keywords | None = None) -> dict[Place, int]:
        """Bounds count as one for each span."""
        sizes: dict[Place, int] = {}
        for name, value in (call or self.example).items():
            if isinstance(value, torch.Tensor):
                sizes |= {Place(name, at): size - (name in self.ends) for at, size in enumerate(value.shape)}
            elif isinstance(value, tuple):
                sizes |= {Place(name, at): size for at, size in enumerate(value) if type(size) is int}
            elif type(value) is int:
                sizes[Place(name)] = value
        return sizes

    def call_at(self, changes: Sizes = USUAL) -> Keywords:
        """With drawn values. Indices are 0, since what they point into may not be known yet."""
        sizes = self.sizes() | dict(changes.places)
        call = self.example_at(changes.axes) if self.example_at else dict(self.example)
        draw = Draw(Case("", "", "", None), torch.device("cpu"))
        for name, value in call.items():
            if isinstance(value, torch.Tensor):
                kind = self.kinds[name]
                shape = [sizes[Place(name, at)] + (name in self.ends) for at in range(value.dim())]
                if name in self.ends:
                    call[name] = draw_held(draw, name, kind, (shape, value.dtype), sizes[self.ends[name]])
                elif kind.holds.endswith(Holds.INDICES):
                    call[name] = value.new_zeros(shape)
                else:
                    call[name] = draw_held(draw, name, kind, (shape, value.dtype), 0, value)
            elif isinstance(value, tuple):
                call[name] = tuple(sizes.get(Place(name, at), each) for at, each in enumerate(value))
            else:
                call[name] = sizes.get(Place(name), value)
        return call

    def run(self, call: Keywords) -> tuple[object, Tensors]:
        """What the reference returns, and the tensors as it leaves them."""
        tensors = {name: x.clone() for name, x in _tensors_of(call).items()}
        with OnCpu():
            return self.reference(**call | tensors), tensors

    def answers(self, call: Keywords) -> list[torch.Tensor] | None:
        """The outputs, and then the tensors that it changed. None if it refuses the call, or has no finite answer."""
        try:
            with torch.no_grad():
                returned, after = self.run(call)
        except (Exception, SystemExit):
            return None
        answers = [*parts_of(returned), *(x for name, x in after.items() if not is_same(x, call[name]))]
        return answers if all(isinstance(x, torch.Tensor) and x.double().isfinite().all() for x in answers) else None

    def exact(self, call: Keywords) -> list[torch.Tensor] | None:
        """The answers in float64, and then the gradients, so that the least change shows."""
        call = call | in_float64(_tensors_of(call))
        leaves = {name: call[name].clone().requires_grad_() for name in self.differentiated}
        with in_place_of_float32(torch.float64):
            if (answers := self.answers(call)) is None or not leaves:
                return answers
            try:
                with torch.enable_grad():
                    ends = [each.sin().sum() for each in parts_of(self.run(call | leaves)[0]) if each.requires_grad]
                    return [*answers, *torch.autograd.grad(ends, list(leaves.values()), materialize_grads=True)]
            except Exception:
                return None

    def accepts(self, changes: Sizes = USUAL) -> bool:
        try:
            call = self.call_at(changes)
        except Exception:  # No such values exist, as with more spans than rows.
            return False
        return self.answers(call) is not None


def _tensors_of(call: Keywords) -> Tensors:
    return {name: x for name, x in call.items() if isinstance(x, torch.Tensor)}


def parts_of(returned: Any) -> list[Any]:
    return [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]


def is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and bool(torch.isclose(one.double(), other.double(), 0, 0, equal_nan=True).all())


def distance(answers: list[torch.Tensor], others: list[torch.Tensor]) -> float:
    """The largest relative one."""
    if [x.shape for x in answers] != [x.shape for x in others]:
        return math.inf
    pairs = ((one.double(), other.double()) for one, other in zip(answers, others, strict=True))
    return max((float((one - other).norm() / other.norm().clamp_min(1e-300)) for one, other in pairs), default=0)


def differ(answers: list[torch.Tensor], others: list[torch.Tensor]) -> bool:
    """By more than rounding to any type."""
    return distance(answers, others) > NOTICEABLE
