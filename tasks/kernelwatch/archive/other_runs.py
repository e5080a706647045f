"""The bumps and hunts that a store has seen. They are no part of any case's history."""

import re
from itertools import islice

from kernelwatch.archive.reading import in_threads, read_if_sound
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.judging.model import Report
from kernelwatch.plan import Kind
from kernelwatch.report.history.other_runs import OtherRun
from kernelwatch.store import Store

RECORD_NAME = re.compile(r"[\w-]+_\d{3,}\.json")
RUN_NAME = re.compile(r"[0-9A-Za-z-]{1,64}")
MOST_LISTED = 200


def add_other_run(store: Store, report: Report, revision: str) -> None:
    store.write(f"other-runs/{report.run}_{revision.rpartition('/')[2]}.json", OtherRun.of(report))


def read_other_runs(store: Store) -> list[OtherRun]:
    """Newest first. One whose record is torn or missing is read from its report."""
    records = {name.rpartition("_")[0]: name for name in store.matching("other-runs", RECORD_NAME)}
    regular = {SummaryKey.parse(key).run for key in summary_keys(store)}
    runs = sorted({*records, *store.matching("runs", RUN_NAME)} - regular, reverse=True)

    def read(run: str) -> OtherRun | None:
        if run in records and (record := read_if_sound(store, f"other-runs/{records[run]}", OtherRun)):
            return record
        revision = RunFolder(store, run).latest_report()
        report = read_if_sound(store, f"{revision}/report.json", Report) if revision else None
        return OtherRun.of(report) if report and report.kind is not Kind.REGULAR else None

    return list(filter(None, in_threads(read, islice(runs, MOST_LISTED))))
