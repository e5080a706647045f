"""Draws calls until the time is up, and shrinks each failure that no earlier one explains."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random
from typing import NamedTuple

from hypothesis import strategies

from kernelwatch.catalog.contract import SEED, Contract, Traits
from kernelwatch.running.hunting.bugs import Bug, family
from kernelwatch.running.hunting.novelty import Novelty
from kernelwatch.running.hunting.strategy import calls, find

_CALLS_A_ROUND = 500  # Hypothesis slows down as its record of what it has tried grows.
_SHRINKING_TRIES = 64
_CLEARLY = 3
"""Shrinking stops short of an error that is less than this many times its limit, unless it began so."""
_GRACE_SECONDS = 15
"""For shrinking a failure that came at the last moment."""


class Failure(NamedTuple):
    symptom: str
    excess: float
    """How many times its limit the error is."""


class _OutOfTime(BaseException):
    """No `Exception`, which Hypothesis would take for a failure."""


class Search:
    def __init__(
        self, contract: Contract, call: Callable[[Traits], Failure | None], seed: int, deadline: float, on_gpu: bool
    ) -> None:
        self.contract, self._call, self._deadline = contract, call, deadline
        self._random, self._calls = Random(f"{seed} {contract.base.callee}"), calls(contract, on_gpu)
        self._seen: dict[frozenset[object], Failure | None] = {}
        self._bugs: list[Bug] = []
        self._least = contract.least
        self._novelty = Novelty(contract)
        self._is_taken: dict[frozenset[object], bool] = {}
        self._rest: Traits = {}
        """The counts that a call has where its traits name none: ones at which the function is right."""
        self._limit = deadline + _GRACE_SECONDS

    def findings(self) -> Iterator[Traits]:
        with suppress(_OutOfTime):
            if self._try({}) and not self._try(self._least):
                self._rest = self._least
                usual = {name: count.usual for name, count in self.contract.counts.items()}
                yield from self._follow(usual)
            elif self._try({}):
                yield from self._follow({})
            while time.monotonic() < self._deadline:
                self._limit = self._deadline
                if (drawn := find(self._calls, self._is_new_failure, self._random, _CALLS_A_ROUND, False)) is not None:
                    yield from self._follow(self._steered(drawn))

    def _in_full(self, traits: Traits) -> Traits:
        """Without the counts that change nothing."""
        full: Traits = {**self._rest, **traits}
        for name in (name for name in self.contract.counts if name in full):
            if self.contract.spec_of(without := _without(full, name)) == self.contract.spec_of(full):
                full = without
        return full

    def _try(self, traits: Traits) -> str | None:
        return failure.symptom if (failure := self._failure(traits)) else None

    def _failure(self, traits: Traits) -> Failure | None:
        full = self._in_full(traits)
        if (key := frozenset(full.items())) not in self._seen:
            if time.monotonic() > self._limit:
                raise _OutOfTime
            self._seen[key] = self._call(full)
        return self._seen[key]

    def _steered(self, traits: Traits) -> Traits:
        for bug in self._bugs:
            traits = bug.avoided_in(traits)
        return traits

    def _is_new_failure(self, drawn: Traits) -> bool:
        if (key := frozenset(drawn.items())) not in self._is_taken:  # Hypothesis asks twice, and must hear the same.
            self._is_taken[key] = self._novelty.takes(drawn)
        if not self._is_taken[key]:
            return False
        symptom = self._try(traits := self._steered(drawn))
        return symptom is not None and not self._is_explained(traits, symptom)

    def _is_explained(self, traits: Traits, symptom: str) -> bool:
        """By an earlier bug whose traits are enough to cause it, or without whose hard values it does not happen."""
        for bug in (bug for bug in self._bugs if bug.symptom == symptom):
            part, milder = bug.part_of(traits), bug.without_hard_values(traits)
            if part is not None and self._try({**part, **_only(traits, SEED)} if part else {}) == symptom:
                return True
            if milder != traits and self._try(milder) is None:
                return True
        return False

    def _follow(self, traits: Traits) -> Iterator[Traits]:
        self._limit = self._deadline + _GRACE_SECONDS
        first, smallest = self._failure(traits), traits
        assert first
        symptom, least_excess = first.symptom, min(first.excess, _CLEARLY)

        def fails(candidate: Traits) -> bool:
            failure = self._failure(candidate)
            return failure is not None and failure.symptom == symptom and failure.excess >= least_excess

        with suppress(_OutOfTime):
            for smallest in _needed(self.contract, traits, fails):  # noqa: B007
                pass
        bug = Bug.shown_by(self.contract, symptom, smallest)
        is_new = not any(earlier.covers(bug) for earlier in self._bugs)
        if is_new:
            with suppress(_OutOfTime):
                for smallest in self._shrunk(smallest, lambda x: fails(x) and not self._is_explained(x, symptom)):  # noqa: B007, B020
                    pass
            yield self._in_full(smallest)
        self._bugs.append(bug)

    def _shrunk(self, traits: Traits, fails: Callable[[Traits], bool]) -> Iterator[Traits]:
        """Ever smaller calls that fail alike."""
        contract = self.contract
        if fails(least := {**traits, **self._least}):
            yield (traits := least)
        usual = {name: count.usual for name, count in contract.counts.items()}
        for key, start in {**usual, **self._rest, **_without(traits, SEED)}.items():
            kin = [
                each
                for each in dict.fromkeys(contract.choices[key])
                if family(contract, key, each) == family(contract, key, start)
            ]
            smaller = [each for each in kin if int(each) < int(start)] if key in usual else kin[: kin.index(start)]
            while smaller:
                changes = strategies.sampled_from([{**traits, key: value} for value in smaller])
                if (found := find(changes, fails, self._random, _SHRINKING_TRIES, True)) is None:
                    break
                yield (traits := found)
                smaller = smaller[: smaller.index(found[key])]


def _needed(contract: Contract, traits: Traits, fails: Callable[[Traits], bool]) -> Iterator[Traits]:
    """Ever fewer traits that fail alike. Each alone is tried first, since a failing call may cost a process."""
    for key in sorted(traits, key=contract.counts.__contains__):
        if fails(alone := _only(traits, key)):
            yield (traits := alone)
            break
    while True:
        before = len(traits)
        for key in sorted(traits, key=lambda key: key not in contract.counts):  # Smaller calls are quicker.
            if fails(fewer := _without(traits, key)):
                yield (traits := fewer)
        if len(traits) == before:
            return


def _only(traits: Traits, key: str) -> Traits:
    return {key: traits[key]} if key in traits else {}


def _without(traits: Traits, key: str) -> Traits:
    return {name: value for name, value in traits.items() if name != key}
