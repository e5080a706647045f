"""One case over time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernelwatch.history import CaseSummary, CheckSummary
from kernelwatch.history.ledger import key_of
from kernelwatch.history.timeline import Sighting, Timeline
from kernelwatch.judging.model import Differences, differences, with_function
from kernelwatch.report.history.pages import hides_experiments
from kernelwatch.report.history.trend import Trend, across, lay_out
from kernelwatch.report.templating import render
from kernelwatch.report.view import VARIES_NIGHTLY

_ROOM_FOR_A_LABEL = 28


class Night(NamedTuple):
    check: CheckSummary
    case: CaseSummary
    x: float
    when: str
    changed: Differences
    """The software, since the night before."""
    new_card: Differences
    label: str
    """Of its mark, if there is room."""


class SeriesView(NamedTuple):
    nights: list[Night]
    """Oldest first."""
    trends: list[Trend]


def render_case(case_id: str | None, seen: Sequence[Sighting], timeline: Timeline) -> str:
    series: defaultdict[object, list[Sighting]] = defaultdict(list)
    data: dict[object, str] = {}
    for check, case in seen:
        key = key_of(check, case, check.experiment)
        data[key] = case.data or data.get(key, "")  # A case that died has no hash of its data.
        series[key, data[key]].append(Sighting(check, case))
    ordered = sorted(series.values(), key=lambda each: (each[-1].check.experiment, -each[-1].check.created.timestamp()))
    views = [SeriesView(_nights(each), _trends([case for _, case in each])) for each in ordered]
    return render("history/case.html", case_id=case_id, series=views, hides_experiments=hides_experiments(timeline))


def _nights(seen: Sequence[Sighting]) -> list[Night]:
    nights, before = list[Night](), dict[str, str]()
    for index, (check, case) in enumerate(seen):
        now = with_function(check.environment, case.function)
        changed = differences(before, now) if before and before != now else {}
        software = {name: pair for name, pair in changed.items() if name not in VARIES_NIGHTLY}
        card = {name: pair for name, pair in changed.items() if name in ("card", "node")}
        nights.append(
            Night(check, case, across(index, len(seen)), f"{check.created:%Y-%m-%d %H:%M}", software, card, "")
        )
        before = now
    next_label = 100.0 + _ROOM_FOR_A_LABEL
    for index, night in reversed(list(enumerate(nights))):
        if night.changed and night.x <= next_label - _ROOM_FOR_A_LABEL:
            nights[index], next_label = night._replace(label=next(iter(night.changed)).split()[0]), night.x
    return nights


def _trends(cases: Sequence[CaseSummary]) -> list[Trend]:
    def mib(size: float | None) -> float | None:
        return size and size / 2**20

    laid_out = [
        lay_out("Time, ms", [case.median_ms for case in cases], [case.level_ms for case in cases]),
        lay_out("Peak memory, MiB", [mib(case.peak_bytes) for case in cases], [mib(c.level_bytes) for c in cases]),
        lay_out("Relative error", [case.error for case in cases], [case.level_error for case in cases]),
        lay_out("Loss", [case.loss for case in cases], [None] * len(cases)),
    ]
    return list(filter(None, laid_out))
