"""The accepted outputs and timings of each GPU model, as a log that only grows."""

import re
from datetime import UTC, datetime
from typing import Literal

from kernelwatch.history.summaries import CheckSummary, RunSummary, Verdict
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, UsageError
from kernelwatch.support.records import Document

_LAST_ENTRY = 999_999


class Baseline(Document):
    device: str
    action: Literal["promote", "revert"]
    by: str
    why: str
    at: datetime
    run: str | None
    """None once the first promotion has been reverted."""
    checks: list[CheckSummary]
    replaces: str | None
    """The entry that a revert would bring back."""


def _folder(device: str) -> str:
    return f"baselines/{re.sub(r'[^a-z0-9]+', '-', device.lower()).strip('-') or 'unnamed'}"


def entry_keys(store: Store, device: str, limit: int | None = None) -> list[str]:
    """Newest first."""
    return [f"{_folder(device)}/{name}" for name in store.names(_folder(device), limit)]


def current_keys(store: Store) -> list[str]:
    return [key for name in store.names("baselines") for key in entry_keys(store, name, 1)]


def read_baseline(store: Store, key: str) -> Baseline:
    if baseline := store.read(key, Baseline):
        return baseline
    raise CorruptError(f"{store.locate(key)} is gone")


def promote(store: Store, summary: RunSummary, by: str, why: str) -> list[Baseline]:
    """Make a green run the baseline of each GPU model in it. Cases that it left out keep their entries."""
    if summary.verdict is not Verdict.GREEN:
        raise UsageError(f"run {summary.run} is red ({summary.verdict}); only a green run can be a baseline")
    promoted = []
    for device in sorted({check.device for check in summary.checks if check.device}):
        checks = [check for check in summary.checks if check.device == device]
        covered = {case for check in checks for case in check.cases}
        current = next(iter(entry_keys(store, device, 1)), None)
        for old in read_baseline(store, current).checks if current else []:
            if kept := {case: entry for case, entry in old.cases.items() if case not in covered}:
                checks.append(old.model_copy(update={"cases": kept}))
        entry = Baseline(
            device=device,
            action="promote",
            by=by,
            why=why,
            at=datetime.now(UTC),
            run=summary.run,
            checks=checks,
            replaces=current,
        )
        promoted.append(_append(store, entry, current))
    return promoted


def revert(store: Store, device: str, by: str, why: str) -> Baseline:
    current = next(iter(entry_keys(store, device, 1)), None)
    standing = read_baseline(store, current) if current else None
    if standing is None or standing.run is None:
        raise UsageError(f"{device} has no baseline to revert")
    if standing.replaces:
        earlier = read_baseline(store, standing.replaces)
    else:
        earlier = standing.model_copy(update={"run": None, "checks": []})
    changes = {"action": "revert", "by": by, "why": why, "at": datetime.now(UTC)}
    return _append(store, earlier.model_copy(update=changes), current)


def _append(store: Store, entry: Baseline, after: str | None) -> Baseline:
    number = int(after.rpartition("/")[2].removesuffix(".json")) - 1 if after else _LAST_ENTRY
    if not store.write(f"{_folder(entry.device)}/{number:06d}.json", entry):
        raise UsageError(f"someone else has just changed the baseline of {entry.device}; look, then try again")
    return entry
