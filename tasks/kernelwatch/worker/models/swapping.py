"""Answers a model's calls with the function under test, with an exact one, or with an emulation."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any

import torch

from kernelwatch.calls.capture.describing import LiveCall
from kernelwatch.calls.capture.interception import Met
from kernelwatch.calls.capture.layers import Place
from kernelwatch.calls.cases import captured_case
from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.model import UnfitError
from kernelwatch.ops import Case
from kernelwatch.ops.cases import Given
from kernelwatch.ops.registry import all_ops
from kernelwatch.worker import implementations
from kernelwatch.worker.models.clock import Around, untimed
from kernelwatch.worker.models.loaded import LoadedModel, ModelError
from kernelwatch.worker.models.ours import as_ours
from kernelwatch.worker.reference_answers import load_reference
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError, Trial

_MOST_KINDS, _ALIGNMENT_BYTES = 4096, 16


class Callee:
    """The function under test, with what it takes to call it on a model's tensors."""

    def __init__(self, trial: Trial, function: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
        self.trial, self.op, self._plain, self._keywords = trial, all_ops()[trial.case.slot], function, keywords
        self._function = implementations.with_keywords(function, keywords, trial.case.callee) if keywords else function
        self._kind: type[Subject[Any]] = resolve_name(trial.case.subject)
        self._callers: dict[object, Subject[Any]] = {}

    @cached_property
    def exact(self) -> Callable[..., Any]:
        return resolve_name(name) if (name := self.op.capturing.exact) else load_reference(self.op)

    def caller_of(self, live: LiveCall) -> Subject[Any]:
        """One serves all calls of a kind, and holds no tensor. Raises `UnfitError`."""
        forms = [(x.shape, x.stride(), x.dtype, x.data_ptr() % _ALIGNMENT_BYTES) for x in live.tensors.values()]
        if (key := (*live.tensors, *forms, repr(live.plain))) not in self._callers:
            case, ours = captured_case(live.saved()), self.trial.case
            if lacking := implementations.lacking_keywords(self.op.optional_keywords(case.spec), self._plain):
                raise UnfitError(f"the function takes no {' or '.join(lacking)}")
            case = replace(
                case,
                name=ours.name,
                implementation=ours.implementation,
                own_inputs=True,
                model=ours.model,
                given=Given("", {}),
            )
            if len(self._callers) == _MOST_KINDS:
                self._callers.clear()
            self._callers[key] = self.subject(self._kind.under(case, self._keywords) if self._keywords else case)
        return self._callers[key]

    def subject(self, case: Case) -> Subject[Any]:
        return self._kind(replace(self.trial.scratch(), case=case), self._function)


class Swap:
    """One pass, in which the function under test answers every call that it can and that is not kept exact."""

    by_layer, circumstance = False, "with the kernel swapped in"

    def __init__(self, kernel: Callee, is_kept: Callable[[Place], bool] | None = None) -> None:
        self.kernel, self._is_kept = kernel, is_kept
        self.swapped = self.kept = 0
        self.fell_back: Counter[str] = Counter()
        self._raised: BaseException | None = None
        self._around: Around = untimed

    def run(self, model: LoadedModel, around: Around = untimed) -> object:
        """What goes wrong in a call is raised here, whatever the model has made of it."""
        self._around = around
        try:
            returned = model.run(self.answer, self.by_layer or bool(self._is_kept), self.circumstance)
        except ModelError:
            if self._raised is None:
                raise
        if self._raised:
            raise self._raised
        return returned

    def answer(self, met: Met) -> Any:
        if self._raised:
            raise self._raised
        if (is_kept := self.keeps(met)) and not met.is_of_the_op:
            self.kept += 1
            return self._around(met.as_made)
        try:
            result = met.through(lambda **arguments: self._call(met, is_kept, arguments))
        except Exception as error:
            if self._raised:
                raise
            is_unfit = isinstance(error, UnfitError | NotRunError)  # Another's message might hold values.
            self.fell_back[str(error) if is_unfit else f"it could not be read ({type(error).__name__})"] += 1
        else:
            self.kept, self.swapped = self.kept + is_kept, self.swapped + (not is_kept)
            return result
        return met.as_made()

    def keeps(self, met: Met) -> bool:
        return bool(self._is_kept and met.place and self._is_kept(met.place))

    def note(self, caller: Subject[Any], place: Place | None) -> None:
        """Hears of each call once, though a clock may make it again."""

    def make(self, caller: Subject[Any], live: LiveCall, place: Place | None) -> Tensors:
        return caller.call(live.tensors)

    def _call(self, met: Met, is_kept: bool, arguments: dict[str, Any]) -> Any:
        given, device = LiveCall.of(met.op, arguments), self.kernel.trial.device
        for x in given.tensors.values():
            if x.requires_grad and torch.is_grad_enabled():
                raise UnfitError("it needs gradients; use torch.no_grad(), in each thread")
            if x.device != device and x.dim():
                raise UnfitError(f"its tensors are on {x.device}, and the check runs on {device}")
        live = given._replace(tensors={name: x.to(given.dtypes[name]) for name, x in given.tensors.items()})
        caller = self.kernel.caller_of(live)
        if not (caller.trial.case.promised or met.is_of_the_op):
            raise UnfitError(f"{met.op.name} does not promise its sizes or strides")
        if is_kept and implementations.lacking_keywords(met.op.optional_keywords(caller.spec), self.kernel.exact):
            raise UnfitError("it has an option that the exact function lacks")
        self.note(caller, met.place)
        try:
            if is_kept:
                outputs = self._around(partial(caller.calling(self.kernel.exact).call, live.tensors))
            else:
                outputs = self._around(partial(self.make, caller, live, met.place))
            return _as_the_model_expects(caller, given, outputs)
        except (UnfitError, NotRunError):
            raise
        except BaseException as error:
            self._raised = error
            raise


def _as_the_model_expects(caller: Subject[Any], given: LiveCall, outputs: Tensors) -> Any:
    """In the type that it called with, and with what the op writes or updates in the model's own tensors."""
    call = caller.declared_call
    for name, output in (*((x, outputs[x]) for x in call.written), *((x, outputs[f"{x}.after"]) for x in call.updated)):
        given.tensors[name].copy_(output)
    casts = {given.dtypes[name]: x.dtype for name, x in given.tensors.items() if given.op.tensors[name].dtype is None}
    parts = tuple(outputs[name].to(casts.get(outputs[name].dtype, outputs[name].dtype)) for name in call.returned)
    return parts if len(parts) > 1 else next(iter(parts), None)


class Exact(Swap):
    circumstance = "in its exact pass"

    def keeps(self, met: Met) -> bool:
        return True


class Weighed(Swap):
    by_layer = True

    def __init__(self, kernel: Callee) -> None:
        super().__init__(kernel)
        self.work: Counter[Place] = Counter()

    def note(self, caller: Subject[Any], place: Place | None) -> None:
        assert place
        work = caller.work()
        self.work[place] += round(work.flops) or work.bytes


class TooSlowError(Exception):
    pass


class Emulated(Swap):
    """A right rounding of the method. It has a deadline, since an emulation is far slower than a kernel."""

    circumstance = "with an emulation swapped in"

    def __init__(
        self, kernel: Callee, is_kept: Callable[[Place], bool] | None, coarseness: float, deadline: float
    ) -> None:
        super().__init__(kernel, is_kept)
        self._coarseness, self._deadline = coarseness, deadline

    def make(self, caller: Subject[Any], live: LiveCall, place: Place | None) -> Tensors:
        subject = self.kernel.subject(caller.trial.case)
        with as_ours(subject.trial.device):
            inputs = subject.fitted(live.tensors)
            if time.monotonic() > self._deadline or (function := subject.emulation(self._coarseness)) is None:
                raise TooSlowError
            return subject.answer_of(function, inputs)
