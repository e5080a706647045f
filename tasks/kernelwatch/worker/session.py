"""Runs cases, one after another, in one worker process."""

import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from kernelwatch.calls.making import interpreter
from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.functions import resolve
from kernelwatch.calls.making.internals import require_sound_keys
from kernelwatch.calls.making.stage import RefusedError, Stage
from kernelwatch.calls.making.ways import WAYS
from kernelwatch.calls.making.witness import KernelFaultError, NeedsGpuError, NotTheKernelError
from kernelwatch.calls.model import UnfitError
from kernelwatch.ops import Mode
from kernelwatch.ops.registry import get_kernel
from kernelwatch.ops.turns import Turn, turn_of
from kernelwatch.plan.messages import CaseRequest, Done, InKernel, Job, Loaded
from kernelwatch.results import CaseResult, Fault, GpuLaunch, Implementation, Skip, Status, Timing, Yardstick
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.records import encodable
from kernelwatch.worker import implementations
from kernelwatch.worker.bare_subject import BareSubject, Launch
from kernelwatch.worker.debugging import stopping_at_each_call
from kernelwatch.worker.emulated_limits import judge
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.habits import odd_calls, strides_of
from kernelwatch.worker.held import Held
from kernelwatch.worker.host import measure_host
from kernelwatch.worker.launches import add_spills, profile_launches
from kernelwatch.worker.models.clock import PassWatch
from kernelwatch.worker.models.loaded import ModelError
from kernelwatch.worker.models.serving import ModelServer
from kernelwatch.worker.models.swapping import Callee
from kernelwatch.worker.provenance import describe
from kernelwatch.worker.saving import FailureFolder
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.timing import LONG_CALL_MS, Stopwatch, measure, rest
from kernelwatch.worker.trial import NotRunError, Trial
from kernelwatch.worker.values import Draw
from kernelwatch.worker.yardstick import measure_yardstick

_GLANCE_SAMPLES, _UNJUDGED_SAMPLES = 9, 5
_HOST_SECONDS, _HOST_SECONDS_A_ROUND = 0.015, 0.005
_BLAME_THE_OUTPUTS = (Mode.EQUALS_CONTIGUOUS, Mode.TAKES_EFFECT)


class CaptureError(Exception):
    pass


def _as_peer(name: str, launch: Launch) -> object:
    try:
        return launch()
    except Exception as error:
        raise NotTheKernelError(f"the peer {name} raised {type(error).__name__}") from error


def _note_losses(subject: BareSubject[Any], inputs: Tensors, outputs: Tensors, result: CaseResult) -> None:
    result.loss = subject.loss(inputs, outputs)
    for name, launch in subject.peers(inputs).items() if subject.trial.case.saved else ():
        with suppress(NotTheKernelError):
            if (
                isinstance(theirs := _as_peer(name, launch), dict)
                and (loss := subject.loss(inputs, theirs)) is not None
            ):
                result.peer_losses[name] = loss


def _profile(stage: Stage, warm: bool, may_capture: bool, timed_ms: float) -> list[GpuLaunch]:
    with stage.trial.in_kernel():
        launches = profile_launches(stage.launch, warm, timed_ms)
    if may_capture:
        try:
            stage.record_into(graph := torch.cuda.CUDAGraph(keep_graph=True))
            add_spills(launches, graph)
        except Exception as error:
            raise CaptureError from error
    return launches


def _glance(stage: Stage, precision: float) -> Timing:
    with stage.trial.in_kernel():
        watch = Stopwatch(stage.launch, stage.trial.device, warmup=2, has_run=True)
        watch.burst(most=_GLANCE_SAMPLES)
        timing = watch.timing(precision)
        timing.host = measure_host(stage, watch, timing.median_ms, captures=None, seconds=0)
    return timing


