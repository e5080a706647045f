"""A run's objects in the store. Each is written once and never changed."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from kernelwatch.archive import reading
from kernelwatch.plan import Plan
from kernelwatch.results import Attempt, CheckResult, Ending, Progress
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, UsageError
from kernelwatch.support.records import Document

_PROGRESS = re.compile(r"\d{6}\.json")


class Pruned(Document):
    """All that is left of a run's folder. It is stored before anything is deleted."""

    format_version: Literal[1] = 1
    at: datetime
    by: str


@dataclass(frozen=True)
class AttemptFolder:
    store: Store
    key: str
    number: int

    def add_progress(self, index: int, progress: Progress) -> None:
        self.store.write(f"{self.key}/progress/{index:06d}.json", progress)

    def key_of_finding(self, folder: Path) -> str:
        return f"{self.key}/findings/{folder.name}"

    def add_finding(self, folder: Path) -> None:
        """Stores a saved failure."""
        key = self.key_of_finding(folder)
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            self.store.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())

    def claim_process(self) -> bool:
        """False if some process has already run as this attempt."""
        return self.store.put(f"{self.key}/started", datetime.now(UTC).isoformat().encode())

    def write_result(self, result: CheckResult) -> None:
        self.store.write(f"{self.key}/result.json", result)

    def has_result(self) -> bool:
        return "result.json" in self.store.names(self.key)

    def write_ending(self, ending: Ending) -> None:
        self.store.write(f"{self.key}/ending.json", ending)

    def read_ending(self) -> Ending | None:
        return reading.read(self.store, f"{self.key}/ending.json", Ending)

    def read_progress(self, skip: int = 0) -> list[Progress]:
        names = list(self.store.matching(f"{self.key}/progress", _PROGRESS))[skip:]
        return [each for name in names if (each := reading.read(self.store, f"{self.key}/progress/{name}", Progress))]

    def read(self) -> Attempt:
        attempt = Attempt(self.number)
        try:
            attempt.ending = self.read_ending()
            if result := reading.read(self.store, f"{self.key}/result.json", CheckResult):
                return Attempt.of(result, attempt.ending, self.number)
        except CorruptError as error:
            attempt.corrupt = str(error)
        try:
            for progress in self.read_progress():
                attempt.add(progress)
        except CorruptError as error:
            attempt.corrupt = str(error)
        attempt.settle_where_it_was()
        return attempt


@dataclass(frozen=True)
class RunFolder:
    store: Store
    run: str

    @property
    def key(self) -> str:
        return f"runs/{self.run}"

    @property
    def mark_of_pruning(self) -> str:
        return f"{self.key}/pruned.json"

    def why_gone(self) -> str | None:
        if pruned := reading.read_if_sound(self.store, self.mark_of_pruning, Pruned):
            return f"Run {self.run} was pruned on {pruned.at:%Y-%m-%d} by {pruned.by}. The history keeps its figures."
        return None

    def require_whole(self) -> None:
        """A task of it that is cleared would otherwise find no results, and spoil that night."""
        if gone := self.why_gone():
            raise UsageError(gone)

    def write_plan(self, plan: Plan) -> Plan:
        """Returns the plan that stands, which is the first one written."""
        self.require_whole()
        return plan if self.store.write(f"{self.key}/plan.json", plan) else self.plan()

    def find_plan(self) -> Plan | None:
        self.require_whole()
        return reading.read(self.store, f"{self.key}/plan.json", Plan)

    def plan(self) -> Plan:
        if plan := self.find_plan():
            return plan
        raise UsageError(f"there is no run {self.run} in {self.store.locate()}")

    def attempt(self, kernel: str, target: str, number: int) -> AttemptFolder:
        return AttemptFolder(self.store, f"{self.key}/checks/{target}/{kernel}/{number:03d}", number)

    def attempts(self, kernel: str, target: str) -> list[AttemptFolder]:
        numbers = self._numbers(f"{self.key}/checks/{target}/{kernel}")
        return [self.attempt(kernel, target, number) for number in numbers]

    def new_attempt(self, kernel: str, target: str) -> AttemptFolder:
        """Numbered by the store, since Airflow's own count restarts when a run is deleted."""
        number = self._claim(f"{self.key}/checks/{target}/{kernel}", "claimed", datetime.now(UTC).isoformat().encode())
        return self.attempt(kernel, target, number)

    def add_report(self, report: bytes) -> str:
        """Store a verdict as the run's next revision, and return that revision's folder."""
        return f"{self.key}/reports/{self._claim(f'{self.key}/reports', 'report.json', report):03d}"

    def latest_report(self) -> str | None:
        numbers = self._numbers(f"{self.key}/reports")
        return f"{self.key}/reports/{numbers[-1]:03d}" if numbers else None

    def _numbers(self, folder: str) -> list[int]:
        return sorted(int(name) for name in self.store.names(folder) if name.isdecimal())

    def _claim(self, folder: str, name: str, data: bytes) -> int:
        number = max(self._numbers(folder), default=0) + 1
        while not self.store.put(f"{folder}/{number:03d}/{name}", data):
            number += 1
        return number
