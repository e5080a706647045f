"""The passes that make up a model's case."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch

from kernelwatch.calls.capture.layers import Place
from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.model import digest_of
from kernelwatch.results import CaseResult, Fault
from kernelwatch.results.model_run import Distance, ModelOutput, ModelRun, Search
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.models.clock import Around, CallClock, untimed
from kernelwatch.worker.models.distance import broken_values, distances, loss_of, pictures
from kernelwatch.worker.models.in_place import Hook, Judged
from kernelwatch.worker.models.loaded import LoadedModel, ModelError
from kernelwatch.worker.models.outputs import left_out_of, outputs_in
from kernelwatch.worker.models.search import search
from kernelwatch.worker.models.swapping import Callee, Emulated, Exact, Swap, TooSlowError, Weighed

CALLS = "the model's calls"
_ROUNDINGS, _SECONDS_FOR_ROUNDINGS = (1, 1.04, 1.08), 120
_MOST_JUDGED_AGAIN = 3


class ExactRun(NamedTuple):
    outputs: Tensors
    noise: dict[str, Distance]
    left_out: list[str]

    @classmethod
    def of(cls, model: LoadedModel, kernel: Callee) -> "ExactRun":
        first, second = outputs_in(Exact(kernel).run(model)), outputs_in(returned := Exact(kernel).run(model))
        for name in (name for name, count in broken_values(second).items() if count):
            raise ModelError(f"the model's {name} holds NaN or infinity in its exact pass")
        return cls(second, distances(first, second), left_out_of(returned))


class ModelCase:
    def __init__(self, model: LoadedModel, kernel: Callee) -> None:
        self._model, self._kernel, self._trial = model, kernel, kernel.trial
        self._globs: Sequence[str] = kernel.trial.case.spec.keep_exact
        self._unmatched, self._last_place = set(self._globs), ""
        self._is_kept = self._matches if self._globs else None

    def plain_pass(self, around: Around = untimed) -> object:
        return Swap(self._kernel, self._is_kept).run(self._model, around)

    def exact_pass(self, around: Around) -> object:
        return Exact(self._kernel).run(self._model, around)

    def judge(self, exact: ExactRun, result: CaseResult, before: Hook | None, with_pictures: bool) -> None:
        """The first pass that calls the kernel is judged. A later one is too, if its output is another."""
        result.data = digest_of([self._model.source, [list(x.shape) for x in exact.outputs.values()]])[:16]
        result.model = run = ModelRun()
        run.remarks += [f"Not compared, as no tensor: {', '.join(exact.left_out[:5])}."] * bool(exact.left_out)
        outputs = self._judged_pass(run, before)
        if outputs and self._trial.passed:
            self._require_tested(run)
            outputs = self._after_more_passes(exact, run, before, outputs)
        if not outputs:
            return
        for name, count in broken_values(outputs).items() if self._trial.passed else ():
            self._trial.gate(f"the model's {name}: NaN or infinite values", count, 0, Fault.NON_FINITE)
        for name, loss in distances(outputs, exact.outputs).items():
            shown = pictures(name, outputs[name], exact.outputs[name]) if with_pictures and name in outputs else []
            run.outputs[name] = ModelOutput(loss=loss, noise=exact.noise[name], pictures=shown)
        result.output_hash = fingerprint(outputs)
        if self._trial.passed:
            result.loss = max(each.loss.error for each in run.outputs.values())
            self._add_roundings(exact, run)

    def search(self, exact: ExactRun, passes: int) -> Search:
        def measure(swap: Swap) -> tuple[float, float]:
            returned = swap.run(self._model, clock := CallClock(self._trial.device))
            return loss_of(outputs_in(returned), exact.outputs), clock.total_ms()

        unkept = measure(weighed := Weighed(self._kernel))
        noise, budget = max(each.error for each in exact.noise.values()), self._trial.options.loss_budget
        return search(weighed.work, unkept, lambda kept: measure(Swap(self._kernel, kept)), passes, budget, noise)

    def _matches(self, place: Place) -> bool:
        matching = set(filter(place.matches, self._globs))
        self._unmatched, self._last_place = self._unmatched - matching, str(place)
        return bool(matching)

    def _judged_pass(self, run: ModelRun, before: Hook | None) -> Tensors | None:
        """None if a wrong call brought the model down."""
        judged = Judged(self._kernel, self._is_kept, before)
        try:
            return outputs_in(judged.run(self._model))
        except Exception:
            if not judged.is_wrong:
                raise
            return None
        finally:
            run.judged, run.kept_exact, run.fell_back = judged.swapped, judged.kept, dict(judged.fell_back)
            run.layer_losses = dict(sorted(judged.layer_losses.items(), key=lambda pair: -pair[1]))
            self._trial.gates[:] = judged.gates
            self._trial.errors = {CALLS: judged.loss_of_calls} if run.layer_losses and not judged.is_wrong else {}

    def _require_tested(self, run: ModelRun) -> None:
        op, reasons = self._kernel.op.name, Counter(run.fell_back)
        if not run.judged:
            why = "it made no call that the op could stand in for"
            if run.kept_exact:
                why = "keep_exact holds every call that the op could take"
            elif reasons:
                why = f"all {reasons.total()} of its calls fell back, as when {reasons.most_common(1)[0][0]}"
            raise ModelError(f"the model never called {op}: {why}. If it is not meant to, give the model its `ops`")
        if self._unmatched:
            raise ModelError(f"no call matches {min(self._unmatched)!r} in keep_exact. The last was {self._last_place}")

    def _after_more_passes(self, exact: ExactRun, run: ModelRun, before: Hook | None, first: Tensors) -> Tensors | None:
        """A kernel may go wrong only once it has seen a whole pass. Gives the worst output."""
        try:
            later = outputs_in(self.plain_pass())
        except Exception:
            if self._judged_pass(run, before) and self._trial.passed:  # Or it names the call that is to blame.
                raise
            return None
        if fingerprint(later) == fingerprint(first):
            return first
        self._trial.circumstance = "the first pass was right"
        for _ in range(1 if any(each.error for each in exact.noise.values()) else _MOST_JUDGED_AGAIN):
            again = self._judged_pass(run, before)
            if not self._trial.passed:
                return again
        return max((first, later), key=partial(loss_of, exact=exact.outputs))

    def _add_roundings(self, exact: ExactRun, run: ModelRun) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_ROUNDINGS
        for coarseness in _ROUNDINGS:
            try:
                outputs = outputs_in(Emulated(self._kernel, self._is_kept, coarseness, deadline).run(self._model))
            except (TooSlowError, ModelError, torch.OutOfMemoryError):
                run.remarks.append(
                    "Not every right rounding was run: the emulation is too slow or too large for this model."
                )
                return
            for name, distance in distances(outputs, exact.outputs).items():
                run.outputs[name].roundings.append(distance)
