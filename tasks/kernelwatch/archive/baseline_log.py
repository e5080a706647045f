"""Adds to the log of baselines: what a person accepts of a run, or takes back."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.history.baselines import AcceptedCheck, Baseline, entry_keys, folder_of
from kernelwatch.history.logs import append_after
from kernelwatch.history.summaries import CaseSummary, RunSummary, Verdict
from kernelwatch.plan import matches
from kernelwatch.results import Status
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError


def is_acceptable(case: CaseSummary) -> bool:
    """A wrong answer is no level."""
    return bool(case.exceeded) and (case.measured is not Status.FAIL or case.status is Status.ERROR)


def accept(store: Store, summary: RunSummary, patterns: Sequence[str] | None, by: str, why: str) -> list[Baseline]:
    """Add an entry for each GPU model in a run. What the entry does not cover stays as it was.

    With patterns, it covers what those cases exceeded. With None it is a promotion, and covers all that was measured.
    """
    checks = _all_measured(summary) if patterns is None else _exceeded(summary, patterns)
    entries = []
    for device in sorted({check.device for check in checks if check.device}):
        new = [check for check in checks if check.device == device]
        current = next(iter(entry_keys(store, device, 1)), None)
        entries.append(
            Baseline(
                device=device,
                action="promote" if patterns is None else "accept",
                by=by,
                why=why,
                at=datetime.now(UTC),
                run=summary.run,
                checks=[*new, *_not_superseded(_standing_checks(store, current), new)],
                replaces=current,
            )
        )
    return [_append(store, entry, entry.replaces) for entry in entries]


def _all_measured(summary: RunSummary) -> list[AcceptedCheck]:
    if summary.verdict is not Verdict.GREEN:
        raise UsageError(
            f"run {summary.run} is red ({summary.verdict}); only a green run can be a baseline, "
            "but `kernelwatch baseline accept` takes one that is no wrong answer"
        )
    return [AcceptedCheck(**dict(check)) for check in summary.checks]


def _exceeded(summary: RunSummary, patterns: Sequence[str]) -> list[AcceptedCheck]:
    for pattern in patterns:
        _require_something_to_accept(summary, pattern)
    checks = []
    for check in summary.checks:
        if cases := {id: case for id, case in check.cases.items() if matches(id, patterns) and is_acceptable(case)}:
            checks.append(AcceptedCheck(**(dict(check) | {"cases": cases}), only_exceeded=True))
    return checks


def _require_something_to_accept(summary: RunSummary, pattern: str) -> None:
    matching = [(id, case) for check in summary.checks for id, case in check.cases.items() if matches(id, [pattern])]
    if any(is_acceptable(case) for _, case in matching):
        return
    for wrong in (id for id, case in matching if case.measured is Status.FAIL):
        raise UsageError(f"{wrong} is wrong in run {summary.run}; fix it, or list it under known_failures")
    raise UsageError(f"run {summary.run} has no {'regression in a ' * bool(matching)}case that matches {pattern!r}")


def _standing_checks(store: Store, current: str | None) -> list[AcceptedCheck]:
    if current is None:
        return []
    if (entry := read_if_sound(store, current, Baseline)) is None:
        raise UsageError(
            f"{store.locate(current)} is torn or gone; `kernelwatch baseline revert` goes back to the entry before it"
        )
    return entry.checks


def revert(store: Store, device: str, by: str, why: str, seen: str | None = None) -> Baseline:
    """Undo the last entry, which must be the key `seen`. If that is torn, go back to the last one that can be read."""
    keys = entry_keys(store, device)
    if seen and [seen] != keys[:1]:
        raise UsageError(f"someone has changed the baseline of {device} since; look, then try again")
    standing = read_if_sound(store, keys[0], Baseline) if keys else None
    if not keys or (standing and standing.run is None):
        raise UsageError(f"{device} has no baseline to revert")
    before = keys[1:] if standing is None else [key for key in keys if standing.replaces and key >= standing.replaces]
    earlier = next(filter(None, (read_if_sound(store, key, Baseline) for key in before)), None)
    known = earlier or standing
    restored = Baseline(
        device=known.device if known else device,
        action="revert",
        by=by,
        why=why,
        at=datetime.now(UTC),
        run=earlier.run if earlier else None,
        checks=earlier.checks if earlier else [],
        replaces=earlier.replaces if earlier else None,
    )
    return _append(store, restored, keys[0])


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
    if not append_after(store, folder_of(entry.device), entry, after):
        raise UsageError(f"someone else has just changed the baseline of {entry.device}; look, then try again")
    return entry
