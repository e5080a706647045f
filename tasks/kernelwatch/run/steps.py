"""The last steps of a run: aggregate and publish."""

from collections.abc import Sequence
from datetime import UTC, datetime

from kernelwatch import history
from kernelwatch.archive.index import update_index
from kernelwatch.archive.other_runs import add_other_run
from kernelwatch.archive.past import load_past
from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.judging.model import CheckVerdict, Report
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.judging.verdict import judge_check, judge_run
from kernelwatch.plan import Kind, Plan, PlannedCheck
from kernelwatch.support.order import CLOCK_SLACK


def judge_stored(folder: RunFolder, plan: Plan, planned: PlannedCheck, past: Past) -> CheckVerdict:
    attempts = [attempt.read() for attempt in folder.attempts(planned.kernel, planned.target)]
    return judge_check(plan, planned, attempts, past)


def aggregate(folder: RunFolder, plan: Plan, past: Past | None = None, warnings: Sequence[str] = ()) -> str:
    """Store the run's verdict, and return the folder of that revision."""
    past = past or load_past(plan, folder.store)
    report = judge_run(plan, [judge_stored(folder, plan, planned, past) for planned in plan.checks], past)
    report.warnings += warnings
    report.store = folder.store.locate() if report.kind is Kind.REGULAR else None
    if report.store and (later := _later_date(report, past)):
        report.misdated = True
        for _, case in report.cases():
            case.recovered = False
        report.warnings.append(
            f"This run is dated {report.created:%Y-%m-%d %H:%M} UTC, but the store already has one of "
            f"{later:%Y-%m-%d %H:%M}. It is old or a clock is wrong, so only what is red in it counts."
        )
    return folder.add_report(report.to_bytes())


def _later_date(report: Report, past: Past) -> datetime | None:
    """That of a run which came before it in the store, and is not itself dated in the future."""
    runs = past.runs(bool(report.overrides))
    dates = filter(None, (runs.last_date(check.kernel, check.target) for check in report.checks))
    return max((d for d in dates if report.created + CLOCK_SLACK < d <= datetime.now(UTC) + CLOCK_SLACK), default=None)


def write_forms(folder: RunFolder, revision: str, past: Past | None = None) -> Report:
    """Write the report's other forms beside it."""
    from kernelwatch.report import render_all  # Matplotlib is slow to import, and DAG files import this.

    store, report = folder.store, read_report(folder.store, revision)
    past = past or (Past() if report.problem else load_past(folder.plan(), store))
    for name, text in render_all(report, past).items():
        store.put(f"{revision}/{name}", text.encode())
    return report


def publish(folder: RunFolder, revision: str, past: Past | None = None) -> Report:
    """Write the report's forms, and list the run. A bump stays out of the nightly's history."""
    store, report = folder.store, write_forms(folder, revision, past)
    if report.kind is not Kind.REGULAR:
        add_other_run(store, report, revision)
    elif not report.is_mistaken:
        history.add_to_history(store, summarize(report, revision))
        if not report.problem:  # Its plan may be what could not be read.
            update_index(store, folder.plan().settings)
    return report
