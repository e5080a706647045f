"""Draws calls until the time is up, and shrinks each failure that no earlier one explains."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random

from kernelwatch.measuring.hunting.bugs import Bug
from kernelwatch.measuring.hunting.failures import Failure
from kernelwatch.measuring.hunting.novelty import Novelty
from kernelwatch.measuring.hunting.shrinking import fewer_traits, harder_values, is_exact, smaller_traits, without
from kernelwatch.measuring.hunting.strategy import calls
from kernelwatch.ops import Mode
from kernelwatch.ops.contract import CALL, Contract, Traits

_CLEARLY = 10
"""Times its limit. Shrinking keeps half of that, or half of what the error began with."""
_CALLS_A_COMPILATION = 40
_GRACE_SECONDS = 15
"""For shrinking a failure that came at the last moment."""


class _OutOfTime(Exception):
    pass


class Search:
    def __init__(
        self,
        contract: Contract,
        call: Callable[[Traits], Failure | None],
        seed: int,
        deadline: float,
        on_gpu: bool,
        may_stand_for: Callable[[Traits, Traits], bool] = lambda finding, other: True,
    ) -> None:
        """`may_stand_for` can refuse to let a finding speak for another failing call."""
        self.contract, self._call, self._deadline, self._may_stand_for = contract, call, deadline, may_stand_for
        self._calls = calls(contract, on_gpu, Random(f"{seed} {contract.base.callee}"))
        self._novelty = Novelty(contract)
        self._compiled_for = contract.op.compiled_for if on_gpu else ()
        self._held: Traits = {}
        self._calls_taken = 0
        self._seen: dict[frozenset[object], Failure | None] = {}
        self._bugs: list[Bug] = []
        self._usual: Traits = {name: count.usual for name, count in contract.counts.items()}
        self._rest: Traits = self._usual
        """The counts of a call whose traits name none. If it can be, the function is right at these."""
        self._limit = deadline + _GRACE_SECONDS

    def findings(self) -> Iterator[Traits]:
        self._seen[frozenset()] = self._call({})  # However late it is.
        if self._failure({}):
            with suppress(_OutOfTime):
                self._rest = self._usual if self._failure(self.contract.least) else self.contract.least
            yield from self._follow(self._usual)
        with suppress(_OutOfTime):
            while time.monotonic() < self._deadline:
                self._limit = self._deadline
                if self._failure(traits := self._steered(self._next_call())):
                    self._limit = math.inf  # A failure that has been seen must not be lost to the clock.
                    if not self._is_explained(traits):
                        yield from self._follow(traits)

    def _in_full(self, traits: Traits) -> Traits:
        """As the contract reads them, and without the counts that change nothing."""
        full: Traits = traits if self._rest is self._usual else {**self._rest, **traits}
        for name in (name for name in self.contract.counts if name in full):
            if self.contract.spec_of(fewer := without(full, name)) == self.contract.spec_of(full):
                full = fewer
        return full

    def _failure(self, traits: Traits) -> Failure | None:
        full = self._in_full(traits)
        if (key := frozenset(full.items())) not in self._seen:
            if time.monotonic() > self._limit:
                raise _OutOfTime
            self._seen[key] = self._call(full)
        return self._seen[key]

    def _fails_like(self, bug: Bug, traits: Traits) -> bool:
        failure = self._failure(traits)
        if failure is None or not failure.is_like(self._failure(bug.example)):
            return False
        return bug.finding is None or self._may_stand_for(bug.finding, self._in_full(traits))

    def _has(self, bug: Bug, traits: Traits) -> bool:
        """Whether the traits that this call shares with the bug are enough to cause it."""
        part = bug.part_of(traits)
        return part is not None and (not bug.depends_on_counts or self._fails_like(bug, part))

    def _before(self, traits: Traits, failing: Traits) -> Traits | None:
        """The call that comes first, if it could fail as `failing` does. It is not judged, and only has to survive."""
        is_fatal = traits.get(CALL) == Mode.AFTER_NAN and (failure := self._failure(failing)) and failure.is_fatal
        return self.contract.call_before(traits) if is_fatal else None

    def _steered(self, traits: Traits) -> Traits:
        """A call that would only meet a known bug loses one of the traits that the bug needs."""
        for bug in self._bugs:
            if (before := self._before(traits, bug.example)) and self._has(bug, before):
                traits = without(traits, CALL)
            if bug.needs and self._has(bug, traits):
                traits = bug.avoided_in(traits)
        return traits

    def _next_call(self) -> Traits:
        """Passes over those that are too much like earlier ones."""
        while True:
            drawn = next(self._calls)
            if self._calls_taken % _CALLS_A_COMPILATION == 0:
                self._held = {name: drawn[name] for name in self._compiled_for}
            if self._novelty.takes(traits := {**drawn, **self._held}):
                self._calls_taken += 1
                return traits

    def _is_explained(self, traits: Traits) -> bool:
        for bug in (bug for bug in self._bugs if self._fails_like(bug, traits)):
            milder = bug.without_hard_values(traits)
            if self._has(bug, traits) or (milder != traits and self._failure(milder) is None):
                return True
        return False

    def _follow(self, traits: Traits) -> Iterator[Traits]:
        self._limit = self._deadline + _GRACE_SECONDS
        contract, first = self.contract, self._failure(traits)
        assert first

        def excess(candidate: Traits) -> float:
            failure = self._failure(candidate)
            return failure.excess if failure and first.is_like(failure) and not self._is_explained(candidate) else 0

        with suppress(_OutOfTime):
            if (before := self._before(traits, traits)) and excess(before):
                traits = before
        if traits.keys() & contract.arguments.keys():
            traits = _last(traits, harder_values(contract, traits, excess, _CLEARLY))
        least_excess = min((self._failure(traits) or first).excess, _CLEARLY) / 2

        def fails(candidate: Traits) -> bool:
            return excess(candidate) > least_excess

        bug = Bug(contract, _last(traits, fewer_traits(contract, traits, fails)))
        alike = (each for each in self._bugs if each.covers(bug) and self._fails_like(each, bug.example))
        if earlier := next(alike, None):
            bug.finding = earlier.finding
        else:
            start = {**(contract.fields_of(bug.example) if self._rest is self._usual else self._rest), **bug.example}
            start = {key: value for key, value in start.items() if key in contract.counts or key in bug.example}
            smallest = _last(start, smaller_traits(contract, start, fails))
            with suppress(_OutOfTime):
                exact = [
                    name for name in contract.counts if name in bug.needs and is_exact(contract, smallest, name, fails)
                ]
                bug.exact = {name for name in exact if smallest[name] == bug.example[name]}
            bug.finding = self._in_full(smallest)
            yield bug.finding
        self._bugs.append(bug)


def _last(start: Traits, steps: Iterator[Traits]) -> Traits:
    latest = [start]
    with suppress(_OutOfTime):
        for step in steps:
            latest[0] = step
    return latest[0]
