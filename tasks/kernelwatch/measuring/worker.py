"""A process that runs cases, and is replaced when one takes it down."""

import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import TracebackType
from typing import Self, cast

from kernelwatch.measuring.processes import Started, end_process, exit_code, start_process
from kernelwatch.measuring.sanitizer import PlantedFault, add_findings, gist
from kernelwatch.measuring.worker_log import CASE_LOG_CHARACTERS, WorkerLog
from kernelwatch.ops import Case, Mode
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan.messages import (
    CaptureBroke,
    CaseRequest,
    Done,
    InKernel,
    Job,
    Loaded,
    Prompt,
    Refused,
    SampleRequest,
    YardstickRequest,
)
from kernelwatch.results import (
    CaseResult,
    Cause,
    Environment,
    Fault,
    Implementation,
    Problem,
    Profile,
    Running,
    Skip,
    Status,
    Yardstick,
)
from kernelwatch.support.errors import KernelwatchError, UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.gpu import read_gpu
from kernelwatch.support.records import encodable
from kernelwatch.support.redaction import redact
from kernelwatch.support.sanitizer import find_sanitizer
from kernelwatch.support.scratch import scratch_prefix

_START_SECONDS = 300  # For all that is not a call of the kernel.
TICK_SECONDS = 0.25
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class WorkerLostError(KernelwatchError):
    def __init__(self, message: str, fault: Fault | None) -> None:
        super().__init__(message)
        self.fault = fault


class WorkerStalledError(WorkerLostError):
    pass


