"""Why a case is slower: its two launch profiles side by side, and the launch that is to blame."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from kernelwatch.judging.model import CaseVerdict
from kernelwatch.report.view import Table, slowdown_of
from kernelwatch.results import Fault, GpuLaunch
from kernelwatch.results.launches import by_short_name

_LEAST_SHARE = 1 / 3
"""Of the measured slowdown, that a launch must account for to be named."""
_MOST_ROWS = 12
_HEADER = ["Launch", "Calls", "Time, µs", "Grid", "Block", "Registers", "Spilled bytes", "Shared bytes"]


class Pair(NamedTuple):
    name: str
    before: GpuLaunch | None
    after: GpuLaunch | None

    @property
    def growth(self) -> float:
        return _microseconds([self.after]) - _microseconds([self.before])

    @property
    def spills(self) -> str:
        old, new = (each.spilled_bytes if each else 0 for each in (self.before, self.after))
        if old is None or new is None or new <= old:
            return ""
        return f"spills {new} bytes a thread, up from {old}" if old else f"began to spill {new} bytes a thread"


class WhySlower(NamedTuple):
    finding: str
    blamed: Sequence[str] = ()
    against: str = ""
    launches: Table | None = None
    """The one that grew most comes first. A cell that changed holds both values."""


def why_slower(case: CaseVerdict) -> WhySlower | None:
    if not (Fault.SLOWER in case.faults and case.result and (case.result.launches or case.profile_before)):
        return None
    if not case.result.launches:
        return WhySlower("This run has no launch profile, so no launch can be named.")
    after = {each.name: each for each in by_short_name(case.result.launches)}
    if case.profile_before is None:
        table = _table([Pair(name, launch, launch) for name, launch in after.items()])
        return WhySlower("No earlier launch profile is stored, so no launch can be named.", launches=table)
    before = {each.name: each for each in case.profile_before.launches}
    pairs = sorted(_pairs(before, after), key=lambda pair: -pair.growth)
    return WhySlower(*_finding(pairs, slowdown_of(case)), case.profile_before.of, _table(pairs))


def _pairs(before: Mapping[str, GpuLaunch], after: Mapping[str, GpuLaunch]) -> list[Pair]:
    """A new launch is set against the gone one that is nearest in time, so that a new name alone is not blamed."""
    pairs = {name: Pair(name, before.get(name), after.get(name)) for name in (*after, *before)}
    new, gone = [name for name in after if name not in before], [name for name in before if name not in after]
    swaps = [(a, b, Pair(f"{a} (was {b})", before[b], after[a])) for a, b in product(new, gone)]
    for name, old, swap in sorted(swaps, key=lambda each: abs(each[2].growth)):
        if pairs[name].before is None and old in pairs:
            del pairs[old]
            pairs[name] = swap
    return list(pairs.values())


def _microseconds(launches: Sequence[GpuLaunch | None]) -> float:
    return sum(each.microseconds for each in launches if each)


def _finding(pairs: Sequence[Pair], slowdown: float) -> tuple[str, list[str]]:
    before, after = _microseconds([pair.before for pair in pairs]), _microseconds([pair.after for pair in pairs])
    least = _LEAST_SHARE * slowdown * before
    totals = f"{before:,.1f} µs before and {after:,.1f} now"
    if after - before < least:
        sentences = [f"No launch explains it: together they took {totals}. Look at the host's work between them."]
        blamed = []
    else:
        blamed = [pair for pair in pairs if pair.growth >= _LEAST_SHARE * (after - before)]
        sentences = [_change(pair) for pair in blamed] or [f"No one launch stands out: together {totals}."]
    sentences += [f"{pair.name} {pair.spills}." for pair in pairs if pair.spills and pair not in blamed]
    return " ".join(sentences), [pair.name for pair in blamed]


def _change(pair: Pair) -> str:
    name, before, after = pair
    assert after
    if before is None:
        change = f"is new, and takes {after.microseconds:,.1f} µs"
    else:
        change = f"grew from {before.microseconds:,.1f} to {after.microseconds:,.1f} µs"
        change += f", in {after.count} calls and not {before.count}" * (after.count != before.count)
    return f"{name} {change}{f', and {pair.spills}' if pair.spills else ''}."


def _table(pairs: Sequence[Pair]) -> Table:
    return Table(_HEADER, [_row(pair) for pair in pairs[:_MOST_ROWS]])


def _row(pair: Pair) -> list[str]:
    def cell(read: Callable[[GpuLaunch], object]) -> str:
        values = [read(each) if each else "none" for each in (pair.before, pair.after)]
        return " → ".join(dict.fromkeys("unknown" if value in (None, "") else str(value) for value in values))

    return [
        pair.name,
        cell(lambda each: each.count),
        cell(lambda each: f"{each.microseconds:,.1f}"),
        cell(lambda each: "x".join(map(str, each.grid))),
        cell(lambda each: "x".join(map(str, each.block))),
        cell(lambda each: each.registers),
        cell(lambda each: each.spilled_bytes),
        cell(lambda each: each.shared_bytes),
    ]
