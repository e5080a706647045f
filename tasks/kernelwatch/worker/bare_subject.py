"""What a worker needs to run a case. Most cases get all of it from their op, through `Subject`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Self, TypeVar, cast

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.stage import Caller
from kernelwatch.ops import Case
from kernelwatch.results import Sketch, Skip, Timing, Work
from kernelwatch.worker.memory import usable_gib
from kernelwatch.worker.trial import NotRunError, Trial
from kernelwatch.worker.values import Draw

SpecT = TypeVar("SpecT")
AnswerT = TypeVar("AnswerT")
Launch = Callable[[], object]


class BareSubject(Caller, Generic[SpecT]):
    """For a case that is no single call of its op, such as a whole projection."""

    trial: Trial

    def __init__(self, trial: Trial, function: Callable[..., Any]) -> None:
        self.function = function
        self._answers: dict[object, tuple[Tensors, Any]] = {}
        self.take_up(trial)

    def take_up(self, trial: Trial) -> None:
        case = trial.case
        self.trial, self.way, self.aliases, self.axis = trial, case.mode, case.aliases, case.axis
        self.spec: SpecT = case.spec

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

    @abstractmethod
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        """Record gates and figures on `self.trial`. `inputs` are copies that the function never saw."""

    def excusing_a_cpu(self) -> AbstractContextManager[None]:
        """Round the call. It may turn an exception that only asks for a GPU into `NeedsGpuError`."""
        return nullcontext()

    def emulation(self, coarseness: float) -> Callable[..., Any] | None:
        """A right function for the op, with the method's own roundings. Its errors set the limits on unusual inputs.

        `coarseness` lies between 1 and 2. It should stretch the grids that are rounded to, to vary the rounding.
        """
        return None

    def is_held_to_emulation(self) -> bool:
        """Whether, on a user's tensors, the emulation's errors take the place of the fixed tolerance."""
        return self.emulation(1) is not None

    def loss(self, inputs: Tensors, outputs: Tensors) -> float | None:
        """The main output's relative L2 error, against the answer with no rounding or pooling."""
        return next((error.value for error in self.trial.errors.values()), None)

    def sketches(self, inputs: Tensors) -> dict[str, Sketch]:
        """Of what a user's reference answers, by output."""
        return {}

    def answer_of(self, function: Callable[..., Any], inputs: Tensors) -> Tensors:
        """What another function makes of the same call, on plain copies."""
        buffers = {name: torch.empty_like(like, device=self.trial.device) for name, like in self.buffers().items()}
        return self.calling(function).call({name: x.clone() for name, x in inputs.items()} | buffers)

    def once(self, inputs: Tensors, question: object, answer: Callable[[], AnswerT]) -> AnswerT:
        """A reference's answer, which is kept because each emulation is judged on the same inputs."""
        earlier = self._answers[question][0] if question in self._answers else None
        if (
            earlier is None
            or earlier.keys() != inputs.keys()
            or any(earlier[name] is not x for name, x in inputs.items())
        ):
            self._answers[question] = inputs, answer()
        return cast(AnswerT, self._answers[question][1])

    def twin(self, function: Callable[..., Any] | None = None, trial: Trial | None = None) -> Self:
        """This subject, with another function or recording elsewhere."""
        twin = self.calling(self.function if function is None else function)
        twin.take_up(trial or self.trial)
        return twin

    def peers(self, inputs: Tensors) -> Mapping[str, Launch]:
        """Other ways to do the same work on the same tensors, to time beside the function.

        If one gives outputs by their names, its loss on a workload stands beside the function's too.
        """
        return {}

    def shared_peer_timings(self) -> dict[str, Timing] | None:
        """Where cases give their peers the very same work, return one dict for them all. The first case fills it."""
        return None

    def work(self) -> Work | None:
        return None

    def note_speed(self, timing: Timing, peers: dict[str, Timing]) -> None:
        """Add figures. `judge` may not have run: output that has passed before is not judged again."""
        for name, peer in peers.items():
            self.trial.figures[f"speedup_vs_{name}"] = peer.median_ms / timing.median_ms
