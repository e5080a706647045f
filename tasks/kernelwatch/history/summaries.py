"""One small summary a nightly run, keyed so that the newest come first in a listing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from kernelwatch.results import Profile, Status
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, Exit
from kernelwatch.support.records import Document, Record

_END_OF_TIME_MICROSECONDS = 10**16


class Verdict(StrEnum):
    GREEN = "green"
    REGRESSION = "regression"
    COULD_NOT_TELL = "could not tell"

    @property
    def exit_status(self) -> Exit:
        return Exit[self.name]


class CaseSummary(NamedTuple):
    status: Status
    definition: str
    output_hash: str | None = None
    method: str | None = None
    median_ms: float | None = None
    peak_bytes: int | None = None


class CheckSummary(Record):
    run: str
    created: datetime
    kernel: str
    target: str
    device: str | None
    status: Status
    environment: dict[str, str]
    cases: dict[str, CaseSummary]


class RunSummary(Document):
    run: str
    created: datetime
    profile: Profile
    complete: bool
    verdict: Verdict
    headline: str
    report: str
    """The folder of the report's revision."""
    checks: list[CheckSummary]


def newest_first(when: datetime) -> str:
    return f"{_END_OF_TIME_MICROSECONDS - round(when.timestamp() * 1e6):016d}"


def add_to_history(store: Store, summary: RunSummary) -> None:
    revision = int(summary.report.rpartition("/")[2])
    store.write(f"history/{newest_first(summary.created)}_{summary.run}_{99999 - revision}.json", summary)


def recent_keys(store: Store, runs: int) -> list[str]:
    """The latest revision of each of the newest runs. Costs the same however long the history is."""
    limit = runs + 16
    while True:
        names = store.names("history", limit)
        latest: dict[str, str] = {}
        for name in names:
            latest.setdefault(name.rpartition("_")[0], f"history/{name}")
        if len(latest) >= runs or len(names) < limit:
            return list(latest.values())[:runs]
        limit *= 2


def read_summaries(store: Store, keys: Sequence[str]) -> list[RunSummary]:
    def read(key: str) -> RunSummary:
        if summary := store.read(key, RunSummary):
            return summary
        raise CorruptError(f"{store.locate(key)} is gone")

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, keys))
