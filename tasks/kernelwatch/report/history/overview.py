"""The history's first page: what is red, since when, and how each night went."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from kernelwatch.history.series import Series
from kernelwatch.history.standing import Standing
from kernelwatch.history.timeline import RunHead, Timeline
from kernelwatch.plan.model import started_at
from kernelwatch.report.history.pages import hides_experiments, page_of
from kernelwatch.report.templating import render
from kernelwatch.results import Status
from kernelwatch.settings.known import KnownFailure

SOON = timedelta(days=30)
_IN_THE_GRID, _LISTED_OPEN = 45, 14


class Regression(NamedTuple):
    """The red cases of one op that began on one night."""

    status: Status
    target: str
    device: str
    first_bad: str
    since: datetime
    cases: list[str]
    intermittent: str


class NextNight(NamedTuple):
    at: datetime | None
    obstacles: list[str]


def render_overview(
    timeline: Timeline,
    standing: Standing,
    known: Iterable[KnownFailure],
    now: datetime,
    warnings: Sequence[str],
    next_night: NextNight | None = None,
) -> str:
    hides = hides_experiments(timeline)
    counted = [run for run in timeline.runs if not (hides and run.summary.experiment)]
    dated = [run for run in counted if not run.summary.misdated]
    grid = [run for run in _up_to(timeline.runs, dated[:_IN_THE_GRID]) if not run.summary.misdated]
    recent = _up_to(timeline.runs, counted[:_LISTED_OPEN])
    expiring = [each for each in known if each.expires and abs(each.expires - now.date()) <= SOON]
    return render(
        "history/overview.html",
        hides_experiments=hides,
        now=now,
        next_night=next_night,
        warnings=warnings,
        latest=next(iter(dated), None),
        standing=standing,
        complete=next((run for run in dated if standing.run and run.summary.run == standing.run.run), None),
        regressions=_regressions(standing.regressions, now),
        expiring=sorted(expiring, key=attrgetter("expires")),
        grid=grid,
        rows=sorted({(check.kernel, check.target) for run in grid for check in run.summary.checks}),
        recent=recent,
        months=[
            (month, list(runs))
            for month, runs in groupby(timeline.runs[len(recent) :], lambda run: f"{run.summary.created:%B %Y}")
        ],
        page_of=page_of,
    )


def _up_to(runs: Sequence[RunHead], wanted: Sequence[RunHead]) -> Sequence[RunHead]:
    """With the experiments that came between them."""
    return runs[: [run.key for run in runs].index(wanted[-1].key) + 1] if wanted else []


def _regressions(red: Iterable[tuple[str, Series]], now: datetime) -> list[Regression]:
    alike: defaultdict[tuple[datetime, str, Status, str, str, str, str], list[str]] = defaultdict(list)
    for case_id, series in red:
        if (trail := series.trail).answer and trail.first_bad:
            key, kind = series.key, f"{case_id.partition('/')[0]} {trail.flips.faults if trail.flips else ''}"
            rate = str(trail.flips) if trail.flips and trail.flips.is_intermittent else ""
            since = trail.first_bad.at or started_at(trail.first_bad.run) or now
            alike[since, trail.first_bad.run, trail.answer, key.target, key.device, kind, rate].append(case_id)
    return [
        Regression(status, target, device, run, since, ids, rate)
        for (since, run, status, target, device, _, rate), ids in sorted(alike.items(), reverse=True)
    ]
