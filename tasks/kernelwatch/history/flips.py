"""A wrong answer that comes and goes on unchanged software. One right answer does not clear such a build."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from kernelwatch.history.summaries import NOT_SOFTWARE, CaseSummary
from kernelwatch.results import Fault, Status

_PASSES_TO_CLEAR = 10


class Moment(NamedTuple):
    run: str
    environment: str
    """A key of the ledger's environments."""
    function: str | None = None
    at: datetime | None = None


class Flips(NamedTuple):
    """A case's answers since it was first wrong on its present software."""

    last_wrong: Moment
    faults: tuple[Fault, ...] = ()
    runs: int = 0
    wrong: int = 0
    passes_since: int = 0
    is_intermittent: bool = False
    """It has come back after a pass. A first pass may be a fix that nothing recorded."""
    first_error: float = 0
    last_error: float = 0

    def __str__(self) -> str:
        return f"intermittent: wrong in {self.wrong} of its last {self.runs} runs on unchanged software"


def flips_after(
    before: Flips | None,
    case: CaseSummary,
    moment: Moment,
    environment: Mapping[str, str],
    environments: Mapping[str, Mapping[str, str]],
) -> Flips | None:
    if case.measured not in (Status.PASS, Status.FAIL):
        return before
    if before and not is_unchanged(before.last_wrong, environments, moment.function, environment):
        before = None
    if case.faults:
        error = max(case.errors.values(), default=0)
        before = before or Flips(moment)
        is_back = before.is_intermittent or before.passes_since > 0
        return Flips(
            moment, case.faults, before.runs + 1, before.wrong + 1, 0, is_back, before.first_error or error, error
        )
    if before is None or before.passes_since + 1 == _PASSES_TO_CLEAR:
        return None
    return before._replace(runs=before.runs + 1, passes_since=before.passes_since + 1)


def is_unchanged(
    then: Moment, environments: Mapping[str, Mapping[str, str]], function: str | None, environment: Mapping[str, str]
) -> bool:
    """What only one run recorded is no change, since which binaries are loaded depends on the cases that run."""
    earlier = environments[then.environment]
    shared = (earlier.keys() & environment.keys()) - NOT_SOFTWARE
    return then.function == function and all(earlier[name] == environment[name] for name in shared)
