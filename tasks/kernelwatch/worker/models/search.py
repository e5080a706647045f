"""Searches a model's layers and steps for the least that must stay exact."""

import glob
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from kernelwatch.calls.capture.layers import Place
from kernelwatch.results.model_run import Choice, Search

Measure = Callable[[Callable[[Place], bool]], tuple[float, float]]
"""Runs a pass with these calls kept exact, and gives its loss and its milliseconds."""

_FOR_CONFIRMING, _SHARE_FOR_PROBES = 2, 2 / 3


class _Group(NamedTuple):
    axis: int
    members: Sequence[Any]
    harm: float
    """The square of the loss when the kernel answers only its calls, since independent errors add up so."""
    work: float


def search(
    work: Mapping[Place, float],
    unkept: tuple[float, float],
    measure: Measure,
    passes: int,
    budget: float | None,
    noise: float,
) -> Search:
    """`work` and `unkept` come from the first pass, in which the kernel answered every call."""
    found = Search(
        passes=1, budget=budget, tried=[Choice(keep_exact=[], exact_share=0, loss=unkept[0], ms=unkept[1])], ends=[]
    )

    def run(globs: list[str]) -> Choice:
        def is_kept(place: Place) -> bool:
            return any(map(place.matches, globs))

        found.passes += 1
        loss, ms = measure(is_kept)
        share = sum(each for place, each in work.items() if is_kept(place)) / sum(work.values())
        return Choice(keep_exact=globs, exact_share=share, loss=loss, ms=ms)

    def meets(choice: Choice) -> bool:
        return budget is not None and choice.loss + noise <= budget

    layers = list(dict.fromkeys(place.layer for place in work))
    for count in sorted({count for count in (1, len(layers) // 6, len(layers) // 3) if 0 < 2 * count < len(layers)}):
        found.ends.append(run(_globs([*layers[:count], *layers[-count:]], [])))
    groups = list(_probed(work, measure, round(_SHARE_FOR_PROBES * (passes - found.passes - _FOR_CONFIRMING))))
    found.passes += len(groups)
    chain, tried = _chain(groups), {0: found.tried[0]}
    while found.passes < passes - _FOR_CONFIRMING and len(tried) < len(chain):
        index = _next_index(tried, len(chain), meets if budget else None)
        tried[index] = run(chain[index])
    found.tried = [tried[index] for index in sorted(tried)]
    for choice in sorted(filter(meets, [*found.tried, *found.ends]), key=lambda each: each.exact_share):
        if found.passes < passes and found.best is None and meets(again := run(choice.keep_exact)):
            found.best = again
    return found


def _probed(work: Mapping[Place, float], measure: Measure, probes: int) -> Iterator[_Group]:
    """Neighbours share a probe where there are too few for all. Layers get at least half, since they differ more."""
    layers, steps = list(dict.fromkeys(place.layer for place in work)), sorted({place.step for place in work})
    of_steps = min(len(steps), max(probes // 3, probes - len(layers)))
    counts = min(len(layers), probes - of_steps * (of_steps > 1)), of_steps
    axes: list[Sequence[Any]] = [layers, steps]
    for axis, (members, count) in enumerate(zip(axes, counts, strict=True)):
        for index in range(count if count > 1 else 0):
            group = members[index * len(members) // count : (index + 1) * len(members) // count]
            loss, _ = measure(lambda place, axis=axis, group=group: place[axis] not in group)  # type: ignore[misc]
            harm = min(loss, 1e6) ** 2 if not math.isnan(loss) else 1e12
            yield _Group(axis, group, harm, sum(each for place, each in work.items() if place[axis] in group))


def _chain(groups: Sequence[_Group]) -> list[list[str]]:
    """Ever larger choices. Each adds the group with the largest share of what harm is left, for its share of work."""

    def worth(group: _Group) -> float:
        alike = [each for each in left if each.axis == group.axis]
        harm, work = sum(each.harm for each in alike), sum(each.work for each in alike)
        return -1 if len(alike) == 1 else (group.harm / harm if harm else 0) / (group.work / work)

    left, chain = list(groups), [list[str]()]
    kept: tuple[list[Any], list[Any]] = ([], [])
    while left and worth(best := max(left, key=worth)) >= 0:
        left.remove(best)
        kept[best.axis].extend(best.members)
        chain.append(_globs(*kept))
    return chain


def _next_index(tried: Mapping[int, Choice], count: int, meets: Callable[[Choice], bool] | None) -> int:
    """Halves the gap before the first choice that meets the budget, and after that the one where most loss goes."""
    gaps = [(low, high) for low, high in pairwise([*sorted(tried), count]) if high - low > 1]
    first = min((index for index in tried if meets(tried[index])), default=count) if meets else None

    def urgency(gap: tuple[int, int]) -> tuple[bool, float, int]:
        low, high = gap
        return (
            high == first,
            (high - low) * abs(tried[low].loss - (tried[high].loss if high in tried else 0)),
            high - low,
        )

    return sum(max(gaps, key=urgency)) // 2


def _globs(layers: Sequence[str], steps: Sequence[int]) -> list[str]:
    last_digits = defaultdict[str, str](str)
    for step in sorted(steps):
        last_digits[str(step)[:-1]] += str(step)[-1]
    of_steps = (f"*@{tens}{digits if len(digits) == 1 else f'[{digits}]'}" for tens, digits in last_digits.items())
    return [*map(glob.escape, layers), *of_steps]