@dataclass
class Lessons:
    """What a build's cases have shown so far, by op or `OP@NAME`."""

    stalls: Counter[str] = field(default_factory=Counter)
    unloadable: dict[str, CaseResult] = field(default_factory=dict)
    uncapturable: set[str] = field(default_factory=set)
    disturbed: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The settings of torch that its calls have changed."""


class Worker:
    def __init__(
        self,
        job: Job,
        on_output: Callable[[str], None] = lambda text: None,
        on_running: Callable[[Running | None], None] = lambda current: None,
    ) -> None:
        self.job, self.on_output, self.on_running = job, on_output, on_running
        self.current: Running | None = None
        self.environment: Environment | None = None
        self.lessons = Lessons()
        self.console: Callable[[str], str] = lambda text: ""
        """Shows what a debugger in the worker says, and returns the next line for it."""
        self._running: Started | None = None
        self._spare: Started | None = None
        self._card_at_start = read_gpu()
        self._ready = False
        self._log = WorkerLog(on_output)
        self._sanitizer_log = tempfile.NamedTemporaryFile(prefix=scratch_prefix(), suffix=".log")  # noqa: SIM115
        self._is_sanitized = False
        self._planted: PlantedFault | None = None
        self._sanitizer_trouble: str | None = None
        """Empty once the sanitizer has caught the planted fault, and None before it has been tried."""
        self._folder: Path | None = None
        self._last_case, self._place = "", ""
        self._model: str | None = None
        self._in_kernel = False
        self._implementation: Implementation | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.stop()
        if self._spare:
            end_process(*self._spare)
        if self._planted:
            self._planted.close()
        self._log.close()
        self._sanitizer_log.close()

    def beside(self, on_output: Callable[[str], None], on_running: Callable[[Running | None], None]) -> "Worker":
        """Another for the same build, which learns along with this one."""
        other = Worker(self.job, on_output, on_running)
        other.lessons, other.environment = self.lessons, self.environment
        return other

    def note(self, environment: Environment) -> None:
        self.environment = self.environment.along_with(environment) if self.environment else environment

    def start(self, sanitized: bool = False) -> None:
        """Begin to start a process, unless one is running."""
        if self._running:
            return
        if sanitized:
            self._running, self._spare = self._spare or self._sanitized_process(), self._sanitized_process()
        else:
            self._running = start_process(self.job, self._log.path, None)
        self._ready, self._in_kernel, self._is_sanitized = False, False, sanitized
        if sanitized or self.job.python:
            with suppress(OSError):  # `describe` finds out why it has ended.
                self._running[1].send(self.job)

    def expect_sanitizer(self) -> None:
        """Such a process cannot be forked, so it imports torch ahead of time. It leaves the GPU alone until needed."""
        if self._card_at_start and find_sanitizer() and not self._spare:
            self._spare, self._planted = self._sanitized_process(), PlantedFault()

    def _sanitized_process(self) -> Started:
        return start_process(self.job, self._log.path, Path(self._sanitizer_log.name))

    def stop(self) -> None:
        if self._running:
            running, self._running = self._running, None
            end_process(*running)
            self._log.drain(whole_lines=False)

    def describe(self) -> Environment:
        self.start()
        if not self._ready:
            self._absorb(self._receive(_START_SECONDS))
            self._ready = True
        assert self.environment
        return self.environment

    def run(self, request: CaseRequest) -> CaseResult:
        case, sanitized = request.case, request.case.mode is Mode.SANITIZER
        self._keep_folders_apart(case.callee)
        if case.model != self._model and (self._model or self._last_case):
            self.stop()  # A model keeps its memory, and may change torch's settings or patch its functions.
        self._model = case.model
        if sanitized and (hindrance := self._start_sanitized()):
            skip, reason = hindrance
            return CaseResult(id=case.id, definition=case.definition, status=Status.NOT_RUN, skip=skip, message=reason)
        if self._is_sanitized and not sanitized:
            self.stop()
        self._log.of_case, self._implementation, self._last_case = "", None, case.id
        self._log.is_private |= case.own_inputs
        try:
            reply = self._ask(request, request.patience)
        except WorkerLostError as lost:
            self.lessons.stalls[request.case.callee] += isinstance(lost, WorkerStalledError) and not request.glance
            result = CaseResult(
                id=request.case.id,
                definition=request.case.definition,
                status=Status.FAIL if lost.fault else Status.ERROR,
                faults=[lost.fault] if lost.fault else [],
                message=str(lost),
                implementation=self._implementation,
                stack=self._log.take_stack(),
                failed_at=self._place if lost.fault and case.model else "",
            )
            if lost.fault and not self._implementation:
                result.faults.append(Fault.IMPORT)
            reply = Done(result)
        if isinstance(reply, CaptureBroke):
            self.stop()
            self.lessons.uncapturable.add(case.callee)
            result = self.run(replace(request, graph=False))
            for host in result.hosts:
                host.captures = False
            return result
        assert isinstance(reply, Done)
        self.lessons.disturbed[case.callee].update(reply.disturbed)
        if sanitized and not add_findings(reply.result, self._sanitizer_log.read().decode(errors="replace")):
            self.stop()  # It says only once that it has given up.
        if reply.result.status is Status.FAIL and (trouble := self._card_trouble()):
            reply = Done(
                reply.result.model_copy(update={"status": Status.ERROR, "faults": [], "message": trouble}), True
            )
        if reply.tainted:
            self.stop()
        if reply.result.status is Status.FAIL and reply.result.failed_at:
            layer, _, step = reply.result.failed_at.rpartition("@")
            reply.result.message = f"first in layer {layer} at step {step}: {reply.result.message}"
        reply.result.message = redact(reply.result.message)[:CASE_LOG_CHARACTERS]
        reply.result.traits = traits_of(case)
        reply.result.log = self._log.of_case if reply.result.status.is_red else ""
        return encodable(reply.result)

    def breaks_capture(self, case: Case) -> bool:
        """Whether its function has done so before, which cost a process."""
        return case.callee in self.lessons.uncapturable

    def sample(self, seconds: float) -> list[float]:
        """A burst of timings of the case that the last `run` held."""
        reply = self._ask(SampleRequest(seconds))
        assert isinstance(reply, list)
        return reply

    def yardstick(self) -> Yardstick | None:
        """None on a CPU, or if the card cannot do it: the cases will then say more about that than this can."""
        try:
            reply = self._ask(YardstickRequest())
        except WorkerLostError:
            return None
        return reply if isinstance(reply, Yardstick) else None

    def _keep_folders_apart(self, callee: str) -> None:
        """Files in two folders may each import a `helpers` of their own, and one process can hold only one."""
        if file := FunctionName.parse(self.job.settings.function(callee) or "").file:
            if self._folder not in (None, Path(file).parent):
                self.stop()
            self._folder = Path(file).parent

    def _start_sanitized(self) -> tuple[Skip, str] | None:
        """Why that cannot be done, if so. Some cards and sandboxes refuse the sanitizer, and some let it run blind."""
        if not (self.environment or self.describe()).has_gpu:
            return Skip.NO_GPU, "needs a GPU"
        if not find_sanitizer():
            return Skip.HARDWARE, "compute-sanitizer is not installed"
        if self._sanitizer_trouble is None:
            self.stop()
            self._planted = self._planted or PlantedFault()
            self._sanitizer_trouble = self._planted.why_missed(_START_SECONDS)
        if not (self._sanitizer_trouble or (self._running and self._is_sanitized)):
            self.stop()
            self.start(sanitized=True)
            try:
                self.describe()
            except WorkerLostError as lost:
                said = self._sanitizer_log.read().decode(errors="replace")
                self._sanitizer_trouble = f"compute-sanitizer does not work here: {gist(said or str(lost))}"
        return (Skip.HARDWARE, self._sanitizer_trouble) if self._sanitizer_trouble else None

    def _ask(self, request: CaseRequest | SampleRequest | YardstickRequest, patience: float | None = None) -> object:
        on_gpu = self.describe().has_gpu
        limit = patience or self.job.call_seconds(on_gpu)
        self._log.take_latest_stack()
        self._announce(None if isinstance(request, YardstickRequest) else Running(case=self._last_case))
        try:
            reply = self._exchange(request, limit)
        except (SystemExit, KeyboardInterrupt):
            self._note_last_stack()
            raise
        except KernelwatchError:
            self._announce(None)
            raise
        self._announce(None)
        return reply

    def _announce(self, current: Running | None, stack: str = "") -> None:
        self.current = Running(case=current.case, stack=stack) if current and stack else current
        self.on_running(self.current)

    def _note_last_stack(self) -> None:
        """The check itself is being stopped."""
        if self._running:
            self._log.ask_for_stack(cast(int, self._running[0].pid))
            self.stop()
            self._announce(self.current, self._log.take_latest_stack(asked=True))

    def _exchange(self, request: object, limit: float) -> object:
        assert self._running
        try:
            self._running[1].send(request)
        except OSError:
            raise self._lost() from None
        while self._absorb(reply := self._receive(limit if self._in_call else max(limit, _START_SECONDS))):
            pass
        self._log.drain(whole_lines=True)
        if isinstance(reply, Refused):
            raise UsageError(reply.message)
        return reply

    def _card_trouble(self) -> str | None:
        """A card that fails makes any kernel wrong."""
        if self._card_at_start is None:
            return None
        if (card := read_gpu()) is None:
            return "the card failed: NVML no longer sees it"
        fresh = (card.uncorrected_ecc_errors or 0) - (self._card_at_start.uncorrected_ecc_errors or 0)
        return f"the card failed: {fresh} uncorrected ECC errors during this check" if fresh > 0 else None

    def _absorb(self, message: object) -> bool:
        """Take in a message that is no reply."""
        if isinstance(message, InKernel):
            self._in_kernel, self._place = message.inside, message.place
        elif isinstance(message, Loaded):
            self.note(encodable(message.environment))
            self._implementation = message.implementation
        elif isinstance(message, Prompt):
            assert self._running
            self._running[1].send(self.console(message.text))
        return isinstance(message, InKernel | Loaded | Prompt)

    @property
    def _in_call(self) -> bool:
        """An import may compile, and an oracle may be slow: only a call can hang."""
        return self._in_kernel and self._implementation is not None

    def _receive(self, limit: float) -> object:
        """The worker speaks on entering and leaving the kernel, so each stretch has a clock of its own."""
        assert self._running
        started = time.monotonic()
        process, connection = self._running
        while not connection.poll(min(TICK_SECONDS, limit)):
            self._log.drain(whole_lines=True)
            self._announce(self.current, self._log.take_latest_stack())
            if connection.poll():  # Passing those on may have taken longer than the limit.
                break
            if exit_code(process) is not None:  # A child of the kernel's may be keeping the pipe open.
                raise self._lost()
            if time.monotonic() - started > limit:
                self._log.ask_for_stack(cast(int, process.pid))
                self.stop()
                where = "the kernel" if self._in_call else "the import" if self._in_kernel else "the worker"
                raise WorkerStalledError(
                    f"{where} gave no answer within {limit:g} s", Fault.HANG if self._in_call else None
                )
        try:
            return connection.recv()
        except (EOFError, OSError):
            raise self._lost() from None

    def _lost(self) -> WorkerLostError:
        assert self._running
        code = exit_code(self._running[0], 10) or 0
        self.stop()
        if -code in _OUTSIDE_SIGNALS:
            return WorkerLostError(f"the worker was killed by {signal.Signals(-code).name}; out of memory?", None)
        how = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        if self._in_kernel:
            return WorkerLostError(f"the process {how} in the kernel", Fault.CRASH)
        last_line = self._log.of_case.strip().rpartition("\n")[2]
        where = f" in {self.job.python.executable}" if self.job.python else ""
        return WorkerLostError(f"the worker{where} {how} outside the kernel: {last_line}", None)


def no_gpu_problem(worker: Worker) -> Problem | None:
    if worker.describe().has_gpu or worker.job.profile is Profile.QUICK:
        return None
    return Problem(cause=Cause.GPU_MISSING, detail="the nightly profile needs a GPU, and torch sees none")