class Session:
    def __init__(self, job: Job, connection: Connection) -> None:
        self.job = job
        self.connection, self.send = connection, connection.send
        self.device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
        self.options = job.settings.options(job.kernel)
        related = map(get_kernel, [job.kernel, *get_kernel(job.kernel).peers])
        self.packages = {package for kernel in related for package in kernel.packages}
        self.held: Held | Stopwatch | None = None
        self._models: ModelServer | None = None
        self._measured_at: set[object] = set()
        self._heated_by: str | None = None
        self._timed_ms: dict[str, float] = {}

    def report_environment(self, implementation: Implementation | None = None, called: bool = False) -> None:
        """Measured again only when something new may have been loaded."""
        moment = (len(sys.modules), implementation and implementation.name, called)
        if moment not in self._measured_at:
            self._measured_at.add(moment)
            self._environment = describe(self.device, self.packages, self.job)
        self.send(Loaded(self._environment, implementation))

    def run(self, request: CaseRequest) -> Done:
        self.held = None
        case = request.case
        if case.timed:
            torch.cuda.empty_cache()  # Each CUDA graph leaves a pool behind, which nothing else would use or free.
        trial: Trial = Trial(
            case, self.device, self.job.profile, self.options, lambda x: self.send(InKernel(x, trial.place))
        )
        trial.function_of = self._function_of
        trial.disturbed = set(request.disturbed)
        result = CaseResult(id=case.id, definition=case.definition, status=Status.PASS)
        started, launches = time.perf_counter(), interpreter.launches
        stopped = self._attempt(request, trial, result)
        result.interpreted = interpreter.launches > launches
        result.seconds = round(time.perf_counter() - started, 3)
        result.gates, result.figures, result.error_map = (
            trial.gates,
            to_jsonable_python(encodable(trial.figures), fallback=lambda value: encodable(str(value))),
            trial.error_map,
        )
        result.errors = trial.errors
        if result.timing:
            self._timed_ms[case.id] = result.timing.median_ms
        if failed := [gate for gate in trial.gates if not gate.passed]:
            result.status, result.skip = Status.FAIL, None
            result.faults = sorted({*result.faults, *(gate.fault for gate in failed)})
            # With one head, its error is the whole one again.
            said = {(gate.name.partition(": ")[0], f"{gate.value:.4g}"): gate for gate in reversed(failed)}.values()
            first = [gate for gate in failed if gate in said][:3]
            result.message = "; ".join(filter(None, [*map(str, first), trial.circumstance, result.message]))
        if result.status is Status.FAIL:
            result.failed_at = trial.place
        # It leaves torch's generator unusable, whether or not the function may refuse.
        broken_capture = case.mode is Mode.GRAPH and (stopped or result.skip is Skip.REFUSED)
        # After an error, such as running out of memory, nothing is known of the process.
        in_doubt = broken_capture or Fault.OUT_OF_BOUNDS in result.faults or (stopped and not result.faults)
        if in_doubt or not trial.device_works():
            return Done(result, tainted=True)  # A lost device's settings cannot be read, and so seem changed.
        if request.profile:
            torch.cuda.empty_cache()  # Other workers may come next.
        return Done(result, disturbed=frozenset(trial.disturbed))

    def sample(self, seconds: float) -> list[float]:
        assert self.held, "no case is held"
        return self.held.burst(seconds)

    def yardstick(self) -> Yardstick | None:
        return measure_yardstick(self.device) if self.device.type == "cuda" else None

    def _attempt(self, request: CaseRequest, trial: Trial, result: CaseResult) -> bool:
        """True if an exception cut the case short."""
        try:
            self._conduct(request, trial, result)
        except (UsageError, CaptureError):
            raise
        except NotRunError as reason:
            result.status, result.skip, result.message = Status.NOT_RUN, reason.skip, str(reason)
        except NeedsGpuError as reason:
            skip = Skip.HARDWARE if trial.on_gpu else Skip.NO_GPU
            result.status, result.skip, result.message = Status.NOT_RUN, skip, str(reason)
        except RefusedError as reason:
            result.status, result.skip, result.message = Status.NOT_RUN, Skip.REFUSED, str(reason)
        except UnfitError as reason:
            result.status, result.not_saved = Status.ERROR, str(reason)
        except ModelError as error:
            if error.__cause__:
                traceback.print_exception(error.__cause__)
            result.status, result.message = Status.ERROR, str(error)
            return bool(error.__cause__)
        except KernelFaultError as fault:
            traceback.print_exception(fault.__cause__ or fault)
            result.status, result.faults, result.message = Status.FAIL, [Fault(fault.fault)], str(fault)
            return True
        except Exception as error:
            traceback.print_exc()
            first_line = trial.fit_to_show(str(error).strip().partition("\n")[0])
            result.status, result.message = Status.ERROR, f"{type(error).__name__}: {first_line}"
            return True
        return False

    def _conduct(self, request: CaseRequest, trial: Trial, result: CaseResult) -> None:
        case = request.case
        result.implementation = implementation = implementations.choose(self.job, trial)
        self._require_hardware(trial, implementation)
        kind: type[BareSubject[Any]] = resolve_name(case.subject)
        kind.require(trial)
        function = implementations.load(trial, implementation)
        self.packages |= {implementation.package, *implementations.prove_origin(self.job, trial, implementation)}
        self.report_environment(implementation)
        named = self.job.settings.named_implementation(case.callee)
        keywords = named.keywords if named else {}
        if case.model:
            self._run_model(request, Callee(trial, function, keywords), result)
        else:
            self._make_call(request, kind(trial, function), keywords, result)
        # Some modules and binaries are loaded only by the first call.
        self.packages |= implementations.prove_origin(self.job, trial, implementation, called=True)
        self.report_environment(implementation, called=True)

    def _run_model(self, request: CaseRequest, kernel: Callee, result: CaseResult) -> None:
        case = request.case
        if self._models and self._models.key != (case.model, case.slot):
            self._models.model.close()
            self._models = None
        self._models = self._models or ModelServer(self.job.settings, case, lambda: self.send(InKernel(False)))
        passes = self._models.check(request, kernel, result, partial(stopping_at_each_call, connection=self.connection))
        if not (request.timed and kernel.trial.passed) or result.stood_in or interpreter.is_in_use():
            return
        if request.hold:
            self.held = watch = PassWatch(passes.plain_pass, self.device)
            watch.burst(most=1)
            result.timing = watch.timing(self.job.settings.timing.precision)
        else:
            self._models.time(passes, result, self.device, lambda watch: self._measure({"": watch})[""])

    def _make_call(
        self, request: CaseRequest, subject: BareSubject[Any], keywords: Mapping[str, Any], result: CaseResult
    ) -> None:
        """The subject has tried the declaration, before any build is excused."""
        case, trial, function, implementation = request.case, subject.trial, subject.function, result.implementation
        assert implementation
        needed = get_kernel(self.job.kernel).op(case.slot).optional_keywords(case.spec)
        if isinstance(subject, Subject) and (lacking := implementations.lacking_keywords(needed, function)):
            raise NotRunError(Skip.MISSING_OPTION, f"{implementation.name} takes no {' or '.join(lacking)}")

        if keywords:
            function = implementations.with_keywords(function, keywords, case.callee)
            trial.case = case = subject.under(case, keywords)
            if case.mode is Mode.TAKES_EFFECT and case.spec in case.others:
                raise NotRunError(Skip.NOT_SUPPLIED, f"{case.callee} always has this option")
        if request.debug:
            function = stopping_at_each_call(function, self.connection)
        subject, draw = subject.twin(function), Draw(case, self.device)
        stage = Stage(subject, subject.inputs(draw))
        result.data = draw.data
        if request.profile:
            result.launches = _profile(stage, case.warm, request.graph, self._timed_ms.get(case.id, 0))
            return
        trial.is_held_to_emulation = case.own_inputs and subject.is_held_to_emulation()
        trial.tensor_bytes = sum(tensor.nbytes for tensor in stage.tensors.values())
        saving = FailureFolder(request.save, self.job, subject, stage) if request.save else None
        if saving:
            saving.begin(implementation, keywords, self._environment)
        launches = interpreter.launches
        with stage.allowing_refusal(not case.promised), subject.excusing_a_cpu():
            if interpreter.is_chosen() and ((case.timed and not case.saved) or turn_of(case) is Turn.COMPILED):
                stage.run()
                if interpreter.launches > launches:
                    raise NeedsGpuError("Triton's interpreter is neither timed nor compiled")
            outputs = WAYS[case.mode](stage)
        if not interpreter.is_in_use():
            require_sound_keys()
        is_wrong = case.mode in _BLAME_THE_OUTPUTS and not trial.passed  # Before the audit, which blames no output.
        stage.audit()
        if request.glance:
            result.timing = _glance(stage, self.job.settings.timing.precision)
            return
        result.output_hash = fingerprint(outputs) if outputs else None
        is_trusted = request.trusted_hash is not None and result.output_hash == request.trusted_hash
        if not (is_trusted or case.mode is Mode.SANITIZER):  # It would slow the reference down a hundredfold.
            is_wrong |= not judge(subject, stage.originals, outputs)
            if case.own_inputs and trial.passed:
                _note_losses(subject, stage.originals, outputs, result)
            elif self.job.comparing and not case.own_inputs:  # Small sums would give a user's tensors away.
                result.expected = subject.sketches(stage.originals)
        if self.job.comparing and trial.passed:
            result.habits = (
                strides_of(outputs) if case.mode is Mode.PLAIN else odd_calls(stage) if case.mode is Mode.HABITS else {}
            )
        if saving:
            saving.finish(outputs if is_wrong else None)
        del outputs
        if request.timed and trial.passed and not implementation.portable and interpreter.launches == launches:
            self._time(request, subject, stage, result)

    def _function_of(self, callee: str) -> Callable[..., Any]:
        settings = self.job.settings
        named, name = settings.named_implementation(callee), FunctionName.parse(settings.function(callee) or "")
        return partial(resolve(*name), **(named.keywords if named else {}))

    def _require_hardware(self, trial: Trial, implementation: Implementation) -> None:
        case = trial.case
        if case.needs_gpu and not trial.on_gpu:
            raise NotRunError(Skip.NO_GPU, "needs a GPU")
        if case.needs_gpu and implementation.portable:
            raise NotRunError(Skip.NOT_INSTALLED, "needs the real kernel, which is not installed")
        if reason := implementations.too_old_for(self.job, trial, implementation.name):
            raise NotRunError(Skip.HARDWARE, reason)

    def _time(self, request: CaseRequest, subject: BareSubject[Any], stage: Stage, result: CaseResult) -> None:
        trial = subject.trial
        if request.hold:
            torch.cuda.empty_cache()  # The other side of a race needs the memory that judging took.
        elif self._heated_by not in (None, trial.case.callee):
            rest(self.device)
        shared = None if request.hold else self._shared_peer_timings(subject, stage)
        peers = {} if request.hold or shared is not None else self._peer_watches(subject, stage)
        with trial.in_kernel():
            watch = self._watch(stage.launch, trial, has_run=True)
        # Beside a peer, both are timed alike, and the peer may not survive capture.
        if is_captured := trial.on_gpu and request.graph and not (peers or shared):
            try:
                graph, replayed = stage.capture()
            except Exception as error:
                raise CaptureError from error
            if fingerprint(replayed) == result.output_hash:
                watch.replay_instead(graph)
        if request.hold:
            with trial.in_kernel():
                watch.burst(most=1)
            timing, self.held = watch.timing(self.job.settings.timing.precision), Held(stage, watch)
        else:
            with trial.in_kernel():
                timings = self._measure({"": watch} | peers)
            timing, result.peers = timings.pop(""), timings | (shared or {})
            subject.note_speed(timing, result.peers)
        seconds = _HOST_SECONDS_A_ROUND if request.hold else _HOST_SECONDS
        with trial.in_kernel():  # Last, since more calls first would leave a card nearer its power cap.
            timing.host = measure_host(stage, watch, timing.median_ms, is_captured or None, seconds)
        timing.work, result.timing = subject.work(), timing
        self._heated_by = trial.case.callee if timing.median_ms > LONG_CALL_MS else None

    def _shared_peer_timings(self, subject: BareSubject[Any], stage: Stage) -> dict[str, Timing] | None:
        """Taken apart from the case that first needs them, or that one would be timed unlike the others."""
        shared = subject.shared_peer_timings()
        if shared == {} and (peers := self._peer_watches(subject, stage)):
            with stage.trial.in_kernel():
                shared |= self._measure(peers)
            rest(self.device)
        return shared

    def _measure(self, watches: dict[str, Stopwatch]) -> dict[str, Timing]:
        is_judged = self.device.type == "cuda" or self.job.settings.slowdown.judge_cpu
        iterations = self.options.iterations or (None if is_judged else _UNJUDGED_SAMPLES)
        return measure(watches, self.job.settings.timing, iterations)

    def _watch(self, launch: Launch, trial: Trial, has_run: bool = False) -> Stopwatch:
        return Stopwatch(launch, self.device, self.options.warmup, trial.case.warm, has_run)

    def _peer_watches(self, subject: BareSubject[Any], stage: Stage) -> dict[str, Stopwatch]:
        """A peer that raises is left out. Its own check is the one to report that."""
        watches = {}
        for name, launch in subject.peers(stage.tensors).items():
            try:
                watches[name] = self._watch(partial(_as_peer, name, launch), subject.trial)
            except NotTheKernelError as error:
                stage.trial.synchronize()
                subject.trial.figures[f"speedup_vs_{name}"] = f"not run: {error}"
        return watches
