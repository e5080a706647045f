"""What the runs add up to today. `status` and the history's pages both show this, so they cannot disagree."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kernelwatch.history.ledger import Brief
from kernelwatch.history.series import Series
from kernelwatch.history.summaries import Verdict
from kernelwatch.support.order import CLOCK_SLACK

USUAL_MAX_AGE = timedelta(hours=26)


def is_recent(run: Brief, now: datetime, max_age: timedelta) -> bool:
    """A date in the future cannot show that."""
    return -CLOCK_SLACK <= now - run.created <= max_age


class Standing(NamedTuple):
    run: Brief | None
    """The latest complete one."""
    regressions: list[tuple[str, Series]]
    """The open ones, by case id."""
    doubts: Sequence[str]
    """Why it cannot be green, whatever that run found."""
    is_stale: bool
    notices: Sequence[str]
    """The open ones, of trouble that is no kernel's."""

    @property
    def verdict(self) -> Verdict:
        if self.regressions or (self.run and self.run.verdict is Verdict.REGRESSION):
            return Verdict.REGRESSION
        return Verdict.COULD_NOT_TELL if self.run is None or self.doubts or self.is_stale else self.run.verdict

    @property
    def objections(self) -> list[str]:
        """Why the run's own verdict is not the last word."""
        doubts = [f"RED, could not tell: {doubt}" for doubt in self.doubts]
        if not self.regressions or (self.run and self.run.verdict is Verdict.REGRESSION):
            return doubts
        count, (case_id, series) = len(self.regressions), self.regressions[0]
        stand = "1 regression stands" if count == 1 else f"{count} regressions stand"
        uncleared = " that the run below does not clear" * bool(self.run)
        return [f"RED: {stand}{uncleared}, such as {case_id} on {series.key.target}.", *doubts]
