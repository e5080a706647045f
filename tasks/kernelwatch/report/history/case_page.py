"""One case over time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelwatch.history import CaseSummary, RunSummary
from kernelwatch.history.ledger import key_of
from kernelwatch.history.series import SeriesKey
from kernelwatch.history.timeline import Sighting, Timeline
from kernelwatch.ops.cases import MODEL
from kernelwatch.report.history.pages import hides_experiments
from kernelwatch.report.templating import render
from kernelwatch.report.trend import Night, Trend, lay_out, nights_of, time_trend
from kernelwatch.results import Status


class SeriesView(NamedTuple):
    nights: list[Night]
    """Oldest first."""
    trends: list[Trend]
    is_open: bool
    """It is an open regression."""
    missed: RunSummary | None


def render_case(
    case_id: str, seen: Sequence[Sighting], timeline: Timeline, is_open: Callable[[SeriesKey], bool]
) -> str:
    """`is_open` is slow, so it is asked only about a series whose last answer was red."""
    series: defaultdict[tuple[SeriesKey, str], list[Sighting]] = defaultdict(list)
    data: dict[SeriesKey, str] = {}
    for check, case in seen:
        key = key_of(check, case, check.experiment)
        data[key] = case.data or data.get(key, "")  # A case that died has no hash of its data.
        series[key, data[key]].append(Sighting(check, case))

    def view(key: SeriesKey, nights: list[Sighting]) -> SeriesView:
        answers = [case.status for _, case in nights if case.status not in (Status.ERROR, Status.NOT_RUN)]
        stands = bool(answers) and answers[-1].is_regression and is_open(key)
        return SeriesView(
            nights_of(nights),
            _trends([case for _, case in nights], f"/{MODEL}/" in case_id),
            stands,
            _missed(nights[-1], timeline),
        )

    def rank(view: SeriesView) -> tuple[bool, bool, float]:
        last = view.nights[-1].check
        return last.experiment, not view.is_open, -last.place.timestamp()

    views = sorted((view(key, nights) for (key, _), nights in series.items()), key=rank)
    return render("history/case.html", case_id=case_id, series=views, hides_experiments=hides_experiments(timeline))


def _missed(last: Sighting, timeline: Timeline) -> RunSummary | None:
    """The latest complete run that is like the one of this sighting, if that came later."""
    runs = [run.summary for run in timeline.runs if not run.summary.misdated]
    own = next(run for run in runs if run.run == last.check.run)
    alike = (run for run in runs if run.complete and (run.profile, run.experiment) == (own.profile, own.experiment))
    return next((run for run in alike if run.place > own.place), None)


def _trends(cases: Sequence[CaseSummary], is_of_a_model: bool) -> list[Trend]:
    def mib(size: float | None) -> float | None:
        return size and size / 2**20

    laid_out = [
        time_trend(cases),
        lay_out("Peak memory, MiB", [mib(case.peak_bytes) for case in cases], [mib(c.level_bytes) for c in cases]),
        lay_out("Relative error", [case.error for case in cases], [case.level_error for case in cases]),
        lay_out("Loss", [case.loss for case in cases], [None] * len(cases)),
        lay_out("The whole pass, ms", [case.host_ms for case in cases], [None] * len(cases)) if is_of_a_model else None,
    ]
    return list(filter(None, laid_out))
