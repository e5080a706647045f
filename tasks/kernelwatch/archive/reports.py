"""Finds and reads a run's stored report."""

from functools import partial
from itertools import chain

from kernelwatch import history
from kernelwatch.archive.reading import read, read_if_sound
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.judging.model import Report
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError


def read_report(store: Store, revision: str) -> Report:
    if report := read(store, f"{revision}/report.json", Report):
        return report
    RunFolder(store, revision.split("/")[1]).require_whole()
    raise UsageError(f"there is no report at {store.locate(revision)}")


def _is_news(store: Store, key: str) -> bool:
    """Neither a colleague's run nor an old green is what the owner asks for in the morning."""
    summary = read_if_sound(store, key, history.RunSummary)
    return not (summary and (summary.foreign or (summary.misdated and summary.verdict is history.Verdict.GREEN)))


def revision_of(store: Store, run: str | None) -> str:
    """The newest report of a run, or of the latest run."""
    if run is None:
        for key in chain(filter(partial(_is_news, store), summary_keys(store)), summary_keys(store)):
            return SummaryKey.parse(key).report
        raise UsageError(f"{store.locate()} holds no run yet")
    if revision := RunFolder(store, run).latest_report():
        return revision
    RunFolder(store, run).require_whole()
    raise UsageError(f"{store.locate()} holds no report of run {run}")
