"""Finds the steps in a series of timings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

_SHORTEST_LEVEL = 3
_WINDOWS = np.array([3, 6, 12, 40, 10**9])
_NOISE_FLOOR = 0.001
_SMALLEST_STEP = 0.01
_THRESHOLD = 5.0
# benchmarks/changes.py scores these.
_RUNS_BEFORE, _FRESH_THRESHOLD, _FRESH_FLOOR = 6, 0.9, 0.012


@dataclass(frozen=True)
class Step:
    index: int
    """The first run at the new level."""
    ratio: float
    """The new level over the old."""


def find_changes(values: Sequence[float] | Series) -> list[Step]:
    """The steps in one case's timings, oldest first. A level lasts three runs, so an outlier is no step.

    A step in the last three runs needs less evidence than an older one, since it is looked for in one place
    and not in all. A small one may therefore be withdrawn until more runs bear it out.
    """
    timings = np.asarray(values, dtype=float)
    if timings.ndim != 1 or not np.all(np.isfinite(timings) & (timings > 0)):
        raise ValueError("timings must be a flat sequence of positive, finite numbers")
    if len(timings) < 2 * _SHORTEST_LEVEL:
        return []
    logs = np.log(timings)
    noise = _noise(logs)
    bounds = _pruned(logs, [0, *_splits(_without_spikes(logs), noise), len(logs)], noise)
    if _has_fresh_step(logs[bounds[-2] :]):
        bounds.insert(-1, len(logs) - _SHORTEST_LEVEL)
    levels = [median(logs[start:end]) for start, end in pairwise(bounds)]
    return [Step(index, math.exp(new - old)) for index, (old, new) in zip(bounds[1:-1], pairwise(levels), strict=True)]


def median(values: Series) -> float:
    """Several times as fast as numpy's on a short series, and a report takes thousands."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _noise(logs: Series) -> float:
    """A standard deviation from the differences between neighbours, of which a step changes only one."""
    differences = np.sort(np.abs(np.diff(logs)))
    return max(float(differences[int(0.6 * len(differences))]) / 1.19, _NOISE_FLOOR)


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
        step = _step(old, new)
        # Real timings come in bursts, so a step must also stand out from its own surroundings.
        local_noise = max(noise, _stray(old[-_RUNS_BEFORE:]), _stray(new[:_RUNS_BEFORE]))
        return step / local_noise / math.sqrt(1 / len(old) + 1 / len(new)) if step >= _SMALLEST_STEP else 0

    clarities = [clarity(place) for place in range(1, len(bounds) - 1)]
    while clarities and min(clarities) < _THRESHOLD:
        weakest = clarities.index(min(clarities))
        del bounds[weakest + 1], clarities[weakest]
        for neighbour in {weakest - 1, weakest} & set(range(len(clarities))):
            clarities[neighbour] = clarity(neighbour + 1)
    return bounds


def _step(old: Series, new: Series) -> float:
    """How far apart two levels are. Of a level that is barely long enough, every run must have moved."""
    ends = [
        (level.min(), level.max()) if len(level) <= _SHORTEST_LEVEL + 1 else (median(level),) * 2
        for level in (old, new)
    ]
    return float(max(ends[1][0] - ends[0][1], ends[0][0] - ends[1][1], 0))


def _stray(runs: Series) -> float:
    """How far runs lie from their median, leaving out the farthest."""
    return float(np.sort(np.abs(runs - median(runs)))[-2])


def _has_fresh_step(level: Series) -> bool:
    """Whether the last three runs have all left the few before them."""
    old, new = level[:-_SHORTEST_LEVEL][-_RUNS_BEFORE:], level[-_SHORTEST_LEVEL:]
    if len(old) < _SHORTEST_LEVEL:
        return False
    reference = (2 * median(old) + old[-1]) / 3
    gap = max(new.min() - reference, reference - new.max())
    is_one_sided = new.min() > median(old) + _SMALLEST_STEP or new.max() < median(old) - _SMALLEST_STEP
    return bool(is_one_sided and gap > _FRESH_THRESHOLD * math.hypot(_stray(old), _FRESH_FLOOR))
