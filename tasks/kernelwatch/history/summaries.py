"""One small summary a run, keyed so that the newest come first in a listing."""

import re
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from itertools import groupby, islice
from typing import NamedTuple

from pydantic import Field

from kernelwatch.history.receipts import add_receipt, ever_stored
from kernelwatch.results import Fault, GpuLaunch, Profile, Status, Yardstick
from kernelwatch.store import Store
from kernelwatch.support.errors import Exit
from kernelwatch.support.order import by_its_date, newest_first, next_place, place_of
from kernelwatch.support.records import Document, Record

SUMMARY_NAME = re.compile(r"(\d{16})_([\w-]+)_(\d{5})\.json")
_LAST_REVISION = 99999

# The metrics of a series, besides one for the error of each output. Lower is better in all.
TIME, MEMORY, LACKS_OPTION, KNOWN_ERROR = "time", "memory", "lacks option", "known error"
HOST, HOST_IN_YARDSTICKS, WAITS, UNCAPTURABLE = "host time", "host time in yardsticks", "waits", "uncapturable"
FELL_BACK = "calls that fall back"
BITS, EVIDENCE = "bits", "weaker evidence"
"""No metrics, but a person can accept them like one."""
# What a night can show of a case, besides its time and memory.
REAL_BUILD, GPU, ERROR = "real build", "GPU", "error"
NOT_SOFTWARE = {
    *("card", "node", "platform", "image digest", "kernelwatch"),
    *("gpu memory MiB", "power limit W", "max SM clock MHz", "max memory clock MHz"),
}


def error_metric(output: str) -> str:
    return f"{ERROR} of {output}"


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
    measured: Status | None = None
    """The result's own status, before any history or known failure."""
    function: str | None = None
    stand_in: bool = False
    data: str | None = None
    errors: dict[str, float] = {}
    exceeded: dict[str, float | None] = {}
    """The metrics that were over their limits, with the levels that they were held to."""
    card_factor: float = 1
    limit_ms: float | None = None
    throttled: bool = False
    host_ms: float | None = None
    first_call_ms: float | None = None
    loss: float | None = None
    launches: tuple[GpuLaunch, ...] = ()
    level_ms: float | None = None
    """This and the next two are what the night was held to. They are for drawing."""
    level_bytes: float | None = None
    level_error: float | None = None
    host: dict[str, float] = {}
    """The metrics of what it costs its caller's thread."""
    fell_back: float | None = None
    """The share of a model's calls that did not reach the kernel."""
    faults: tuple[Fault, ...] = ()
    """The result's own."""

    @property
    def error(self) -> float | None:
        """Of the main output."""
        return next(iter(self.errors.values()), None)

    def metrics(self) -> dict[str, float]:
        if self.measured is Status.ERROR:
            return {}
        found: dict[str, float] = {}
        if self.measured is not Status.FAIL:  # To refuse what was only ever answered wrongly is a fix.
            found[LACKS_OPTION] = self.measured is Status.NOT_RUN
        if self.measured is Status.PASS:
            found |= {error_metric(output): value for output, value in self.errors.items()}
        elif self.status is Status.KNOWN and self.errors:
            found[KNOWN_ERROR] = max(self.errors.values())
        if self.measured is Status.PASS and self.fell_back is not None:
            found[FELL_BACK] = self.fell_back
        if self.median_ms:
            found[TIME] = self.median_ms / self.card_factor
        if self.peak_bytes is not None:
            found[MEMORY] = self.peak_bytes
        return found | self.host

    def shown(self, device: str) -> set[str]:
        """A stand-in says nothing of the kernel."""
        if self.stand_in or self.measured not in (Status.PASS, Status.FAIL):
            return set()
        found = {REAL_BUILD: True, GPU: device != "cpu"}
        if self.measured is Status.PASS:
            found |= {TIME: bool(self.median_ms), MEMORY: self.peak_bytes is not None, ERROR: bool(self.errors)}
            found[HOST] = bool(self.host)
        return {name for name, is_shown in found.items() if is_shown}


class CheckSummary(Record):
    run: str
    created: datetime
    place: datetime = Field(default_factory=by_its_date)
    kernel: str
    target: str
    device: str | None
    status: Status
    environment: dict[str, str]
    cases: dict[str, CaseSummary]
    experiment: bool = False
    other_build: bool = False
    """It is an experiment with a build that the settings do not name."""
    yardstick: Yardstick | None = None
    cleared: dict[str, float] = {}
    """The cases that only a later timing cleared, each with its first timing over its level."""
    listed: dict[str, list[str]] = {}
    """By case, a hash of each way in which the settings list it as a known failure."""
    formerly: str | None = None
    """On a target's first night, the name that it had before."""


class RunSummary(Document):
    run: str
    created: datetime
    place: datetime = Field(default_factory=by_its_date)
    profile: Profile
    complete: bool
    verdict: Verdict
    headline: str
    report: str
    """The folder of the report's revision."""
    checks: list[CheckSummary]
    case_filter: str | None = None
    experiment: bool = False
    foreign: bool = False
    """An experiment by another installation than the store's owner."""
    misdated: bool = False
    """Its date and its place disagree, so only what is red in it counts."""


class SummaryKey(NamedTuple):
    """What a summary's key says, which is all that a torn one leaves."""

    place: datetime
    run: str
    revision: int

    @classmethod
    def parse(cls, key: str) -> "SummaryKey":
        parts = SUMMARY_NAME.search(key)
        assert parts
        return cls(place_of(parts[1]), parts[2], _LAST_REVISION - int(parts[3]))

    @property
    def report(self) -> str:
        return f"runs/{self.run}/reports/{self.revision:03d}"


def add_to_history(store: Store, summary: RunSummary) -> None:
    revision = int(summary.report.rpartition("/")[2])
    key = f"history/{newest_first(summary.place)}_{summary.run}_{_LAST_REVISION - revision}.json"
    store.write(key, summary)
    add_receipt(store, key)


def place_for(store: Store, created: datetime) -> datetime:
    return next_place(ever_stored(store, "history", SUMMARY_NAME, 1), created)


def without_revision(key: str) -> str:
    return key.rpartition("_")[0]


def summary_keys(store: Store, until: datetime | None = None) -> Iterator[str]:
    """The latest revision of each run, newest first. What it costs depends only on how far it is read."""
    first = newest_first(until) if until else ""
    return _latest_revisions(name for name in ever_stored(store, "history", SUMMARY_NAME) if name >= first)


def _latest_revisions(names: Iterator[str]) -> Iterator[str]:
    return (f"history/{next(revisions)}" for _, revisions in groupby(names, without_revision))


def recent_keys(store: Store, runs: int) -> list[str]:
    return list(islice(_latest_revisions(ever_stored(store, "history", SUMMARY_NAME, runs + 1)), runs))
