"""Passes a check's progress on as it happens."""

from collections.abc import Callable

from kernelwatch.results import CaseResult, Environment, Progress

_LONGEST_LOG = 2**20


class Recorder:
    def __init__(self, *listeners: Callable[[Progress], None]) -> None:
        self.log = ""
        self._listeners = listeners
        self._environment: Environment | None = None

    def output(self, text: str) -> None:
        self._emit(Progress(log=text))

    def finished(self, result: CaseResult, environment: Environment | None) -> None:
        line = " ".join(filter(None, [f"{result.status:7}", result.id, result.message and f"({result.message})"]))
        changed = environment if environment != self._environment else None
        self._environment = environment
        self._emit(Progress(case=result, environment=changed, log=f"{line}\n"))

    def _emit(self, progress: Progress) -> None:
        self.log = (self.log + progress.log)[-_LONGEST_LOG:]
        for listener in self._listeners:
            listener(progress)
