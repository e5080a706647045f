"""What a kernel supplies for a slot. The harness does the rest."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar, cast

import torch

from kernelwatch.ops import Case
from kernelwatch.results import Fault, Skip, Timing
from kernelwatch.worker.memory import usable_gib
from kernelwatch.worker.trial import KernelFaultError, NotRunError, Tensors, Trial
from kernelwatch.worker.values import Draw

SpecT = TypeVar("SpecT")
AnswerT = TypeVar("AnswerT")
Launch = Callable[[], object]


def unpack(result: Any, *names: str) -> Tensors:
    """Name the parts of a tuple that the function returned."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise KernelFaultError(Fault.WRONG_FORM, f"returned {type(result).__name__}; expected ({', '.join(names)})")
    return dict(zip(names, result, strict=True))


class Subject(ABC, Generic[SpecT]):
    views: tuple[str, ...] = ()
    """The inputs that may be strided views. Rows are dimension 1, or dimension 0 of a matrix."""

    axes: Mapping[str, Mapping[str, int]] = {}
    """For each independent axis of the contract, its dimension in each input and output that has it."""

    def __init__(self, trial: Trial, function: Callable[..., Any]) -> None:
        self.trial = trial
        self.spec: SpecT = trial.case.spec
        self.function = function
        self._answers: dict[object, tuple[Tensors, Any]] = {}

    @classmethod
    def require(cls, trial: Trial) -> None:
        """Raise `NotRunError` if this machine lacks something that the case needs. The function is not yet loaded."""
        needed = trial.case.memory_gib
        if trial.on_gpu and needed > (usable := usable_gib(trial.device)):
            raise NotRunError(Skip.HARDWARE, f"needs {needed} GiB of GPU memory, and has {usable:.1f}")

    @classmethod
    def under(cls, case: Case, keywords: Mapping[str, Any]) -> Case:
        """The case for a function with these keywords fixed. Override it if some change the right answer."""
        return case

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

    def emulation(self, coarseness: float) -> Callable[..., Any] | None:
        """A right function for the slot, with the method's own roundings. Its errors set the limits on unusual inputs.

        `coarseness` lies between 1 and 2. It should stretch the grids that are rounded to, to vary the rounding.
        """
        return None

    def is_held_to_emulation(self) -> bool:
        """Whether, on a user's tensors, the emulation's errors take the place of the fixed tolerance."""
        return self.emulation(1) is not None

    def loss(self, inputs: Tensors, outputs: Tensors) -> float | None:
        """The main output's relative L2 error, against the answer with no rounding or pooling."""
        return next((error.value for error in self.trial.errors.values()), None)

    def expect(self, inputs: Tensors, outputs: Tensors) -> None:
        """Tell a `repro.py`, by `self.trial.expect`, what `judge` asks in other ways than by `gate_close`."""

    def setup_lines(self) -> list[str]:
        """Python that a `repro.py` must run first, if `call` does more than call the function."""
        return []

    def members(self, axis: str, tensors: Tensors) -> Tensors:
        """For the tensors that have this axis, the member that each element belongs to, or -1 for padding.

        Each result must broadcast to its tensor. Where sizes differ, as with grouped heads, the smallest counts.
        """
        dimensions = {name: dimension for name, dimension in self.axes[axis].items() if name in tensors}
        count = min(tensors[name].shape[dimension] for name, dimension in dimensions.items())
        labels = {}
        for name, dimension in dimensions.items():
            size, trailing = tensors[name].shape[dimension], tensors[name].dim() - 1 - dimension
            labels[name] = (torch.arange(size, device=self.trial.device) * count // size).view(-1, *[1] * trailing)
        return labels

    def decoys(self, inputs: Tensors) -> Tensors:
        """Other valid values of the same shapes, for as many inputs as possible."""
        return {name: x.flip(-1) * 0.5 for name, x in inputs.items() if x.is_floating_point() and x.element_size() > 1}

    def once(self, inputs: Tensors, question: object, answer: Callable[[], AnswerT]) -> AnswerT:
        """An oracle's answer, which is kept because each emulation is judged on the same inputs."""
        if question not in self._answers or self._answers[question][0] is not inputs:
            self._answers[question] = inputs, answer()
        return cast(AnswerT, self._answers[question][1])

    def twin(self, function: Callable[..., Any] | None = None, trial: Trial | None = None) -> Self:
        """This subject, with another function or recording elsewhere."""
        twin = copy.copy(self)
        twin.function, twin.trial = self.function if function is None else function, trial or self.trial
        twin.spec = twin.trial.case.spec
        return twin

    def references(self, inputs: Tensors) -> Mapping[str, Callable[[], Tensors]]:
        """What a user could run in place of the kernel. On a workload their losses and times stand beside its own."""
        return {}

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        """Other ways to do the same work on the same tensors, to time beside the function."""
        return dict(self.references(inputs)) if self.trial.case.saved else {}

    def shared_peer_timings(self) -> dict[str, Timing] | None:
        """Where cases give their peers the very same work, return one dict for them all. The first case fills it."""
        return None

    def note_speed(self, timing: Timing, peers: dict[str, Timing]) -> None:
        """Add figures. `judge` may not have run: output that has passed before is not judged again."""
        for name, peer in peers.items():
            self.trial.figures[f"speedup_vs_{name}"] = peer.median_ms / timing.median_ms
