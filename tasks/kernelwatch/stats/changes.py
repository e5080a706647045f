"""Finds the steps in a series of timings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

_SHORTEST_LEVEL = 2
_FEWEST_VALUES = 6
_WINDOWS = np.array([2, 3, 6, 12, 40, 10**9])
_NOISE_FLOOR = 0.001
_NOISE_QUANTILE, _NOISE_FACTOR = 0.6, 1 / 1.19
_THRESHOLD = 3.5
_SMALLEST_STEP = 0.008


@dataclass(frozen=True)
class Step:
    index: int
    """The first run at the new level."""
    ratio: float
    """The new level over the old."""


def find_changes(values: Sequence[float] | Series) -> list[Step]:
    """The steps in one case's timings, oldest first. A level lasts two runs or more, so an outlier is none."""
    timings = np.asarray(values, dtype=float)
    if timings.ndim != 1 or not np.all(np.isfinite(timings) & (timings > 0)):
        raise ValueError("timings must be a flat sequence of positive, finite numbers")
    if len(timings) < _FEWEST_VALUES:
        return []
    logs = np.log(timings)
    noise, smooth = _noise(logs), _without_spikes(logs)
    bounds = _pruned(logs, [0, *_splits(smooth, noise), len(logs)], noise)
    levels = [median(logs[start:end]) for start, end in pairwise(bounds)]
    return [
        Step(index, float(np.exp(new - old)))
        for index, (old, new) in zip(bounds[1:-1], pairwise(levels), strict=True)
    ]


def median(values: Series) -> float:
    """Ten times as fast as numpy's on a short series, and a report takes thousands."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _noise(logs: Series) -> float:
    """From the differences between neighbours, of which a step changes only one."""
    differences = np.sort(np.abs(np.diff(logs)))
    return max(_NOISE_FACTOR * float(differences[int(_NOISE_QUANTILE * len(differences))]), _NOISE_FLOOR)


def _without_spikes(logs: Series) -> Series:
    before, here, after = logs[:-2], logs[1:-1], logs[2:]
    middle = np.maximum(np.minimum(before, here), np.minimum(np.maximum(before, here), after))
    return np.concatenate([middle[:1], middle, middle[-1:]])


def _splits(smooth: Series, noise: float) -> list[int]:
    """Split at the clearest step, then each side again. Short windows find a level that did not last."""
    sums = np.concatenate([[0], np.cumsum(smooth - smooth[0])])
    found, pending = [], [(0, len(smooth))]
    while pending:
        start, end = pending.pop()
        at = np.arange(start + _SHORTEST_LEVEL, end - _SHORTEST_LEVEL + 1)
        if not len(at):
            continue
        left, right = np.minimum(at - start, _WINDOWS[:, None]), np.minimum(end - at, _WINDOWS[:, None])
        before, after = (sums[at] - sums[at - left]) / left, (sums[at + right] - sums[at]) / right
        scores = (np.abs(after[:, None] - before) / np.sqrt(1 / right[:, None] + 1 / left)).max(axis=(0, 1))
        if scores.max() > _THRESHOLD * noise:
            split = int(at[scores.argmax()])
            found.append(split)
            pending += [(start, split), (split, end)]
    return sorted(found)


def _pruned(logs: Series, bounds: list[int], noise: float) -> list[int]:
    """Merge neighbouring levels, weakest step first, until every step that is left is clear."""

    def clarity(place: int) -> float:
        old, new = logs[bounds[place - 1] : bounds[place]], logs[bounds[place] : bounds[place + 1]]
        # The median of two is their mean, which one outlier would move.
        step = float(min(abs(a - b) for a in _typical(old) for b in _typical(new)))
        return step / noise / (1 / len(old) + 1 / len(new)) ** 0.5 if step >= _SMALLEST_STEP else 0

    clarities = [clarity(place) for place in range(1, len(bounds) - 1)]
    while clarities and min(clarities) < _THRESHOLD:
        weakest = clarities.index(min(clarities))
        del bounds[weakest + 1], clarities[weakest]
        for neighbour in {weakest - 1, weakest} & set(range(len(clarities))):
            clarities[neighbour] = clarity(neighbour + 1)
    return bounds


def _typical(level: Series) -> list[float]:
    return level.tolist() if len(level) == 2 else [median(level)]
