"""What a kernel supplies for a slot. The harness does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from kernelwatch.harness.trial import KernelFaultError, Tensors, Trial
from kernelwatch.harness.values import Draw
from kernelwatch.results import Fault, Timing

SpecT = TypeVar("SpecT")
Launch = Callable[[], object]


def unpack(result: Any, *names: str) -> Tensors:
    """Name the parts of a tuple that the function returned."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise KernelFaultError(Fault.WRONG_FORM, f"returned {type(result).__name__}; expected ({', '.join(names)})")
    return dict(zip(names, result, strict=True))


class Subject(ABC, Generic[SpecT]):
    views: tuple[str, ...] = ()
    """The inputs that may be strided views. Rows are dimension 1, or dimension 0 of a matrix."""

    def __init__(self, trial: Trial, function: Callable[..., Any]) -> None:
        self.trial = trial
        self.spec: SpecT = trial.case.spec
        self.function = function

    @abstractmethod
    def inputs(self, draw: Draw) -> Tensors:
        """Every tensor that the function reads."""

    def buffers(self, inputs: Tensors) -> Tensors:
        """Uninitialized tensors like those that the function writes into."""
        return {}

    @abstractmethod
    def call(self, inputs: Tensors, buffers: Tensors) -> Tensors:
        """Call `self.function` and name its outputs. This is what is timed, so it does nothing else."""

    @abstractmethod
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        """Record gates and figures on `self.trial`. `inputs` are copies that the function never saw."""

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        """Other ways to do the same work on the same tensors, to time beside the function."""
        return {}

    def note_speed(self, timing: Timing, peers: dict[str, Timing]) -> None:
        """Add figures. `judge` may not have run: output that has passed before is not judged again."""
        for name, peer in peers.items():
            self.trial.figures[f"speedup_vs_{name}"] = peer.median_ms / timing.median_ms
