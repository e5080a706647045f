"""The history's pages that a script brings to life: the search, two runs side by side, and the bumps."""

import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files

from kernelwatch.history import RunSummary
from kernelwatch.history.series import OFFICIAL, STAND_IN, Series
from kernelwatch.history.timeline import Timeline, tag_of
from kernelwatch.report.history.other_runs import OtherRun
from kernelwatch.report.templating import render


def page_of(case_id: str) -> str:
    return f"case-{tag_of(case_id)}.html"


def script() -> str:
    return (files("kernelwatch.report") / "templates/history/history.js").read_text(encoding="utf-8")


def hides_experiments(timeline: Timeline) -> bool:
    """Not where they are all that there is."""
    return any(run.summary.checks and not run.summary.experiment for run in timeline.runs)


def render_cases(series: Mapping[str, Sequence[Series]], has_official: bool) -> str:
    latest = {
        (case_id, each.key.target, each.key.lineage not in (OFFICIAL, STAND_IN)): each
        for case_id in sorted(series)
        for each in sorted(series[case_id], key=lambda each: each.trail.seen.timestamp() if each.trail.seen else 0)
    }
    return render(
        "history/cases.html",
        latest=latest,
        hides_experiments=has_official,
        page_of=page_of,
        STAND_IN=STAND_IN,
    )


def render_comparison(timeline: Timeline) -> str:
    return render("history/compare.html", runs=timeline.runs, hides_experiments=hides_experiments(timeline))


def render_other_runs(runs: Sequence[OtherRun]) -> str:
    return render("history/bumps.html", runs=runs, hides_experiments=not all(run.experiment for run in runs))


def render_no_report() -> str:
    return render("notice.html", text="The store holds no report of this run. It is not published yet, or has expired.")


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
