"""Lays what people have accepted over a series' own levels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from kernelwatch.history.baselines import AcceptedCheck, Baseline, folder_of
from kernelwatch.history.cards import Machine
from kernelwatch.history.series import OFFICIAL, STAND_IN, Level, Series
from kernelwatch.history.summaries import BITS, EVIDENCE, KNOWN_ERROR, TIME, CaseSummary

Entry = tuple[AcceptedCheck, CaseSummary]


def lineage(case: CaseSummary, experiment: bool) -> str:
    if experiment:
        return f"experiment {case.function}"
    return STAND_IN if case.stand_in else OFFICIAL


class Accepted:
    def __init__(self, baselines: Iterable[Baseline] = (), torn: Collection[str] = ()) -> None:
        """`torn` are the keys of the current entries that cannot be read."""
        self.torn = {key.rpartition("/")[0] for key in torn}
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for check in (check for baseline in baselines for check in baseline.checks):
            for case_id, case in check.cases.items():
                self._entries[case_id].append((check, case))

    def is_torn(self, device: str) -> bool:
        return bool(self.torn) and folder_of(device) in self.torn

    def covers(self, case_id: str, run: str, target: str) -> bool:
        return any((check.run, check.target) == (run, target) for check, _ in self._entries.get(case_id, ()))

    def bits(self, case_id: str, series: Series) -> Entry | None:
        entries = self._of(case_id, series)
        return next(
            ((check, case) for check, case in entries if case.output_hash and BITS in check.covered(case)), None
        )

    def has_given_up(self, case_id: str, series: Series, for_experiment: bool) -> bool:
        """Whether a person has accepted weaker evidence since the series last answered."""
        answered = series.trail.answered
        return any(
            EVIDENCE in case.exceeded
            and series.was_on(check.target, check.place)
            and check.experiment <= for_experiment
            and (answered is None or answered <= check.place)
            for check, case in self._entries.get(case_id, ())
        )

    def over(self, case_id: str, series: Series, until: datetime | None = None) -> Series:
        """The series under the entries for runs up to `until`. It is a copy if that changes anything."""
        if not (series.accepted or case_id in self._entries) or self.is_torn(series.key.device):
            return series
        levels: dict[str, Level] = {}
        timed: Entry | None = None
        for check, case in self._of(case_id, series):
            metrics = case.metrics() if until is None or check.place <= until else {}
            for metric in metrics.keys() & check.covered(case) - levels.keys() - {KNOWN_ERROR}:
                standing = series.accepted.get(metric)
                levels[metric] = (
                    standing if standing and standing.origin == check.run else Level([metrics[metric]], check.run)
                )
                timed = (check, case) if metric == TIME else timed
        if levels == series.accepted:
            return series
        pace = series.pace
        if levels.get(TIME) is not series.accepted.get(TIME):
            software, method = (Machine.of(timed[0]).software, timed[1].method) if timed else ("", pace.method)
            pace = replace(
                pace,
                software=software,
                method=method,
                usual_ms=[],
                early_ms=[],
                recent_ms=[],
                cleared=[],
                limit_ms=None,
                is_slow=False,
            )
        return replace(series, accepted=levels, pace=pace)

    def _of(self, case_id: str, series: Series) -> Iterator[Entry]:
        key = series.key
        for check, case in self._entries.get(case_id, ()):
            is_alike = (check.kernel, check.device, case.definition) == (key.kernel, key.device, key.definition)
            if is_alike and series.was_on(check.target, check.place) and _is_of(check, case, series):
                yield check, case


def _is_of(check: AcceptedCheck, case: CaseSummary, series: Series) -> bool:
    package = series.first_package
    if check.by_package:
        return package is not None and (not package or f"{package} code" in check.environment)
    same_data = case.data == series.data or (case.data is None and package is not None)
    is_inherited = series.counted_until is not None and check.place <= series.counted_until
    return same_data and lineage(case, check.experiment) in (series.key.lineage, is_inherited and series.inherited_from)
