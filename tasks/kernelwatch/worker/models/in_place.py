"""Judges each of a model's calls as it is made, on the inputs that it really has."""

import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kernelwatch.calls.capture.describing import LiveCall, require_finite
from kernelwatch.calls.capture.layers import Place
from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.guards import poisoned_allocator
from kernelwatch.calls.making.probes import changed_since, torch_state
from kernelwatch.calls.making.stage import gate_unchanged
from kernelwatch.results import Fault, Gate, WholeError
from kernelwatch.worker.emulated_limits import judge
from kernelwatch.worker.models.ours import as_ours
from kernelwatch.worker.models.swapping import Callee, Swap
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import Trial

Hook = Callable[[Subject[Any], LiveCall, Place], Subject[Any]]


class Judged(Swap):
    """After the first wrong call the pass goes on unjudged, to show what becomes of the output."""

    by_layer = True

    def __init__(self, kernel: Callee, is_kept: Callable[[Place], bool] | None, before: Hook | None = None) -> None:
        """`before` sees each call that will be judged, and gives the subject to make it with."""
        super().__init__(kernel, is_kept)
        self.layer_losses: dict[str, float] = {}
        self._before, self._trial, self._lock = before, kernel.trial, threading.Lock()
        self._tightest: dict[str, Gate] = {}
        self._calls, self._squares, self._rows, self._floor = 0, 0.0, 0.0, 0.0
        self._returned: WeakIdKeyDictionary = WeakIdKeyDictionary()
        """By each storage that is still alive, where in it earlier outputs began."""
        self.is_wrong = False

    @property
    def gates(self) -> list[Gate]:
        """Those of the wrong call, or else each one where it was nearest to its limit."""
        return list(self._tightest.values())

    @property
    def loss_of_calls(self) -> WholeError:
        """Their root mean square. However a model amplifies rounding, this stays what the kernel makes it."""
        return WholeError(value=math.sqrt(self._squares / self._calls), rows=self._rows or None, floor=self._floor)

    def make(self, caller: Subject[Any], live: LiveCall, place: Place | None) -> Tensors:
        assert place
        with self._lock:
            if self.is_wrong:
                return caller.call(live.tensors)
            self._trial.place = str(place)
            subject = self.kernel.subject(caller.trial.case)
            subject = self._before(subject, live, place) if self._before else subject
            outputs, loss = self._judged(subject, live.tensors)
            self._take(subject.trial, place, loss)
            return outputs

    def _judged(self, subject: Subject[Any], tensors: Tensors) -> tuple[Tensors, float]:
        trial, written = subject.trial, subject.declared_call.written
        originals = {name: x.clone() for name, x in tensors.items() if name not in written}
        mode = torch.get_deterministic_debug_mode()
        try:
            with trial.in_kernel(), poisoned_allocator():
                before = torch_state(trial.device)
                outputs = subject.call(tensors)
                disturbed = sorted(changed_since(before, trial.device))
        finally:
            torch.set_deterministic_debug_mode(mode)
        with as_ours(trial.device):
            inputs = subject.fitted(originals)
            subject.in_form(outputs)
            gate_unchanged(trial, tensors, originals)
            if threading.current_thread() is threading.main_thread():  # Or the model's other threads may have done it.
                trial.gate("global settings changed", len(disturbed), 0, Fault.GLOBAL_STATE, ", ".join(disturbed))
            trial.gate("outputs in the memory of earlier ones", self._reused(tensors, outputs), 0, Fault.UNREPEATABLE)
            trial.is_held_to_emulation = subject.is_held_to_emulation()
            subject.narrow(inputs, outputs, seed=trial.case.seed + self._calls)
            try:
                is_right = judge(subject, inputs, outputs)
            except ArithmeticError:
                require_finite(inputs)
                raise
            return outputs, (subject.loss(inputs, outputs) or 0) if is_right else 0

    def _reused(self, tensors: Tensors, outputs: Tensors) -> int:
        """Such a call is right by itself, and spoils a result that the model may still hold."""
        reused, the_models = 0, {x.untyped_storage().data_ptr() for x in tensors.values()}
        for output in (x for x in outputs.values() if x.untyped_storage().data_ptr() not in the_models):
            starts = self._returned.setdefault(output.untyped_storage(), set())
            reused += output.data_ptr() in starts
            starts.add(output.data_ptr())
        return reused

    def _take(self, trial: Trial, place: Place, loss: float) -> None:
        if not trial.passed:
            self.is_wrong, self._trial.error_map = True, trial.error_map
            self._tightest = {gate.name: gate for gate in trial.gates}
            return
        self._trial.place = ""
        for gate in trial.gates:
            if (other := self._tightest.get(gate.name)) is None or gate.value * other.limit > other.value * gate.limit:
                gate.where = ", ".join(filter(None, [str(place), gate.where]))
                self._tightest[gate.name] = gate
        self.layer_losses[place.layer] = max(loss, self.layer_losses.get(place.layer, 0))
        self._calls, self._squares = self._calls + 1, self._squares + loss**2
        for error in list(trial.errors.values())[:1]:  # A large call's loss is measured against a rounded answer.
            self._rows, self._floor = self._rows + (error.rows or 0), max(self._floor, 2 * error.floor)
