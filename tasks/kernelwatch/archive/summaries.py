"""Reads the history's summaries, and rebuilds those that are torn or gone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from kernelwatch.archive.old_formats.runs import UnmarkedExperiments, needs_its_report, within_reach
from kernelwatch.archive.reading import in_threads, read_if_sound
from kernelwatch.history import RunSummary
from kernelwatch.history.summaries import SummaryKey
from kernelwatch.judging.model import Report
from kernelwatch.judging.summary import summarize
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.collector import collector_paused

_AT_ONCE = 8


@collector_paused()
def read_sound_summaries(store: Store, keys: Sequence[str]) -> list[RunSummary]:
    """For pages, which can do without one."""
    return list(filter(None, in_threads(lambda key: read_if_sound(store, key, RunSummary), keys)))


def rebuilt(store: Store, key: str) -> RunSummary | None:
    """From the run's report, if that is still there."""
    folder = SummaryKey.parse(key).report
    report = read_if_sound(store, f"{folder}/report.json", Report)
    return summarize(report, folder) if report else None


class SummaryReader:
    """A summary that is torn or gone is rebuilt from its report, or else counted as lost."""

    def __init__(self, store: Store, settings: Settings, afresh: datetime | None = None) -> None:
        """What was lost up to `afresh` has been given up, and is not missed."""
        self._store, self._settings, self._afresh = store, settings, afresh
        self._experiments = UnmarkedExperiments(settings)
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
        """Those that count for judging, newest first as the keys are."""
        return within_reach((summary for _, summary in self.read_all(keys)), self._settings)

    def read_all(self, keys: Sequence[str]) -> Iterator[tuple[str, RunSummary]]:
        """Each that can be read, with its key."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for batch in (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE)):
                for key, summary in zip(batch, pool.map(self._one, batch), strict=True):
                    if summary:
                        self._experiments.mark(summary)
                        yield key, summary

    def _one(self, key: str) -> RunSummary | None:
        stored = read_if_sound(self._store, key, RunSummary)
        if stored and not needs_its_report(stored):
            return stored
        summary = rebuilt(self._store, key)
        if stored is None and (summary or not self._afresh or SummaryKey.parse(key).place > self._afresh):
            outcome = "rebuilt from its report" if summary else "skipped, since its report is gone too"
            self._damaged[outcome].append(self._store.locate(key))
            self.lost += [] if summary else [SummaryKey.parse(key)]
        return summary or stored
