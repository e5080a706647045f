"""Which calls a capture keeps: every kind first, then every layer, then more steps, each drawn evenly from the run."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kernelwatch.calls.model import digest_of


class Candidate(NamedTuple):
    kind: str
    layer: str
    step: int
    """How many calls its layer had made before."""
    size: int
    luck: str
    """Fixed but arbitrary, so that a late call is as likely to stay as an early one. Lower is better."""

    @classmethod
    def of(cls, kind: str, layer: str, step: int, size: int) -> "Candidate":
        return cls(kind, layer, step, size, digest_of([kind, layer, step]))


def make_room(kept: Iterable[Candidate], new: Candidate, most_bytes: int, most_calls: int) -> list[Candidate] | None:
    """The calls that must go for a new one, or None if they are all worth more than it is."""
    staying, going = [new, *kept], []
    while len(staying) > most_calls or sum(each.size for each in staying) > most_bytes:
        if (least_needed := _least_needed(staying)) is new:
            return None
        staying.remove(least_needed)
        going.append(least_needed)
    return going


def _least_needed(calls: list[Candidate]) -> Candidate:
    kinds, layers = Counter(call.kind for call in calls), Counter(call.layer for call in calls)
    both = Counter((call.kind, call.layer) for call in calls)

    def crowding(call: Candidate) -> tuple[int, bool, int, int, str]:
        return both[call.kind, call.layer], kinds[call.kind] > 1, layers[call.layer], kinds[call.kind], call.luck

    return max(calls, key=crowding)
