"""Draws calls until the time is up, and shrinks each failure that no earlier one explains."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random

from kernelwatch.catalog.contract import Contract, Traits
from kernelwatch.running.hunting.bugs import Bug
from kernelwatch.running.hunting.failures import Failure
from kernelwatch.running.hunting.novelty import Novelty
from kernelwatch.running.hunting.shrinking import fewer_traits, is_exact, smaller_traits, without
from kernelwatch.running.hunting.strategy import calls, find

_CALLS_A_ROUND = 500  # Hypothesis slows down as its record of what it has tried grows.
_CLEARLY = 3
"""Shrinking stops short of an error that is less than this many times its limit, unless it began so."""
_GRACE_SECONDS = 15
"""For shrinking a failure that came at the last moment."""


class _OutOfTime(BaseException):
    """No `Exception`, which Hypothesis would take for a failure."""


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
        self._random, self._calls = Random(f"{seed} {contract.base.callee}"), calls(contract, on_gpu)
        self._novelty = Novelty(contract)
        self._taken: dict[frozenset[object], bool] = {}
        self._seen: dict[frozenset[object], Failure | None] = {}
        self._bugs: list[Bug] = []
        self._usual: Traits = {name: count.usual for name, count in contract.counts.items()}
        self._rest: Traits = self._usual
        """The counts of a call whose traits name none. If it can be, the function is right at these."""
        self._limit = deadline + _GRACE_SECONDS

    def findings(self) -> Iterator[Traits]:
        with suppress(_OutOfTime):
            if self._failure({}):
                self._rest = self._usual if self._failure(self.contract.least) else self.contract.least
                yield from self._follow(self._usual)
            while time.monotonic() < self._deadline:
                self._limit = self._deadline
                if (drawn := find(self._calls, self._is_new_failure, self._random, _CALLS_A_ROUND, False)) is not None:
                    yield from self._follow(self._steered(drawn))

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

    def _steered(self, traits: Traits) -> Traits:
        """A call that would only meet a known bug loses one of the traits that the bug needs."""
        for bug in self._bugs:
            if bug.needs and self._has(bug, traits):
                traits = bug.avoided_in(traits)
        return traits

    def _is_new_failure(self, drawn: Traits) -> bool:
        if (key := frozenset(drawn.items())) not in self._taken:  # Hypothesis asks twice, and must hear the same.
            self._taken[key] = self._novelty.takes(drawn)
        return (
            self._taken[key] and bool(self._failure(traits := self._steered(drawn))) and not self._is_explained(traits)
        )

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

        def fails(candidate: Traits) -> bool:
            failure = self._failure(candidate)
            is_clear = failure is not None and failure.excess >= min(first.excess, _CLEARLY)
            return is_clear and first.is_like(failure) and not self._is_explained(candidate)

        bug = Bug(contract, _last(traits, fewer_traits(contract, traits, fails)))
        alike = (each for each in self._bugs if each.covers(bug) and self._fails_like(each, bug.example))
        if earlier := next(alike, None):
            bug.finding = earlier.finding
        else:
            start = {**(contract.fields_of(bug.example) if self._rest is self._usual else self._rest), **bug.example}
            start = {key: value for key, value in start.items() if key in contract.counts or key in bug.example}
            smallest = _last(start, smaller_traits(contract, start, fails, self._random))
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
