"""Adds to the log of baselines: what a person accepts of a run, or takes back."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Literal

from kernelwatch.history.baselines import AcceptedCheck, Baseline, entry_keys, folder_of
from kernelwatch.history.receipts import add_receipt
from kernelwatch.history.summaries import CaseSummary, RunSummary, Verdict
from kernelwatch.results import Status
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, UsageError

_LAST_ENTRY = 999_999


def is_acceptable(case: CaseSummary) -> bool:
    """A wrong answer is no level."""
    return bool(case.exceeded) and (case.measured is not Status.FAIL or case.status is Status.ERROR)


def read_baseline(store: Store, key: str) -> Baseline:
    if baseline := store.read(key, Baseline):
        return baseline
    raise CorruptError(f"{store.locate(key)} is gone")


def promote(store: Store, summary: RunSummary, by: str, why: str) -> list[Baseline]:
    """Make a green run the baseline of each GPU model in it. Cases that it left out keep their entries."""
    if summary.verdict is not Verdict.GREEN:
        raise UsageError(
            f"run {summary.run} is red ({summary.verdict}); only a green run can be a baseline, "
            "but `kernelwatch baseline accept` takes one that is no wrong answer"
        )
    return _add(store, [AcceptedCheck(**dict(check)) for check in summary.checks], "promote", by, why)


def accept(store: Store, summary: RunSummary, patterns: Sequence[str], by: str, why: str) -> list[Baseline]:
    """Make what some cases exceeded in a run their new levels. Their other metrics stay as they were."""
    for pattern in patterns:
        matching = [
            (id, case) for check in summary.checks for id, case in check.cases.items() if fnmatchcase(id, pattern)
        ]
        if any(is_acceptable(case) for _, case in matching):
            continue
        for wrong in (id for id, case in matching if case.measured is Status.FAIL):
            raise UsageError(f"{wrong} is wrong in run {summary.run}; fix it, or list it under known_failures")
        raise UsageError(f"run {summary.run} has no {'regression in a ' * bool(matching)}case that matches {pattern!r}")
    checks = []
    for check in summary.checks:
        named = {id: case for id, case in check.cases.items() if any(fnmatchcase(id, each) for each in patterns)}
        if cases := {id: case for id, case in named.items() if is_acceptable(case)}:
            checks.append(AcceptedCheck(**(dict(check) | {"cases": cases}), only_exceeded=True))
    return _add(store, checks, "accept", by, why)


def revert(store: Store, device: str, by: str, why: str) -> Baseline:
    """Undo the last entry. If that is torn, go back to the last one that can be read."""
    keys = entry_keys(store, device)
    standing = next(_readable(store, keys[:1]), None)
    if not keys or (standing and standing.run is None):
        raise UsageError(f"{device} has no baseline to revert")
    before = keys[1:] if standing is None else [key for key in keys if standing.replaces and key >= standing.replaces]
    changes = {"action": "revert", "by": by, "why": why, "at": datetime.now(UTC)}
    nothing: dict[str, object] = {
        "device": standing.device if standing else device,
        "run": None,
        "checks": [],
        "replaces": None,
    }
    earlier = next(_readable(store, before), None)
    restored = earlier.model_dump(exclude={"format_version"}) if earlier else nothing
    return _append(store, Baseline.model_validate(restored | changes), keys[0])


def _readable(store: Store, keys: Iterable[str]) -> Iterator[Baseline]:
    for key in keys:
        try:
            yield read_baseline(store, key)
        except CorruptError:
            continue


def _add(
    store: Store, checks: Sequence[AcceptedCheck], action: Literal["promote", "accept"], by: str, why: str
) -> list[Baseline]:
    entries = []
    for device in sorted({check.device for check in checks if check.device}):
        new = [check for check in checks if check.device == device]
        current = next(iter(entry_keys(store, device, 1)), None)
        try:
            old = read_baseline(store, current).checks if current else []
        except CorruptError as error:
            raise UsageError(f"{error}; `kernelwatch baseline revert` goes back to the entry before it") from error
        signed = Baseline(
            device=device,
            action=action,
            by=by,
            why=why,
            at=datetime.now(UTC),
            run=new[0].run,
            checks=new,
            replaces=current,
        )
        signed.checks += _not_superseded(old, new)
        entries.append(signed)
    return [_append(store, entry, entry.replaces) for entry in entries]


def _not_superseded(old: Sequence[AcceptedCheck], new: Sequence[AcceptedCheck]) -> Iterator[AcceptedCheck]:
    def whose(check: AcceptedCheck, id: str, case: CaseSummary) -> object:
        return check.target, id, case.stand_in, case.data, check.experiment and case.function

    covered = {whose(check, id, case): check.covered(case) for check in new for id, case in check.cases.items()}
    for check in old:
        kept = {
            id: case
            for id, case in check.cases.items()
            if not check.covered(case) <= covered.get(whose(check, id, case), set())
        }
        if kept:
            yield check.model_copy(update={"cases": kept})


def _append(store: Store, entry: Baseline, after: str | None) -> Baseline:
    number = int(after.rpartition("/")[2].removesuffix(".json")) - 1 if after else _LAST_ENTRY
    if not store.write(key := f"{folder_of(entry.device)}/{number:06d}.json", entry):
        raise UsageError(f"someone else has just changed the baseline of {entry.device}; look, then try again")
    add_receipt(store, key)
    return entry
