"""Passes a check's progress on as it happens."""

from collections.abc import Callable

from kernelwatch.results import CaseResult, Cause, CheckResult, Environment, Problem, Progress, Running

_LONGEST_LOG = 2**20


class Recorder:
    def __init__(self, *listeners: Callable[[Progress], None], on_pause: Callable[[], None] = lambda: None) -> None:
        """`on_pause` is called before each case, and now and then while one is waited for."""
        self.log = ""
        self.result: CheckResult | None = None
        """The check fills this in as it goes."""
        self.current: Running | None = None
        self._listeners, self._on_pause = listeners, on_pause
        self._environment: Environment | None = None
        self._told: Running | None = None

    def output(self, text: str) -> None:
        self._emit(Progress(log=text))

    def running(self, current: Running | None) -> None:
        self.current = current
        if current:
            if self._worth_telling != self._told:
                self._emit(Progress())
            self._on_pause()

    def finished(self, result: CaseResult, environment: Environment | None) -> None:
        line = " ".join(filter(None, [f"{result.status:7}", result.id, result.message and f"({result.message})"]))
        changed = environment if environment != self._environment else None
        self._environment = environment
        self._emit(Progress(case=result, environment=changed, log=f"{line}\n"))

    def cut_short(self) -> CheckResult | None:
        """The result, if nothing more is heard of the check."""
        problem = Problem(cause=Cause.KILLED, detail="the check did not finish", running=self.current)
        return self.result and self.result.model_copy(update={"problem": problem, "log": self.log})

    @property
    def _worth_telling(self) -> Running | None:
        """A case that is over before its stack is taken would only double the writes to the store."""
        return self.current if self.current and self.current.stack else None

    def _emit(self, progress: Progress) -> None:
        progress.running = self._told = self._worth_telling
        self.log = (self.log + progress.log)[-_LONGEST_LOG:]
        for listener in self._listeners:
            listener(progress)
