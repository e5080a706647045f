"""The steps of a run that work on the store: plan, aggregate and publish."""

from kernelwatch import history
from kernelwatch.history import baselines
from kernelwatch.judging.model import CheckVerdict, Report
from kernelwatch.judging.past import Past
from kernelwatch.judging.verdict import judge_check, judge_run, summarize
from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.plan import Kind, Plan, PlannedCheck
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, UsageError


def with_past(plan: Plan, store: Store) -> Plan:
    """Fix which nights and baselines the run is judged against. Two builds are judged by each other."""
    if plan.kind is Kind.COMPARISON:
        return plan
    keys = history.recent_keys(store, plan.settings.slowdown.history_nights)
    earlier = [key for key in keys if f"_{plan.run}_" not in key]
    return plan.model_copy(update={"history": earlier, "baselines": baselines.current_keys(store)})


def load_past(plan: Plan, store: Store) -> Past:
    promoted = [baselines.read_baseline(store, key) for key in plan.baselines]
    return Past(history.read_summaries(store, plan.history), promoted)


def judge_stored(folder: RunFolder, plan: Plan, planned: PlannedCheck, past: Past) -> CheckVerdict:
    attempts = [attempt.read() for attempt in folder.attempts(planned.kernel, planned.target)]
    return judge_check(plan, planned, attempts, past)


def aggregate(folder: RunFolder, plan: Plan, past: Past | None = None) -> str:
    """Store the run's verdict, and return the folder of that revision."""
    try:
        past = past or load_past(plan, folder.store)
    except CorruptError as error:
        past, plan = Past(), plan.model_copy(update={"problem": f"the history cannot be trusted: {error}"})
    report = judge_run(plan, [judge_stored(folder, plan, planned, past) for planned in plan.checks])
    return folder.add_report(report.to_bytes())


def read_report(store: Store, revision: str) -> Report:
    if report := store.read(f"{revision}/report.json", Report):
        return report
    raise UsageError(f"there is no report at {store.locate(revision)}")


def publish(folder: RunFolder, revision: str, past: Past | None = None) -> Report:
    """Write the report's other forms beside it. A bump stays out of the nightly's history."""
    from kernelwatch.report import render_all  # Matplotlib is slow to import, and DAG files import this.

    store, report = folder.store, read_report(folder.store, revision)
    past = past or (Past() if report.problem else load_past(folder.plan(), store))
    for name, text in render_all(report, past).items():
        store.put(f"{revision}/{name}", text.encode())
    if report.kind is Kind.REGULAR:
        history.add_to_history(store, summarize(report, revision))
    return report
