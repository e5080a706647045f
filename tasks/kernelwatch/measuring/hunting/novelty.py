"""Passes over the calls that are much like earlier ones. Drawing one costs far less than making it."""

from collections import deque
from itertools import combinations

from kernelwatch.ops.contract import Contract, Traits

_VECTOR, _TILE = 16, 64
_REMEMBERED, _TAKEN = 20, 5


class Novelty:
    """Counts the triples of conditions that no call has met yet, such as an option, a head count and a remainder."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._met: set[int] = set()
        self._scores: deque[int] = deque(maxlen=_REMEMBERED)

    def takes(self, traits: Traits) -> bool:
        """True for about a quarter of the calls, which are then taken to have been made."""
        spec = self._contract.spec_of(traits)  # Some traits undo others, and so bring nothing new.
        conditions: list[object] = [any(key.endswith((".order", ".sliced")) for key in traits)]
        for name, value in (vars(spec) | spec.traits()).items():
            if type(value) is int:
                conditions += [(name, value % _VECTOR), (name, "tiles", value // _TILE)]
            else:
                conditions.append((name, repr(value)))
        fresh = set(map(hash, combinations(conditions, 3))) - self._met
        is_taken = sum(score > len(fresh) for score in self._scores) < _TAKEN
        self._scores.append(len(fresh))
        if is_taken:
            self._met |= fresh
        return is_taken
