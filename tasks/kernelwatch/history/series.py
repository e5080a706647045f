"""What is remembered of one case on one target and GPU model: its accepted levels, its noise and its last status."""

import math
import statistics
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from kernelwatch.history.flips import Flips, Moment
from kernelwatch.history.summaries import CheckSummary
from kernelwatch.results import Status
from kernelwatch.results.launches import LaunchProfile
from kernelwatch.stats.noise import spread

FIRST_NIGHTS = 5
LASTING_NIGHTS = 3
CHANCE_SIGMAS = 2.5
OFFICIAL, STAND_IN = "official", "stand-in"


@dataclass
class Level:
    """Only the first nights, a lasting improvement or a person moves it."""

    nights: list[float]
    """The values that it is the median of."""
    origin: str = ""
    """The run that a person accepted. For an unaccepted time, the software that set it."""
    lower: list[float] = field(default_factory=list)
    """The latest nights, if all were clearly better."""

    @property
    def value(self) -> float:
        return statistics.median_high(self.nights)

    def follow_down(self, value: float, margin: float, lasting: int = LASTING_NIGHTS) -> bool:
        self.lower = [*self.lower, value] if value < self.value * math.exp(-margin) else []
        if len(self.lower) < lasting:
            return False
        self.nights, self.lower = self.lower, []
        return True


class Reading(NamedTuple):
    """A card's part in one night's time, and its yardstick that night. All are logarithms."""

    offset: float
    copy: float | None = None
    matmul: float | None = None


@dataclass
class Card:
    nights: int = 0
    readings: list[Reading] = field(default_factory=list)
    """Those of its first nights, and then only their median."""

    @property
    def is_settled(self) -> bool:
        return self.nights >= LASTING_NIGHTS

    @property
    def usual(self) -> Reading:
        if len(self.readings) == 1:
            return self.readings[0]
        known = [[part for part in parts if part is not None] for parts in zip(*self.readings, strict=True)]
        offset, copy, matmul = (statistics.median(parts) if parts else None for parts in known)
        return Reading(offset or 0, copy, matmul)

    def add(self, reading: Reading) -> None:
        if not self.is_settled:
            self.nights, self.readings = self.nights + 1, [*self.readings, reading]
            self.readings = [self.usual] if self.is_settled else self.readings


@dataclass
class Pace:
    """What judging a series' time takes, besides its level. Times here have the card's part taken out."""

    nights: int = 0
    method: str | None = None
    software: str = ""
    """The software of the last night that was plainly within its limit."""
    is_proven: bool = True
    """False while that has passed only once, on a new card, where one bad yardstick could have excused it."""
    usual_ms: list[float] = field(default_factory=list)
    """What that software took."""
    recent_ms: list[float] = field(default_factory=list)
    early_ms: list[float] = field(default_factory=list)
    """The first weeks at this level, up to the recent nights. They show a small step that five nights cannot."""
    moves: list[float] = field(default_factory=list)
    """The sizes of night-to-night changes, as logarithms."""
    cleared: list[float] = field(default_factory=list)
    """For each recent night, its first timing over the level if only a later one cleared it, and else zero."""
    cards: dict[str, Card] = field(default_factory=dict)
    limit_ms: float | None = None
    is_slow: bool = False
    profile: LaunchProfile | None = None
    profile_ms: float = 0
    """The time on the profile's night, which is the sound one nearest the level, so that a creep shows whole."""

    def usual(self, level: float) -> float:
        """What its software takes. Within chance of the level, that is the level, so that cards share one zero."""
        taken = statistics.median(self.usual_ms) if self.usual_ms else level
        return level if abs(math.log(taken / level)) < CHANCE_SIGMAS * spread(self.moves) else taken


@dataclass
class Trail:
    seen: datetime | None = None
    status: Status | None = None
    answer: Status | None = None
    """The last status that was no error: a night that could not tell neither begins nor ends a regression."""
    last_good: Moment | None = None
    first_bad: Moment | None = None
    median_ms: float | None = None
    shown: list[str] | None = None
    """What the last answer rested on."""
    answered: datetime | None = None
    listed_before: list[str] | None = None
    """Once it has passed: its listings as a known failure up to the first red night since, which excuse nothing."""
    was_known: bool = False
    flips: Flips | None = None

    def add(self, check: CheckSummary, case_id: str, moment: Moment) -> None:
        case = check.cases[case_id]
        if case.status is Status.NOT_RUN:  # The build declined it, which is accepted or mends a wrong answer.
            if self.answer and self.answer.is_regression:
                self.status = self.answer = Status.NOT_RUN
                self.seen, self.answered, self.first_bad = check.place, check.place, None
            return
        self.seen, self.status, self.median_ms = check.place, case.status, case.median_ms
        if case.status is Status.ERROR:
            return
        if not case.status.is_regression:
            self.last_good, self.first_bad = moment, None
        elif case.status is not self.answer:
            self.first_bad = moment
        listed = check.listed.get(case_id, [])
        if case.status is Status.PASS:
            self.listed_before = listed
        elif self.answer is Status.PASS:
            self.listed_before = [*(self.listed_before or ()), *listed * case.status.is_regression]
        self.was_known |= Status.KNOWN in (case.status, self.answer)
        kept = () if case.measured is Status.PASS else self.shown or ()  # A wrong answer is not measured.
        self.shown = sorted({*kept, *case.shown(check.device or "cpu")})
        self.answer, self.answered = case.status, check.place

    @property
    def moments(self) -> list[Moment]:
        return list(filter(None, (self.last_good, self.first_bad, self.flips and self.flips.last_wrong)))

    @property
    def has_passed(self) -> bool:
        return self.answer is Status.PASS or self.listed_before is not None


def weight(device: str, stand_in: bool) -> int:
    """A red is cleared only by evidence as good as its own: a GPU's, then a CPU's, then a stand-in's."""
    return 0 if stand_in else 1 if device == "cpu" else 2


class SeriesKey(NamedTuple):
    lineage: str
    """Official, a stand-in's, or one function's experiments."""
    kernel: str
    target: str
    device: str
    definition: str


@dataclass
class Series:
    key: SeriesKey
    data: str | None = None
    function: str | None = None
    first_package: str | None = None
    """That of its first function, for a baseline that names none. None if other data came first."""
    counted_until: datetime | None = None
    """The last night on which experiments with its function stood in for official runs."""
    inherited_from: str | None = None
    former_targets: dict[str, datetime] = field(default_factory=dict)
    """Each with the place at which it lost that name."""
    is_renamed: bool = False
    """It goes on under another target's name, unless it runs again."""
    own: dict[str, Level] = field(default_factory=dict)
    accepted: dict[str, Level] = field(default_factory=dict)
    """Kept apart from its own levels, so that a revert brings those back."""
    pace: Pace = field(default_factory=Pace)
    trail: Trail = field(default_factory=Trail)

    def level(self, metric: str) -> Level | None:
        return self.accepted.get(metric) or self.own.get(metric)

    def was_on(self, target: str, place: datetime) -> bool:
        return target == self.key.target or (target in self.former_targets and place <= self.former_targets[target])

    def renamed(self, target: str, place: datetime) -> "Series":
        former = self.former_targets | {self.key.target: place}
        return replace(deepcopy(self), key=self.key._replace(target=target), former_targets=former, is_renamed=False)

    def shown(self) -> set[str]:
        return set(self.trail.shown or ())
