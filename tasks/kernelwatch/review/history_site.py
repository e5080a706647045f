"""The history's pages, by their file names. Airflow serves them, and `history --html` writes them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import islice
from typing import Protocol

from kernelwatch.archive.index import read_timeline
from kernelwatch.archive.other_runs import read_other_runs
from kernelwatch.archive.past import past_of_now
from kernelwatch.archive.reading import in_threads
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.archive.summaries import SummaryReader
from kernelwatch.history import RunSummary
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.series import Series, SeriesKey
from kernelwatch.history.standing import Standing
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.history.timeline import SHARDS, Sighting, Timeline, tag_of
from kernelwatch.judging.past import Past
from kernelwatch.plan import matches
from kernelwatch.report.history import case_page, overview, pages
from kernelwatch.report.templating import render
from kernelwatch.review.known import own_known_failures
from kernelwatch.review.known_page import render_known
from kernelwatch.review.settling import LONGEST_REASON, Settling
from kernelwatch.review.status import standing_of
from kernelwatch.settings import Settings
from kernelwatch.settings.known import USUAL_TERM, entries_of
from kernelwatch.store import Store
from kernelwatch.store.base import valid_key
from kernelwatch.support.collector import collector_paused

_CASE_PAGE = re.compile(r"case-([0-9a-f]{16})\.html")
_FIXED = ("index.html", "cases.html", "compare.html", "bumps.html", "known.html", "history.js")


class InAirflow(Protocol):
    """What only the Airflow that serves the pages knows."""

    def may_change(self) -> bool: ...

    def next_night(self) -> overview.NextNight: ...


class HistorySite:
    """It shows the store as it was when first read, so make one for each request."""

    def __init__(
        self, store: Store, settings: Settings, cases: Sequence[str] = ("*",), in_airflow: InAirflow | None = None
    ) -> None:
        self._store, self._settings, self._patterns, self._airflow = store, settings, cases, in_airflow

    @collector_paused()
    def page(self, name: str) -> str | None:
        if tag := _CASE_PAGE.fullmatch(name):
            shard = self._timeline.shard(tag[1][0])
            return self._case(next((each for each in shard if tag_of(each) == tag[1]), ""), shard)
        match name:
            case "index.html":
                return self._overview()
            case "cases.html":
                return pages.render_cases(self._series(), self._standing, self._ledger.has_official, self._only)
            case "compare.html":
                return pages.render_comparison(self._timeline, self._only)
            case "bumps.html":
                return pages.render_other_runs(read_other_runs(self._store))
            case "known.html":
                night, may_change = self._standing.run or self._ledger.counting.latest, self._may_change
                return render_known(self._store, self._settings, night, may_change)
            case "history.js":
                return pages.script()
        return None

    @collector_paused()
    def case(self, case_id: str) -> str:
        return self._case(case_id, self._timeline.shard(tag_of(case_id)[0]))

    def values(self, run: str) -> str | None:
        """What the comparison page loads for one run."""
        keys = islice((key for key in summary_keys(self._store) if SummaryKey.parse(key).run == run), 1)
        return next((pages.render_values(summary) for summary in self._summaries(list(keys))), None)

    def files(self) -> Iterator[tuple[str, bytes]]:
        for name in _FIXED:
            yield name, (self.page(name) or "").encode()
        for digit in SHARDS:
            shard = self._timeline.shard(digit)
            for case_id in {*shard, *(each for each in self._series() if tag_of(each)[0] == digit)}:
                if self._has(case_id):
                    yield pages.page_of(case_id), self._case(case_id, shard).encode()
        for summary in self._summaries([run.key for run in self._timeline.runs]):
            for check in summary.checks:
                check.cases = {name: case for name, case in check.cases.items() if self._has(name)}
            yield f"runs/{valid_key(summary.run)}/values.js", pages.render_values(summary).encode()
        others = [each.run for each in read_other_runs(self._store)]
        for run in (*(SummaryKey.parse(each.key).run for each in self._timeline.runs), *others):
            yield (
                f"runs/{valid_key(run)}/report.html",
                self.report_file(run, "report.html") or self.no_report(run).encode(),
            )

    def report_file(self, run: str, name: str) -> bytes | None:
        revision = RunFolder(self._store, run).latest_report()
        content = self._store.get(f"{revision}/{name}") if revision else None
        return pages.with_links(content, self._may_change) if content and name == "report.html" else content

    def settling(self, run: str) -> str:
        return render(
            "history/settle.html",
            settling=Settling(self._store, self._settings, run),
            may_change=self._may_change,
            longest_reason=LONGEST_REASON,
            usual_expiry=(datetime.now(UTC) + USUAL_TERM).date(),
        )

    def no_report(self, run: str) -> str:
        return pages.render_no_report(RunFolder(self._store, run).why_gone())

    def _overview(self) -> str:
        in_threads(partial(getattr, self), ["_timeline", "_past"])  # Each waits for the store much of the time.
        known = entries_of(own_known_failures(self._store, self._settings))
        warnings = [*self._standing.notices, *self._past.warnings, *filter(None, [self._only])]
        next_night = self._airflow.next_night() if self._airflow else None
        return overview.render_overview(self._timeline, self._standing, known, datetime.now(UTC), warnings, next_night)

    @property
    def _may_change(self) -> bool:
        return bool(self._airflow and self._airflow.may_change())

    def _case(self, case_id: str, shard: Mapping[str, Sequence[Sighting]]) -> str:
        def is_open(key: SeriesKey) -> bool:
            return any((name, series.key) == (case_id, key) for name, series in self._standing.regressions)

        return case_page.render_case(case_id, shard.get(case_id, []), self._timeline, is_open)

    def _summaries(self, keys: Sequence[str]) -> Iterator[RunSummary]:
        return (summary for _, summary in SummaryReader(self._store, self._settings).read_all(keys))

    @cached_property
    def _timeline(self) -> Timeline:
        return read_timeline(self._store, self._settings)

    @cached_property
    def _past(self) -> Past:
        return past_of_now(self._store, self._settings, for_judging=False)

    @property
    def _ledger(self) -> Ledger:
        return self._past.ledger

    @cached_property
    def _standing(self) -> Standing:
        """Where only experiments have run, it has their regressions."""
        standing = standing_of(self._store, self._past, self._settings)
        if self._ledger.has_official:
            return standing
        latest = {(name, each.key.target): each for name, listed in self._ledger.series.items() for each in listed}
        red = [(name, s) for (name, _), s in latest.items() if s.trail.answer and s.trail.answer.is_regression]
        return standing._replace(regressions=red)

    @cached_property
    def _red_ids(self) -> set[str]:
        return {name for name, _ in self._standing.regressions}

    def _has(self, case_id: str) -> bool:
        """No filter hides an open regression."""
        return matches(case_id, self._patterns) or case_id in self._red_ids

    @property
    def _only(self) -> str:
        shown = f"This site has only the open regressions and the cases that match {', '.join(self._patterns)}."
        return "" if "*" in self._patterns else shown

    def _series(self) -> dict[str, list[Series]]:
        return {name: listed for name, listed in self._ledger.series.items() if self._has(name)}
