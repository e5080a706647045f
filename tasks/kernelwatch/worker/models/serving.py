"""Serves a worker's requests for a model's case."""

from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.calls.capture.describing import LiveCall
from kernelwatch.calls.capture.layers import Place
from kernelwatch.calls.capture.request import Sought, sought_for
from kernelwatch.calls.writing import write_call
from kernelwatch.ops import Case
from kernelwatch.ops.registry import all_ops
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Timing
from kernelwatch.results.model_run import EXACT, ModelRun
from kernelwatch.settings import Settings
from kernelwatch.worker.models.case import ExactRun, ModelCase
from kernelwatch.worker.models.clock import PassWatch
from kernelwatch.worker.models.loaded import LoadedModel
from kernelwatch.worker.models.swapping import Callee
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.timing import Stopwatch


class ModelServer:
    """Every implementation of an op shares the model, its exact output and its exact time."""

    def __init__(self, settings: Settings, case: Case, sign_of_life: Callable[[], None]) -> None:
        assert case.model
        op, self._settings, self.key = all_ops()[case.slot], settings, (case.model, case.slot)
        sought = [*sought_for(settings, op), *([Sought(op.reference, op)] if op.reference else [])]
        self.model = LoadedModel(case.model, case.seed, sought, sign_of_life)
        self._exact: ExactRun | None = None
        self._exact_timing: Timing | None = None

    def check(
        self, request: CaseRequest, kernel: Callee, result: CaseResult, debugged: Callable[..., Any]
    ) -> ModelCase:
        def before(subject: Subject[Any], live: LiveCall, place: Place) -> Subject[Any]:
            """The call is saved before it is made, since it may end the process."""
            if str(place) != request.at:
                return subject
            if request.save:
                origin = {"layer": place.layer, "step": str(place.step), "torch": str(torch.__version__)}
                write_call(request.save, live.saved(), live.values(), origin, kernel.trial.device.type)
            return subject.calling(debugged(subject.function)) if request.debug else subject

        case = ModelCase(self.model, kernel)
        if request.trusted_hash:  # It has just been judged, and is only to be timed again or searched.
            case.plain_pass()
        else:
            case.judge(self._exact_run(kernel), result, before, self._settings.show_pictures)
        if request.search:
            result.model = ModelRun(search=case.search(self._exact_run(kernel), request.search))
        return case

    def time(
        self, case: ModelCase, result: CaseResult, device: torch.device, measure: Callable[[Stopwatch], Timing]
    ) -> None:
        result.timing = measure(PassWatch(case.plain_pass, device))
        if result.model:
            self._exact_timing = self._exact_timing or measure(PassWatch(case.exact_pass, device))
            result.peers[EXACT] = self._exact_timing

    def _exact_run(self, kernel: Callee) -> ExactRun:
        self._exact = self._exact or ExactRun.of(self.model, kernel)
        return self._exact
