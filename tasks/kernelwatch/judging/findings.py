"""What a rule is given and what it returns, and the one table from findings to a status."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.history.flips import Flips
from kernelwatch.history.series import Series, Trail
from kernelwatch.judging.model import Drift, Speed, worst
from kernelwatch.plan import Plan
from kernelwatch.results import CaseResult, Environment, Fault, Race, Status


@dataclass(frozen=True)
class Context:
    """All that is known of one case. A night has a series, and a comparison has a base."""

    plan: Plan
    result: CaseResult
    environment: Environment | None = None
    drift: Drift | None = None
    series: Series | None = None
    speed: Speed | None = None
    baseline_is_torn: bool = False
    is_own_series: bool = True
    """False for an experiment that is held to the series which it would continue."""
    relied_on: Set[str] = frozenset()
    """What earlier nights, or the base, have shown of it."""
    intermittent: Flips | None = None
    """With tonight's answer."""
    base: CaseResult | None = None
    race: Race | None = None

    @property
    def trail(self) -> Trail:
        return self.series.trail if self.series else Trail()

    @property
    def moved_references(self) -> list[str]:
        """The outputs for which a user's reference answers otherwise on the head than on the base."""
        before = self.base.expected if self.base else {}
        return [name for name, now in self.result.expected.items() if name in before and now.is_unlike(before[name])]

    def level(self, metric: str) -> float | None:
        level = self.series.level(metric) if self.series else None
        return level.value if level else None


class Finding(NamedTuple):
    fault: Fault | None
    """None says that we cannot tell."""
    message: str
    ratio: float | None = None
    metric: str | None = None
    level: float | None = None


Rule = Callable[[Context], Iterable[Finding]]
"""A pure function. No rule sees another's findings, so their order only orders the message."""

ON_HOST = (Fault.SLOWER_HOST, Fault.SYNCHRONIZES, Fault.UNCAPTURABLE)
_STATUS_OF = {
    **dict.fromkeys(Fault, Status.FAIL),
    **dict.fromkeys((Fault.SLOWER, Fault.MEMORY, *ON_HOST), Status.SLOWER),
    Fault.OVER_BUDGET: Status.OVER_BUDGET,
}


def status_of(result: CaseResult, findings: Sequence[Finding], excused: bool) -> Status:
    """An excuse covers faults, and never that we cannot tell."""
    statuses = (
        Status.ERROR if each.fault is None else Status.KNOWN if excused else _STATUS_OF[each.fault] for each in findings
    )
    return worst(statuses) if findings else result.status
