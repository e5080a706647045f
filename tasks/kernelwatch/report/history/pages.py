"""The history's pages that a script brings to life: the search, two runs side by side, and the bumps."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from kernelwatch.history import RunSummary
from kernelwatch.history.ledger import Brief
from kernelwatch.history.series import OFFICIAL, STAND_IN, Series
from kernelwatch.history.standing import Standing
from kernelwatch.history.timeline import Timeline, tag_of
from kernelwatch.report.history.other_runs import OtherRun
from kernelwatch.report.templating import render
from kernelwatch.report.view import LABELS
from kernelwatch.results import Status


class CaseRow(NamedTuple):
    case_id: str
    series: Series
    status: Status
    tags: list[str]


def page_of(case_id: str) -> str:
    return f"case-{tag_of(case_id)}.html"


def script() -> str:
    return (files("kernelwatch.report") / "templates/history/history.js").read_text(encoding="utf-8")


def hides_experiments(timeline: Timeline) -> bool:
    """Not where they are all that there is."""
    return any(run.summary.checks and not run.summary.experiment for run in timeline.runs)


def render_cases(series: Mapping[str, Sequence[Series]], standing: Standing, has_official: bool, only: str) -> str:
    red = {id(each) for _, each in standing.regressions}
    rows = [row for case_id in sorted(series) for row in _case_rows(case_id, series[case_id], red, standing.run)]
    return render("history/cases.html", rows=rows, only=only, hides_experiments=has_official, page_of=page_of)


def _case_rows(case_id: str, listed: Sequence[Series], red: Container[int], complete: Brief | None) -> list[CaseRow]:
    """The open regressions, and then each target's latest result."""

    def row(series: Series) -> CaseRow:
        trail, is_experiment = series.trail, series.key.lineage not in (OFFICIAL, STAND_IN)
        status, tags = trail.status or Status.NOT_RUN, ["stand-in"] * (series.key.lineage == STAND_IN)
        if id(series) in red and trail.answer:
            status, tags = trail.answer, [*tags, "open"]
        elif complete and trail.seen and trail.seen < complete.place and not is_experiment:
            status, tags = Status.NOT_RUN, [*tags, f"was: {LABELS[status]}"]
        return CaseRow(case_id, series, status, tags + ["experiment"] * is_experiment)

    latest = {
        (each.key.target, each.key.lineage in (OFFICIAL, STAND_IN)): each
        for each in sorted(listed, key=lambda each: each.trail.seen.timestamp() if each.trail.seen else 0)
    }
    shown = [each for each in listed if id(each) in red] + [each for each in latest.values() if id(each) not in red]
    return list(map(row, shown))


def render_comparison(timeline: Timeline, only: str) -> str:
    runs = sorted(timeline.runs, key=lambda run: run.summary.misdated)
    return render("history/compare.html", runs=runs, only=only, hides_experiments=hides_experiments(timeline))


def render_other_runs(runs: Sequence[OtherRun]) -> str:
    return render("history/bumps.html", runs=runs, hides_experiments=not all(run.experiment for run in runs))


def with_links(report: bytes, can_settle: bool) -> bytes:
    """A stored page lies anywhere, so it gets its links to the others where it is shown among them."""
    return report.replace(b"<body>", b"<body>" + render("history/links.html", can_settle=can_settle).encode(), 1)


def render_no_report(why: str | None) -> str:
    text = why or "The store holds no report of this run. It is not published yet, or has expired."
    return render("notice.html", text=text, link="../../index.html", link_text="The history")


def render_values(summary: RunSummary) -> str:
    """A script and not JSON, which a page that is opened from a disk could not fetch."""

    def number(value: float | None) -> float | str | None:
        return value if value is None or math.isfinite(value) else str(value)

    checks = [
        {
            **check.model_dump(mode="json", include={"kernel", "target", "status", "environment"}),
            "cases": {
                case_id: {
                    "page": page_of(case_id),
                    "status": case.status,
                    "definition": f"{case.definition} {case.data or ''}",
                    "function": case.function,
                    "hash": case.output_hash,
                    "ms": case.median_ms,
                    "mib": case.peak_bytes and case.peak_bytes / 2**20,
                    "error": number(case.error),
                }
                for case_id, case in check.cases.items()
            },
        }
        for check in summary.checks
    ]
    return f"receiveRun({json.dumps({'run': summary.run, 'headline': summary.headline, 'checks': checks})});\n"
