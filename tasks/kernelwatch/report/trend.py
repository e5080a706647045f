"""Lays out one metric of one case over its nights. Places are percentages, so the drawing fits any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from kernelwatch.history import CaseSummary, CheckSummary
from kernelwatch.history.timeline import Sighting
from kernelwatch.judging.model import Differences, differences, with_function
from kernelwatch.report.view import VARIES_NIGHTLY
from kernelwatch.stats import find_changes

_ROOM_FOR_A_LABEL = 28
_TOP, _BOTTOM = 8, 92
_LEAST_SPAN = 0.02
"""Never zoomed in so far that noise looks like a cliff."""
_LOGARITHMIC_FROM = 30
_FARTHEST_LIMIT = 1.5
"""Times the largest value. A limit beyond that would flatten the line."""


class Night(NamedTuple):
    check: CheckSummary
    case: CaseSummary
    x: float
    when: str
    changed: Differences
    """The software, since the night before."""
    new_card: Differences
    label: str
    """Of its mark, if there is room."""


class Trend(NamedTuple):
    title: str
    values: Sequence[float | None]
    heights: list[float | None]
    """From the top. None where a night has no value, and 0 where that is not finite."""
    line: str
    level: str
    """This and `line` are SVG paths."""
    ticks: list[tuple[float, str]]
    is_logarithmic: bool
    limit: float | None
    """Its height."""
    steps: Mapping[int, float] = {}
    """By the first night at each new level, its ratio to the old."""


def across(index: float, nights: int) -> float:
    return round(100 * (index + 0.5) / nights, 2)


def nights_of(seen: Sequence[Sighting]) -> list[Night]:
    nights, before = list[Night](), dict[str, str]()
    for index, (check, case) in enumerate(seen):
        now = with_function(check.environment, case.function)
        changed = differences(before, now) if before and before != now else {}
        software = {name: pair for name, pair in changed.items() if name not in VARIES_NIGHTLY}
        card = {name: pair for name, pair in changed.items() if name in ("card", "node")}
        nights.append(
            Night(check, case, across(index, len(seen)), f"{check.created:%Y-%m-%d %H:%M}", software, card, "")
        )
        before = now
    next_label = 100.0 + _ROOM_FOR_A_LABEL
    for index, night in reversed(list(enumerate(nights))):
        if night.changed and night.x <= next_label - _ROOM_FOR_A_LABEL:
            nights[index], next_label = night._replace(label=next(iter(night.changed)).split()[0]), night.x
    return nights


def time_trend(cases: Sequence[CaseSummary], limit_ms: float | None = None) -> Trend | None:
    timed = {index: case.median_ms for index, case in enumerate(cases) if case.median_ms and case.median_ms < math.inf}
    if limit_ms and limit_ms >= _FARTHEST_LIMIT * max(timed.values(), default=0):
        limit_ms = None
    trend = lay_out("Time, ms", [case.median_ms for case in cases], [case.level_ms for case in cases], limit_ms)
    steps = {list(timed)[step.index]: step.ratio for step in find_changes(list(timed.values()))}
    return trend and trend._replace(steps=steps)


def lay_out(
    title: str, values: Sequence[float | None], levels: Sequence[float | None], limit: float | None = None
) -> Trend | None:
    finite = [value for value in (*values, *levels, limit) if value is not None and math.isfinite(value)]
    if all(value is None for value in values):
        return None
    low, high = min(finite, default=0), max(finite, default=0)
    least = min((value for value in finite if value > 0), default=high)
    is_logarithmic = high > _LOGARITHMIC_FROM * least
    low, high = (least, high) if is_logarithmic else (low * (1 - _LEAST_SPAN), high * (1 + _LEAST_SPAN) or 1)
    scale: Callable[[float], float] = (lambda value: math.log(max(value, low))) if is_logarithmic else float

    def height(value: float | None) -> float | None:
        if value is None or not math.isfinite(value):
            return None if value is None else 0
        return round(_BOTTOM - (_BOTTOM - _TOP) * (scale(value) - scale(low)) / (scale(high) - scale(low)), 1)

    heights, count = list(map(height, values)), len(values)
    line = "".join(
        "M" + "L".join(f"{across(index, count)} {y}" for index, y in run)
        for is_drawn, run in groupby(enumerate(heights), lambda point: bool(point[1]))
        if is_drawn
    )
    flats = [(y, [index for index, _ in run]) for y, run in groupby(enumerate(map(height, levels)), lambda p: p[1])]
    level = "".join(f"M{across(run[0] - 0.5, count)} {y}H{across(run[-1] + 0.5, count)}" for y, run in flats if y)
    middle = math.sqrt(low * high) if is_logarithmic else (low + high) / 2
    ticks = [
        (height(value) or 0, f"{value:.{2 if is_logarithmic else 3}g}".replace("e+0", "e"))
        for value in (low, middle, high)
    ]
    return Trend(title, values, heights, line, level, ticks, is_logarithmic, height(limit))
