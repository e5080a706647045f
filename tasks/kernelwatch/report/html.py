"""The report as one HTML file that needs nothing else, not even scripts."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from markupsafe import Markup

from kernelwatch.history import CheckSummary
from kernelwatch.history.ledger import key_of
from kernelwatch.history.timeline import Sighting
from kernelwatch.judging.model import CaseVerdict, CheckVerdict, Report
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.ops.registry import all_kernels
from kernelwatch.report import plots, view
from kernelwatch.report.causes import causes
from kernelwatch.report.efficiency import share_of_card, shares_over_size
from kernelwatch.report.history.pages import page_of
from kernelwatch.report.known_entry import known_entries
from kernelwatch.report.launches import why_slower
from kernelwatch.report.models import model_views
from kernelwatch.report.side_by_side import workload_views
from kernelwatch.report.templating import render
from kernelwatch.report.trend import Night, Trend, nights_of, time_trend
from kernelwatch.results import Gate, Status
from kernelwatch.support.redaction import redact

# These bound the page's size and the time to draw it. `report.json` always has everything.
_MOST_OPENED, _MOST_MAPS, _MOST_TRENDS, _MOST_RACES = 150, 30, 8, 60


class Plot(NamedTuple):
    title: str
    drawing: Markup
    explanation: str = ""


class Timings(NamedTuple):
    trend: Trend
    nights: list[Night]


def render_html(report: Report, past: Past) -> str:
    tonight = {(check.kernel, check.target): check for check in summarize(report, "").checks}

    def history_of(check: CheckVerdict, case: CaseVerdict) -> Timings | None:
        return _timings(past, tonight[check.kernel, check.target], case)

    found = causes(report)
    slower = [cause for cause in found[:_MOST_OPENED] if cause.status is Status.SLOWER][:_MOST_TRENDS]
    timed = [(check, case) for check, case in report.cases() if case.speed and not case.status.is_red]
    moved_most = sorted(timed, key=lambda pair: -abs(view.slowdown_of(pair[1])))[:_MOST_TRENDS]
    races = sorted((case.race for _, case in report.cases() if case.race), key=lambda race: -abs(race.speed.value - 1))
    return render(
        "report.html",
        report=report,
        view=view,
        page_of=page_of,
        known_entries=known_entries,
        causes=found,
        why_slower=why_slower,
        has_past=any(
            past.runs(bool(report.overrides)).last_status(check.kernel, check.target) is not None
            for check in report.checks
        ),
        most_opened=_MOST_OPENED,
        most_maps=_MOST_MAPS,
        problem_plots={cause.title: history_of(cause.check, cause.case) for cause in slower if cause.case},
        trends=[
            (view.title_of(report, check, case.id), each)
            for check, case in moved_most
            if (each := history_of(check, case))
        ],
        timed_count=len(timed),
        charts=[(check, drawn) for check in report.checks if (drawn := list(_charts(check)))],
        workloads=[(each, plots.loss_against_time(each.figures)) for each in workload_views(report)],
        models=list(model_views(report)),
        draw=plots.chart,
        shown_figures=_shown_figures,
        race_plot=plots.base_against_head(races[:_MOST_RACES]) if races else None,
        kernels=list(dict.fromkeys(check.kernel for check in report.checks)),
        targets=list(dict.fromkeys(check.target for check in report.checks)),
        grid={(check.kernel, check.target): check for check in report.checks},
        tightest=_tightest,
        share_of_card=share_of_card,
    )


def _timings(past: Past, tonight: CheckSummary, case: CaseVerdict) -> Timings | None:
    if case.speed is None or (now := tonight.cases.get(case.id)) is None:
        return None
    wanted = key_of(tonight, now, tonight.experiment)
    seen = [
        Sighting(check, each)
        for check in (*past.nights, tonight)
        if (each := check.cases.get(case.id)) and each.median_ms and key_of(check, each, check.experiment) == wanted
    ]
    limit_ms = case.speed.limit_ms and case.speed.limit_ms * case.speed.card_factor
    trend = time_trend([each.case for each in seen], limit_ms)
    return Timings(trend, nights_of(seen)) if trend and len(seen) > 1 else None


def _charts(check: CheckVerdict) -> Iterator[Plot]:
    """A report may be drawn where its kernel is not installed, and is due even if a chart breaks."""
    kernel = all_kernels().get(check.kernel)
    results = [case.result for case in check.cases if case.result]
    try:
        for chart in chain(shares_over_size(check), kernel.charts(results) if kernel and kernel.charts else ()):
            yield Plot(chart.title, plots.chart(chart), chart.explanation)
    except Exception as error:
        yield Plot("a chart could not be drawn", Markup(), redact(f"{type(error).__name__}: {error}"))


def _shown_figures(check: CheckVerdict, case: CaseVerdict) -> dict[str, object]:
    kernel, figures = all_kernels().get(check.kernel), case.result.figures if case.result else {}
    return {label: figures[name] for name, label in kernel.shown_figures.items() if name in figures} if kernel else {}


def _tightest(case: CaseVerdict) -> Gate | None:
    """The gate that is nearest to its limit."""
    gates = [gate for gate in case.result.gates if gate.limit] if case.result else []
    return max(gates, key=lambda gate: gate.value / gate.limit, default=None)
