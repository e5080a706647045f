"""What earlier runs and the baselines say about a case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelwatch.history import CaseSummary, CheckSummary, RunSummary
from kernelwatch.history.baselines import Baseline


class Seen(NamedTuple):
    check: CheckSummary
    case: CaseSummary


class Past:
    def __init__(self, runs: Iterable[RunSummary] = (), baselines: Iterable[Baseline] = ()) -> None:
        self._checks: dict[str, list[CheckSummary]] = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.created):
            for check in run.checks:
                self._checks[check.kernel].append(check)
        self._baselines = {baseline.device: baseline.checks for baseline in baselines}

    def checks(self, kernel: str, target: str) -> list[CheckSummary]:
        """Oldest first, as is everything here."""
        return [check for check in self._checks[kernel] if check.target == target]

    def on_device(self, kernel: str, device: str, case_id: str, definition: str) -> list[Seen]:
        """Only like with like. Versions may differ, since a bump is what we want to see."""
        return [
            Seen(check, case)
            for check in self._checks[kernel]
            if check.device == device and (case := check.cases.get(case_id)) and case.definition == definition
        ]

    def baseline(self, device: str, case_id: str, definition: str) -> Seen | None:
        for check in self._baselines.get(device, []):
            if (case := check.cases.get(case_id)) and case.definition == definition:
                return Seen(check, case)
        return None


def since_baseline(trail: Sequence[Seen], baseline: Seen | None) -> list[Seen]:
    """Promoting a run accepts everything up to it."""
    if baseline is None:
        return list(trail)
    return [baseline, *(seen for seen in trail if seen.check.created > baseline.check.created)]
