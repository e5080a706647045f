"""How far one timing may stray by chance. Everything here is in logarithms."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelwatch.stats.ratios import t_quantile

_FLOOR = 0.002
_WILD = 6
_MEDIAN_MOVE = 0.954  # Of the difference between two standard normal values.
_WORTH_OF_A_MOVE = 2 / 3  # Neighbouring differences share a night.
_POOL_WEIGHT, _MOST_BORROWED, _LEAST_FREEDOM = 3, 12, 2


def spread(moves: Sequence[float]) -> float:
    """A standard deviation, from the sizes of night-to-night moves. One wild night must not blind us."""
    if not moves:
        return _FLOOR
    most = _WILD * max(statistics.median(moves), _FLOOR)
    return max(math.sqrt(sum(min(move, most) ** 2 for move in moves) / (2 * len(moves))), _FLOOR)


class Noise(NamedTuple):
    sigma: float
    freedom: int

    def reach(self, tail: float) -> float:
        return t_quantile(self.freedom, tail) * self.sigma


class Pool:
    """The noise that like cases share: a dozen of them over five nights say more than five values do."""

    def __init__(self, series: Iterable[Sequence[float]]) -> None:
        moves = [move for each in series for move in each]
        self._count = len(moves)
        self._sigma = statistics.median(moves) / _MEDIAN_MOVE if moves else 0

    def noise(self, moves: Sequence[float]) -> Noise | None:
        """A quiet pool makes a case's own noise surer, but never smaller. None if nothing has moved yet."""
        if not self._count:
            return None
        own, weight = spread(moves), _WORTH_OF_A_MOVE * len(moves)
        blended = math.sqrt((weight * own**2 + _POOL_WEIGHT * self._sigma**2) / (weight + _POOL_WEIGHT))
        borrowed = min((self._count - len(moves)) / 2, _MOST_BORROWED)
        return Noise(max(own, blended), round(weight + borrowed + _LEAST_FREEDOM))
