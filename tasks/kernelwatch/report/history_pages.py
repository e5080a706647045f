"""The pages that show many runs: the list of runs, and one case over time."""

from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.history import RunSummary
from kernelwatch.history.ledger import key_of
from kernelwatch.history.series import SeriesKey
from kernelwatch.judging.model import differences
from kernelwatch.report import plots
from kernelwatch.report.templating import render


def render_runs(runs: Sequence[RunSummary]) -> str:
    """`runs` are newest first, here and below."""
    columns = list(dict.fromkeys((check.kernel, check.target) for run in runs for check in run.checks))
    timed: dict[str, dict[str, float]] = defaultdict(dict)
    ids: set[str] = set()
    for check in (check for run in runs for check in run.checks):
        ids |= check.cases.keys()
        for case_id, case in check.cases.items():
            if case.median_ms:
                timed[check.kernel].setdefault(case_id, case.median_ms)
    cells = [{(check.kernel, check.target): check for check in run.checks} for run in runs]
    return render("runs.html", rows=list(zip(runs, cells, strict=True)), columns=columns, timed=timed, ids=sorted(ids))


def render_case(runs: Sequence[RunSummary], case_id: str) -> str:
    seen = [(check, check.cases[case_id]) for run in runs for check in run.checks if case_id in check.cases]
    series: dict[SeriesKey, list[plots.Night]] = defaultdict(list)
    for check, case in reversed(seen):
        if case.median_ms:
            series[key_of(check, case, check.experiment)].append(plots.Night(check, case.median_ms, case.status))
    rows = []
    for index, (check, case) in enumerate(seen):
        before = next((other for other, _ in seen[index + 1 :] if other.target == check.target), check)
        rows.append((check, case, differences(before.environment, check.environment)))
    drawings = [(key, plots.latency(nights)) for key, nights in reversed(series.items())]
    return render("case.html", case_id=case_id, rows=rows, drawings=drawings)
