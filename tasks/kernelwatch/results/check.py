"""What one check leaves behind."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from kernelwatch.results.bump import Bump
from kernelwatch.results.case import CaseResult, Host, Trait
from kernelwatch.results.environment import Environment, Yardstick
from kernelwatch.results.outcomes import Fault, Problem, Profile, Running
from kernelwatch.results.overrides import Override
from kernelwatch.stats.ratios import Ratio
from kernelwatch.support.records import Document, Record


class Race(Record):
    """One case, timed on both builds. Each round is a fresh pair of processes."""

    id: str
    method: str
    base_ms: list[float]
    head_ms: list[float]
    speed: Ratio
    memory: Ratio | None = None
    base_hosts: list[Host] = []
    head_hosts: list[Host] = []


class Glance(Record):
    """A drawn call that was timed briefly on both builds. It only says where to look, and decides no verdict."""

    id: str
    traits: dict[str, Trait]
    faults: list[Fault]
    """How the head looked worse."""
    ratio: float
    """Head over base, in the worst of those ways, or else on the device."""


class BaseSide(Record):
    """What a comparison adds to the head's own result."""

    base: str
    head: str
    bump: Bump | None = None
    environment: Environment | None = None
    cases: list[CaseResult] = []
    races: list[Race] = []
    glances: list[Glance] = []


class CallShare(NamedTuple):
    layer: str
    occurrences: float
    """How many of the model's calls it stands for."""


class WorkloadShares(Record):
    """One workload's calls of one op."""

    workload: str
    slot: str
    calls: dict[str, CallShare]
    """By the names of their cases."""
    left_out: int = 0
    unsaved_layers: int = 0
    remarks: list[str] = []


class CheckResult(Document):
    kernel: str
    target: str
    profile: Profile
    started: datetime
    seconds: float = 0
    case_filter: str | None = None
    planned: list[str]
    reproduce: list[str] = []
    """The command that repeats this check, less its `--case`."""
    problem: Problem | None = None
    environment: Environment | None = None
    yardstick: Yardstick | None = None
    second_yardstick: Yardstick | None = None
    """Taken with the second timings."""
    overrides: list[Override] = []
    warnings: list[str] = []
    cases: list[CaseResult] = []
    figures: dict[str, float] = {}
    workloads: list[WorkloadShares] = []
    comparison: BaseSide | None = None
    log: str = ""


class Progress(Document):
    """Written as a check goes, so that its finished cases and log outlive it."""

    case: CaseResult | None = None
    earlier: list[CaseResult] = []
    """Those that finished before it, and since the last progress."""
    environment: Environment | None = None
    log: str = ""
    running: Running | None = None
    """Of a case that is taking long. It holds until the next progress."""

    @property
    def cases(self) -> list[CaseResult]:
        return [*self.earlier, *filter(None, [self.case])]

    def then(self, later: "Progress") -> "Progress":
        earlier, case = (self.cases, later.case) if later.case else (self.earlier, self.case)
        joined = {"environment": later.environment or self.environment, "log": self.log + later.log}
        return later.model_copy(update=joined | {"earlier": earlier, "case": case})


class Ending(Document):
    """How the launcher saw an attempt end."""

    problem: Problem
    node: str | None = None
    image: str | None = None


@dataclass
class Attempt:
    """All that one try at a check left behind."""

    number: int
    result: CheckResult | None = None
    ending: Ending | None = None
    corrupt: str | None = None
    cases: list[CaseResult] = field(default_factory=list)
    environment: Environment | None = None
    log: str = ""
    running: Running | None = None

    def add(self, progress: Progress) -> None:
        """For an attempt with no result."""
        self.cases += progress.cases
        self.environment = progress.environment or self.environment
        self.log += progress.log
        self.running = progress.running

    def settle_where_it_was(self) -> None:
        """The launcher was told of each case as it began. The progress may be a moment older, but has a stack."""
        told = self.ending.problem.running if self.ending else None
        if told and not (self.running and self.running.case == told.case):
            self.running = told
        if self.ending:
            self.ending.problem.running = self.running

    @classmethod
    def of(cls, result: CheckResult, ending: Ending | None, number: int = 1) -> "Attempt":
        return cls(number, result, ending, None, result.cases, result.environment, result.log)
