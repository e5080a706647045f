"""What the store keeps under `watch/`. It is these, and not Airflow's database, that stop a second run or message."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal, Self

from kernelwatch.archive.reading import newest_if_sound, read_if_sound
from kernelwatch.history import Verdict, logs
from kernelwatch.results import Profile
from kernelwatch.store import Store
from kernelwatch.support.records import Document

_RUN_ID = re.compile(r"watch__(?P<name>[\w-]+__[0-9a-f]{12})__(?P<number>\d{1,9})", re.ASCII)


class Request(Document):
    """What one bump run is asked."""

    format_version: Literal[1] = 1
    kernel: str
    head: str
    pin: str | None
    current: str | None
    """The pin's version or commit, or the installed build's, if that could be found."""
    profile: Profile
    settings_sha256: str
    tries_left: int
    """How many more runs may follow this one, while none can tell and the settings stay the same."""

    def asks_the_same(self, other: "Request") -> bool:
        is_same_build = self.current == other.current or None in (self.current, other.current)
        return is_same_build and (self.pin, self.profile) == (other.pin, other.profile)


class Outcome(Document):
    format_version: Literal[1] = 1
    verdict: Verdict
    run: str | None = None
    headline: str
    reasons: list[str] = []
    scope: list[str] = []


class Heard(Document):
    """The last that a channel was told of a head. Stored only once it is delivered."""

    format_version: Literal[1] = 1
    verdict: str


@dataclass(frozen=True)
class HeadFolder:
    """All that is known of one version of one kernel."""

    store: Store
    name: str

    @classmethod
    def of(cls, store: Store, kernel: str, head: str) -> Self:
        return cls(store, f"{kernel}__{hashlib.sha256(head.encode()).hexdigest()[:12]}")

    @property
    def key(self) -> str:
        return f"watch/{self.name}"

    def latest_trial(self) -> "Trial | None":
        numbers = [int(name) for name in self.store.names(self.key) if name.isdecimal()]
        return Trial(self, max(numbers)) if numbers else None

    def heard(self, channel: str) -> Heard | None:
        return newest_if_sound(self.store, f"{self.key}/told/{channel}", Heard)

    def add_heard(self, channel: str, heard: Heard) -> None:
        logs.append(self.store, f"{self.key}/told/{channel}", heard)


@dataclass(frozen=True)
class Trial:
    """One bump run of a head."""

    head: HeadFolder
    number: int

    @classmethod
    def of_run(cls, store: Store, run_id: str) -> Self | None:
        parts = _RUN_ID.fullmatch(run_id)
        return cls(HeadFolder(store, parts["name"]), int(parts["number"])) if parts else None

    @property
    def run_id(self) -> str:
        return f"watch__{self.head.name}__{self.number}"

    @property
    def key(self) -> str:
        return f"{self.head.key}/{self.number:03d}"

    def write_request(self, request: Request) -> None:
        self.head.store.write(f"{self.key}/request.json", request)

    def request(self) -> Request | None:
        return read_if_sound(self.head.store, f"{self.key}/request.json", Request)

    def add_outcome(self, outcome: Outcome) -> None:
        """A run whose tasks are cleared has several."""
        logs.append(self.head.store, f"{self.key}/outcomes", outcome)

    def outcome(self) -> Outcome | None:
        return newest_if_sound(self.head.store, f"{self.key}/outcomes", Outcome)
