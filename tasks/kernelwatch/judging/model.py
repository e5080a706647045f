"""The verdict on a run, as it is stored in `report.json`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum

from pydantic import Field

from kernelwatch.history import Verdict
from kernelwatch.plan.model import RunRequest
from kernelwatch.results import (
    CaseResult,
    Cause,
    Environment,
    Fault,
    Override,
    Problem,
    Race,
    Status,
    Yardstick,
)
from kernelwatch.results.check import Glance
from kernelwatch.results.launches import LaunchProfile
from kernelwatch.settings.known import KnownFailure
from kernelwatch.support.errors import Exit
from kernelwatch.support.records import Record

Differences = dict[str, tuple[str | None, str | None]]


FUNCTION = "function"


def with_function(environment: dict[str, str], function: str | None) -> dict[str, str]:
    return environment | {FUNCTION: function} if function else environment


def differences(before: dict[str, str], after: dict[str, str]) -> Differences:
    """The function comes first. One that was not recorded is not said to have changed."""
    names = [FUNCTION] * (FUNCTION in before and FUNCTION in after) + sorted(
        (before.keys() | after.keys()) - {FUNCTION}
    )
    return {name: (before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=list(Status).index, default=Status.NOT_RUN)


class Shown(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    NOT_SHOWN = "not shown"


class Since(Record):
    last_good: str | None
    first_bad: str
    changed: Differences = {}
    last_good_at: datetime | None = None
    first_bad_at: datetime | None = None
    """When the run began. Its name holds the time for which it was scheduled, which for a backfill is long before."""
    good_only: str = ""
    """With no good run of its own: how the case did pass on this target."""


class Drift(Record):
    """Other bits than `against` gave, yet within tolerance."""

    against: str
    changed: Differences = {}


class Speed(Record):
    """The reference and the limit have the card's part taken out: `median_ms / card_factor` is held to them."""

    median_ms: float
    card_factor: float = 1
    card_lag: float = 1
    """How many times as long the case takes on this card as on a usual one."""
    steady_limit_ms: float | None = None
    """The limit with no allowance for tonight's card, which later nights start from."""
    reference_ms: float | None = None
    limit_ms: float | None = None
    against: str = ""
    note: str = ""
    cleared: float | None = None
    """The first timing over the level, if that was past the limit and only later timings were not."""
    doubt: str = ""
    """Why the timings show neither that it is slower nor that it is not."""
    needs_timing: bool = Field(default=False, exclude=True)


class CaseVerdict(Record):
    id: str
    status: Status
    message: str = ""
    faults: list[Fault] = []
    shown: dict[str, Shown] = {}
    """Of its answer, error, time and memory."""
    result: CaseResult | None = None
    known: KnownFailure | None = None
    listed: list[str] = []
    """A hash of each way in which the settings list it as a known failure."""
    fixed: bool = False
    """It passes, though it is listed as failing or fails on a comparison's base."""
    intermittent: bool = False
    """It comes and goes on unchanged software, so it is wrong even where this run's result is a pass."""
    wrong_error: float = 0
    """For such a case, its error when it was last wrong."""
    is_new: bool = False
    recovered: bool = False
    since: Since | None = None
    drift: Drift | None = None
    speed: Speed | None = None
    race: Race | None = None
    profile_before: LaunchProfile | None = None
    """For a slowdown, that of the base, or of a night at the level."""
    levels: dict[str, float] = {}
    """What its time, memory and main error were held to."""
    worst_ratio: float | None = None
    exceeded: dict[str, float | None] = {}
    """The metrics that are over their limits, with the levels that they are held to."""
    reproduce: str = ""


class AttemptNote(Record):
    number: int
    problem: Problem
    node: str | None = None


class Variant(Record):
    """One way to make a workload's calls. Each figure is there only if it covers every call that was planned."""

    name: str
    """The op, `OP@NAME`, or a peer's name."""
    function: str | None = None
    status: Status | None = None
    """A peer has none."""
    stood_in: bool = False
    answered: int = 0
    """How many of the calls were neither refused nor left out."""
    why_not: str = ""
    """Of the first call that was not answered."""
    right: int = 0
    model_ms: float | None = None
    """Each call's time, multiplied by how often the model made that call, and added up."""
    warm_model_ms: float | None = None
    loss: float | None = None
    """The mean over the calls, weighted likewise."""
    layer_losses: dict[str, float] = {}
    """The worst of each layer, the largest first."""


class SideBySide(Record):
    workload: str
    slot: str
    calls: int
    occurrences: float
    coverage: float
    """The share of the model's calls of this op that the planned ones stand for."""
    variants: list[Variant]


class CheckVerdict(Record):
    kernel: str
    target: str
    formerly: str | None = None
    """On a target's first night, the name that it had before."""
    status: Status
    problem: Problem | None = None
    stopped_in: str | None = None
    """The first case that a check which died had not finished."""
    is_new: bool = False
    attempts: list[AttemptNote] = []
    environment: Environment | None = None
    base_environment: Environment | None = None
    glances: list[Glance] = []
    yardstick: Yardstick | None = None
    warnings: list[str] = []
    cases: list[CaseVerdict] = []
    figures: dict[str, float] = {}
    workloads: list[SideBySide] = []
    seconds: float = 0
    log: str = ""

    @property
    def counts(self) -> Counter[Status]:
        return Counter(case.status for case in self.cases)

    @property
    def tested_gpu_kernel(self) -> bool:
        return bool(self.environment and self.environment.has_gpu) and any(
            case.result and case.result.implementation and not case.result.implementation.portable
            for case in self.cases
            if case.result and case.result.status not in (Status.NOT_RUN, Status.ERROR)
        )

    @property
    def sides_differ_in(self) -> Differences:
        """A package that only one side has is left out, unless it is a kernel's."""
        base, head = self.base_environment, self.environment
        if not (base and head):
            return {}
        loaded = base.flattened().keys() | head.flattened().keys()
        changed = differences(base.beside(head), head.beside(base))
        return dict(sorted(changed.items(), key=lambda each: each[0] not in loaded))

    @property
    def stand_ins(self) -> list[str]:
        used = (case.result.implementation for case in self.cases if case.result and case.status is not Status.NOT_RUN)
        return sorted({each.name for each in used if each and each.portable})


class Report(RunRequest):
    verdict: Verdict
    headline: str
    checks: list[CheckVerdict] = []
    overrides: list[Override] = []
    """Any makes the run an experiment."""
    counts: bool = True
    """For status, alerts and baselines. An experiment counts only in a store with no official run."""
    misdated: bool = False
    read_history: bool = True
    store: str | None = None
    """The store whose history this run is part of."""
    warnings: list[str] = []
    expiring: list[str] = []
    """Those of the warnings that tell of known failures near their end."""

    @property
    def misconfiguration(self) -> Problem | None:
        """What was wrong with the settings, if that is why we could not tell."""
        problems = (check.problem for check in self.checks if self.verdict is Verdict.COULD_NOT_TELL)
        return next((problem for problem in problems if problem and problem.cause is Cause.BAD_SETTINGS), None)

    @property
    def exit_status(self) -> Exit:
        return Exit.USAGE if self.misconfiguration else self.verdict.exit_status

    def cases(self) -> Iterator[tuple[CheckVerdict, CaseVerdict]]:
        return ((check, case) for check in self.checks for case in check.cases)
