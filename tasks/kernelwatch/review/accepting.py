"""What a person may promote, accept or give up."""

from collections.abc import Sequence

from kernelwatch.archive import baseline_log
from kernelwatch.archive.old_formats.runs import UnmarkedExperiments
from kernelwatch.archive.past import deed_of, existing_store, past_of_now
from kernelwatch.archive.reports import read_report, revision_of
from kernelwatch.history import RunSummary, Verdict, baselines, logs
from kernelwatch.history.deeds import DEEDS, Deed
from kernelwatch.history.ledger import Brief, Ledger
from kernelwatch.judging.model import Report
from kernelwatch.judging.summary import summarize
from kernelwatch.plan import Kind
from kernelwatch.review.status import open_regressions
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError


def accept_run(
    settings: Settings, run: str | None, cases: Sequence[str] | None, by: str, why: str
) -> list[baselines.Baseline]:
    store = settings.open_store()
    ledger = past_of_now(store, settings).ledger
    latest = ledger.counting.latest
    revision = latest.report if latest and run is None else revision_of(store, run)
    return accept_report(store, settings, ledger, read_report(store, revision), revision, cases, by, why)


def accept_report(
    store: Store,
    settings: Settings,
    ledger: Ledger,
    report: Report,
    revision: str,
    cases: Sequence[str] | None,
    by: str,
    why: str,
) -> list[baselines.Baseline]:
    """With no cases named, the run is promoted. What is accepted of an experiment holds only for its function."""
    if report.kind is not Kind.REGULAR:
        raise UsageError(f"run {report.run} is a bump; merge it, and use the night that follows")
    summary = summarize(report, revision)
    if summary.foreign:
        raise UsageError(f"run {report.run} is another installation's; use a run of the store's owner")
    UnmarkedExperiments(settings).mark(summary)
    if cases is None:
        _require_promotable(report, summary, ledger, settings)
    return baseline_log.accept(store, summary, cases, by, why)


def _require_promotable(report: Report, summary: RunSummary, ledger: Ledger, settings: Settings) -> None:
    if summary.experiment and ledger.has_official:
        raise UsageError(
            f"run {summary.run} is an experiment; name its build in the settings, and promote a run of that"
        )
    if any(check.stand_ins for check in report.checks) and summary.verdict is Verdict.GREEN:
        for case, red in open_regressions(ledger, Brief.of(summary), settings, settings.default_profile):
            raise UsageError(
                f"run {summary.run} is green on stand-ins, while the real build is red in {case} on {red.key.target}"
            )


def start_afresh(settings: Settings, by: str, why: str) -> None:
    """Gives up the runs and baselines that are lost. All that remains goes on counting."""
    store = existing_store(settings)
    past = past_of_now(store, settings)
    if not (past.loss or past.accepted.torn):
        raise UsageError(f"{settings.store} has lost nothing")
    if past.loss:
        logs.append(store, DEEDS, Deed(owner=deed_of(store).owner, afresh=past.ledger.last_lost, by=by, why=why))
    for folder in past.accepted.torn:
        baseline_log.revert(store, folder.rpartition("/")[2], by, why)
