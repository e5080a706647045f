"""What format 1 left out of a run's summary, and only its report or today's settings can tell."""

from collections.abc import Iterable, Iterator

from kernelwatch.history import CheckSummary, RunSummary
from kernelwatch.ops.kernel import package_of
from kernelwatch.ops.registry import all_kernels, all_ops
from kernelwatch.settings import Settings


def needs_its_report(summary: RunSummary) -> bool:
    """For its errors and functions."""
    return summary.format_version == 1


def within_reach(summaries: Iterable[RunSummary], settings: Settings) -> Iterator[RunSummary]:
    """Of summaries that come newest first, format 1 counts only as far back as its own release looked."""
    left = settings.slowdown.history_nights
    for summary in summaries:
        yield summary
        left -= summary.format_version == 1
        if not left:
            return


class UnmarkedExperiments:
    """Format 1 did not mark them. As with an imported result, a run is one if it ran another function."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._functions: dict[object, dict[str, tuple[str | None, bool]]] = {}

    def mark(self, summary: RunSummary) -> None:
        """Summaries must come newest first."""
        if summary.format_version > 1:
            return
        summary.experiment = any([self._ran_another_function(check) for check in summary.checks])  # noqa: C419
        for check in summary.checks:
            check.experiment = summary.experiment

    def _ran_another_function(self, check: CheckSummary) -> bool:
        packages = frozenset(name.removesuffix(" code") for name in check.environment if name.endswith(" code"))
        # A run whose report has expired is taken to be like the next one that loaded the same packages.
        by_slot = self._functions.setdefault((check.kernel, check.device, packages), {})
        for case_id, case in check.cases.items():
            slot = case_id.partition("/")[0]
            if case.function:
                by_slot[slot] = (case.function, case.stand_in)
            elif slot in by_slot:
                check.cases[case_id] = case._replace(function=by_slot[slot][0], stand_in=by_slot[slot][1])
        ran = {
            (id.partition("/")[0], case.function)
            for id, case in check.cases.items()
            if case.function and not case.stand_in
        }
        if by_slot or check.kernel not in all_kernels():
            return any(slot in all_ops() and self._settings.named_function(slot) != function for slot, function in ran)
        return not packages <= self._expected_packages(check.kernel)

    def _expected_packages(self, name: str) -> set[str]:
        kernel = all_kernels()[name]
        functions = [each for slot in kernel.ops for each in (self._settings.named_function(slot.name), slot.stand_in)]
        related = (kernel, *(all_kernels()[peer] for peer in kernel.peers))
        return {package_of(each) for each in functions if each} | {
            package for each in related for package in each.packages
        }
