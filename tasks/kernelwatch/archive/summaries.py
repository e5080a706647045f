"""Reads the history's summaries, whatever state they are in and whichever release wrote them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.history import CheckSummary, RunSummary
from kernelwatch.history.summaries import SummaryKey
from kernelwatch.judging.model import Report
from kernelwatch.judging.summary import summarize
from kernelwatch.ops.kernel import package_of
from kernelwatch.ops.registry import all_kernels, all_slots
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.collector import collector_paused

_AT_ONCE = 8


@collector_paused()
def read_sound_summaries(store: Store, keys: Sequence[str]) -> list[RunSummary]:
    """For pages, which can do without one."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(filter(None, pool.map(lambda key: read_if_sound(store, key, RunSummary), keys)))


def rebuilt(store: Store, key: str) -> RunSummary | None:
    """From the run's report, if that is still there."""
    folder = SummaryKey.parse(key).report
    report = read_if_sound(store, f"{folder}/report.json", Report)
    return summarize(report, folder).model_copy(update={"format_version": report.format_version}) if report else None


class SummaryReader:
    """For judging: a torn summary is rebuilt, and one in format 1 is filled in from its report."""

    def __init__(self, store: Store, settings: Settings, afresh: datetime | None = None) -> None:
        """What was lost up to `afresh` has been given up, and is not missed."""
        self._store, self._settings, self._afresh = store, settings, afresh
        self._functions: dict[object, dict[str, tuple[str | None, bool]]] = {}
        self._damaged: defaultdict[str, list[str]] = defaultdict(list)
        self.lost: list[SummaryKey] = []

    @property
    def warnings(self) -> list[str]:
        return [
            f"The summary {min(keys)} is torn or gone, and was {outcome}."
            + f" So were {len(keys) - 1} more." * (len(keys) > 1)
            for outcome, keys in sorted(self._damaged.items())
        ]

    def read(self, keys: Sequence[str]) -> Iterator[RunSummary]:
        """Newest first, as the keys are. Format 1 is read back only as far as its own release looked."""
        format_1_left = self._settings.slowdown.history_nights
        for _, summary in self.read_all(keys):
            yield summary
            format_1_left -= summary.format_version == 1
            if not format_1_left:
                return

    def read_all(self, keys: Sequence[str]) -> Iterator[tuple[str, RunSummary]]:
        """Each that can be read, with its key."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for batch in (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE)):
                for key, summary in zip(batch, pool.map(self._one, batch), strict=True):
                    if summary and summary.format_version == 1:
                        self.tell_experiments(summary)
                    if summary:
                        yield key, summary

    def _one(self, key: str) -> RunSummary | None:
        stored = read_if_sound(self._store, key, RunSummary)
        if stored and stored.format_version > 1:
            return stored
        summary = rebuilt(self._store, key)
        if stored is None and (summary or not self._afresh or SummaryKey.parse(key).place > self._afresh):
            outcome = "rebuilt from its report" if summary else "skipped, since its report is gone too"
            self._damaged[outcome].append(self._store.locate(key))
            self.lost += [] if summary else [SummaryKey.parse(key)]
        return summary or stored

    def tell_experiments(self, summary: RunSummary) -> None:
        """Format 1 did not mark them. As with an imported result, it is one if it ran another function."""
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
            return any(
                slot in all_slots() and self._settings.named_function(slot) != function for slot, function in ran
            )
        return not packages <= self._expected_packages(check.kernel)

    def _expected_packages(self, name: str) -> set[str]:
        kernel = all_kernels()[name]
        functions = [each for slot in kernel.ops for each in (self._settings.named_function(slot.name), slot.stand_in)]
        related = (kernel, *(all_kernels()[peer] for peer in kernel.peers))
        return {package_of(each) for each in functions if each} | {
            package for each in related for package in each.packages
        }
