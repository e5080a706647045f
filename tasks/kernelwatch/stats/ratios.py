"""A ratio of two builds' timings, with an interval that allows for differences between processes."""

import math
import statistics
from collections.abc import Sequence
from enum import StrEnum
from functools import cache

from kernelwatch.support.records import Record

GROSS = 0.15
"""A slowdown that no card explains in one case alone, and that a green must rule out."""
_RULING_OUT = 0.05  # Not shared among cases: one that is slower has only its own chance to slip through.
_SMALLEST_SPREAD = 0.0005  # Rounds that happen to agree do not make the timer finer than it is.


class Change(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    UNCHANGED = "unchanged"
    TOO_NOISY = "too noisy to tell"


class Ratio(Record):
    """Head over base, with its confidence interval."""

    value: float
    low: float
    high: float
    change: Change


@cache
def t_quantile(degrees_of_freedom: int, tail: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and most commands never get here.

    return -float(stdtrit(degrees_of_freedom, tail))


def paired_ratio(base: Sequence[float], head: Sequence[float], tail: float, smallest: float, among: float = 1) -> Ratio:
    """One value a side for each round. `tail` is the chance of the truth lying beyond either end.

    To call a change, `among` cases share that chance. To rule one out, each has only its own chance to be wrong.
    """
    logs = [math.log(after / before) for before, after in zip(base, head, strict=True)]
    centre, spread = statistics.fmean(logs), max(statistics.stdev(logs), _SMALLEST_SPREAD)
    own, shared = (t_quantile(len(logs) - 1, each) * spread / math.sqrt(len(logs)) for each in (tail, tail / among))
    threshold = math.log1p(smallest)
    if abs(centre) > max(threshold, shared):
        change, reach = Change.SLOWER if centre > 0 else Change.FASTER, shared
    elif abs(centre) + own < 2 * threshold:
        change, reach = Change.UNCHANGED, own
    else:
        change, reach = Change.TOO_NOISY, shared
    return Ratio(value=math.exp(centre), low=math.exp(centre - reach), high=math.exp(centre + reach), change=change)


def rules_out_gross(base: Sequence[float], head: Sequence[float], smallest: float) -> bool:
    """Or as much as `smallest` allows, if that is more."""
    return paired_ratio(base, head, _RULING_OUT, smallest).high < 1 + max(GROSS, 2 * smallest)
