"""Removes old runs' bulk. What it leaves is all that a verdict, a status or the history rests on."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from kernelwatch.archive.index import BLOCK_SIZES, SHOWN_DAYS
from kernelwatch.archive.old_formats.runs import needs_its_report
from kernelwatch.archive.other_runs import RUN_NAME, add_other_run, read_other_runs
from kernelwatch.archive.past import past_of_now
from kernelwatch.archive.reading import in_threads, read_if_sound
from kernelwatch.archive.run_folder import Pruned, RunFolder
from kernelwatch.history import RunSummary
from kernelwatch.history.checkpoints import LEDGER_NAME
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.judging.model import Report
from kernelwatch.plan import Kind
from kernelwatch.plan.model import started_at
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.store.base import Stored
from kernelwatch.support.errors import KernelwatchError
from kernelwatch.support.order import newest_first, place_of

_MAY_STILL_RUN = timedelta(days=1)
_NEVER = datetime.min.replace(tzinfo=UTC)
_LEDGERS_KEPT = 2


class Freed(NamedTuple):
    runs: int
    objects: int
    size: int
    as_evidence: list[str]
    """The old runs that stay whole."""


def prune(
    store: Store,
    settings: Settings,
    age: timedelta,
    by: str,
    dry_run: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> Freed:
    past, cutoff = past_of_now(store, settings), datetime.now(UTC) - age
    if past.loss:
        raise KernelwatchError(f"nothing is pruned, since {past.loss}")
    summaries = {SummaryKey.parse(key).run: key for key in summary_keys(store)}
    evidence = _evidence(store, past.ledger, summaries)
    old = [run for run in store.matching("runs", RUN_NAME) if _is_before(cutoff, run, summaries.get(run))]
    runs = objects = size = 0

    def remove(bulk: list[Stored]) -> None:
        nonlocal objects, size
        in_threads(store.delete, [] if dry_run else [each.key for each in bulk])
        objects, size = objects + len(bulk), size + sum(each.size for each in bulk)

    for folder in (RunFolder(store, run) for run in old if run not in evidence):
        if bulk := _bulk_of(folder, summaries.get(folder.run)):
            if not dry_run:
                _mark(folder, by, is_regular=folder.run in summaries)
            remove(bulk)
            runs += 1
            tick()
    remove(list(_savers_of_work(store, cutoff)))
    return Freed(runs, objects, size, [run for run in old if run in evidence])


def _is_before(cutoff: datetime, run: str, summary: str | None) -> bool:
    """A backfill has an old date, but a recent place."""
    started = started_at(run)
    return started is not None and max(started, SummaryKey.parse(summary).place if summary else started) < cutoff


def _evidence(store: Store, ledger: Ledger, summaries: dict[str, str]) -> set[str]:
    """The last good, first bad and latest run of each red case, those that `status` names, and the last hunt."""
    by_place = {newest_first(SummaryKey.parse(key).place): run for run, key in summaries.items()}
    runs = set[str | None]()
    for trail in (series.trail for listed in ledger.series.values() for series in listed):
        if trail.answered and trail.answer and trail.answer.is_regression:
            runs |= {moment.run for moment in trail.moments}
            runs.add(by_place.get(newest_first(trail.answered)))
    for each in (ledger.official, ledger.experiments):
        runs |= {brief.run for brief in (each.latest, *each.complete.values(), *each.unanswered.values()) if brief}
    runs.add(next((each.run for each in read_other_runs(store) if each.bump is None), None))
    return set(filter(None, runs))


def _bulk_of(folder: RunFolder, summary: str | None) -> list[Stored]:
    objects = folder.store.objects(folder.key)
    bulk = [each for each in objects if each.key != folder.mark_of_pruning]
    if not bulk or (len(bulk) == len(objects) and _may_be_running(objects)):
        return []
    stored = read_if_sound(folder.store, summary, RunSummary) if summary else None
    if summary and (stored is None or needs_its_report(stored)):
        return [each for each in bulk if each.key != f"{SummaryKey.parse(summary).report}/report.json"]
    return bulk


def _may_be_running(objects: list[Stored]) -> bool:
    """An old run can be cleared. It is at rest once its page is newer than its plan and every attempt."""

    def newest(*endings: str) -> datetime:
        return max((each.modified for each in objects if each.key.endswith(endings)), default=_NEVER)

    is_published = _NEVER < newest("/report.html") >= newest("/plan.json", "/claimed", "/report.json")
    return not is_published and datetime.now(UTC) - newest("") < _MAY_STILL_RUN


def _mark(folder: RunFolder, by: str, is_regular: bool) -> None:
    """A bump or a hunt stays in their list, which may have had only its report to go by."""
    revision = None if is_regular else folder.latest_report()
    report = read_if_sound(folder.store, f"{revision}/report.json", Report) if revision else None
    if revision and report and report.kind is not Kind.REGULAR:
        add_other_run(folder.store, report, revision)
    folder.store.write(folder.mark_of_pruning, Pruned(at=datetime.now(UTC), by=by))


def _savers_of_work(store: Store, cutoff: datetime) -> Iterator[Stored]:
    """Old ledgers, blocks of the index and compile caches. Whoever misses one works it out again."""

    def is_older(name: str, than: datetime = cutoff) -> bool:
        return name[:16].isdecimal() and name[16:17] == "_" and place_of(name) < than

    ledgers = [each for each in store.objects("ledger") if LEDGER_NAME.fullmatch(each.key.split("/")[1])]
    yield from (each for each in sorted(ledgers)[_LEDGERS_KEPT:] if is_older(each.key.split("/")[1]))
    large, small = BLOCK_SIZES
    for size, than in ((small, cutoff), (large, cutoff - timedelta(days=SHOWN_DAYS))):
        yield from (each for each in store.objects(f"index/{size}") if is_older(each.key.split("/")[2], than))
    for _, of_a_check in groupby(sorted(store.objects("compiled")), lambda each: each.key.split("/")[:3]):
        newest_caches = sorted(of_a_check, key=lambda each: each.key.rpartition("/")[2])
        yield from (each for each in newest_caches[1:] if is_older(each.key.rpartition("/")[2]))
