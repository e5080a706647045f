"""What a series takes from one night."""

import math

from kernelwatch.history.cards import FOUNDING_CARDS, GROSS, Effect, Machine
from kernelwatch.history.series import FIRST_NIGHTS, LASTING_NIGHTS, Card, Level, Pace, Reading, Series
from kernelwatch.history.summaries import KNOWN_ERROR, LACKS_OPTION, MEMORY, TIME, CaseSummary
from kernelwatch.results import Status
from kernelwatch.stats.noise import spread

# How much better a night must be to count towards a lasting improvement. Any other metric is an error.
_MARGINS = {TIME: 0.02, MEMORY: 0.05, LACKS_OPTION: 0.5, KNOWN_ERROR: math.inf}
_ERROR_MARGIN = 0.2
_CLEAR_SIGMAS = 4
_RECENT, _MOVES, _CARDS = 7, 20, 2 * FOUNDING_CARDS


def learn(series: Series, case: CaseSummary, machine: Machine, effect: Effect) -> None:
    metrics, exceeded = case.metrics(), case.exceeded
    if case.measured is None and case.status is not Status.PASS:  # Format 1 does not say which metric was over.
        exceeded = dict.fromkeys((TIME, MEMORY, *[LACKS_OPTION] * (case.status is Status.KNOWN)))
    if case.output_hash:
        series.own.pop(KNOWN_ERROR, None)
    for metric, value in metrics.items():
        if metric not in series.own and (first := exceeded.get(metric, value)) is not None:
            # A red night carries its level with it, so losing the nights before it heals nothing.
            series.own[metric] = Level([first], machine.software if metric == TIME else "")
        elif metric != TIME:
            margin, lasting = _MARGINS.get(metric, _ERROR_MARGIN), 1 if metric == LACKS_OPTION else LASTING_NIGHTS
            for level in filter(None, (series.own.get(metric), series.accepted.get(metric))):
                level.follow_down(value, margin, lasting)
    if case.median_ms and TIME in series.own:
        _learn_time(series, case, case.median_ms / effect.factor, TIME in exceeded, machine, effect)


def _learn_time(series: Series, case: CaseSummary, ms: float, is_slow: bool, machine: Machine, effect: Effect) -> None:
    pace, ms = series.pace, float(f"{ms:.6g}")
    unchanged = pace.software == machine.software
    only_by_doubt = effect.doubt > 0 and case.limit_ms is not None and ms > case.limit_ms
    is_sound = not is_slow and not only_by_doubt
    if effect.surprise is not None and machine.card not in pace.cards:
        pace.surprises = [*pace.surprises, round(effect.surprise, 5)][-_MOVES:]
    elif effect.surprise is not None:
        pace.moves = [*pace.moves, round(effect.surprise, 5)][-_MOVES:]
    elif is_sound or (unchanged and is_slow):  # What new software does while it is red is no noise.
        moves = [round(abs(math.log(ms / last)), 5) for last in pace.recent_ms[-1:]]
        # Nor is a clear step that came with it.
        pace.moves = [*pace.moves, *(move for move in moves if unchanged or move < _clear_step(pace))][-_MOVES:]
        pace.recent_ms = [*pace.recent_ms, ms][-_RECENT:]
    if is_sound:
        if effect.surprise is None:
            _move_levels(series, ms, machine.software)
        pace.usual_ms = [*(pace.usual_ms if unchanged else ()), ms][-FIRST_NIGHTS:]
        pace.software = machine.software
        _add_card(pace, machine, effect)
    else:
        for level in filter(None, (series.own.get(TIME), series.accepted.get(TIME))):
            level.lower = []
    pace.nights += 1
    pace.method, pace.is_slow = pace.method or case.method, is_slow or (pace.is_slow and only_by_doubt)
    pace.limit_ms = case.limit_ms or pace.limit_ms


def _clear_step(pace: Pace) -> float:
    return max(_MARGINS[TIME], _CLEAR_SIGMAS * spread(pace.moves))


def _move_levels(series: Series, ms: float, software: str) -> None:
    own, margin = series.own[TIME], _clear_step(series.pace)
    if accepted := series.accepted.get(TIME):
        accepted.follow_down(ms, margin)
    if own.follow_down(ms, margin):
        own.origin = software
    elif series.pace.nights and len(own.nights) < FIRST_NIGHTS:
        # New software does not join the first nights if it is slower, though it is too early to call that red.
        allowed = GROSS if software == own.origin and not accepted else _MARGINS[TIME]
        own.nights += [ms] * (ms <= own.value * (1 + allowed))


def _add_card(pace: Pace, machine: Machine, effect: Effect) -> None:
    parts = (effect.offset, machine.copy, machine.matmul)
    offset, copy, matmul = (part if part is None else round(part, 5) for part in parts)
    pace.cards.setdefault(machine.card, Card()).add(Reading(offset or 0, copy, matmul))
    if len(pace.cards) > _CARDS:
        del pace.cards[list(pace.cards)[FOUNDING_CARDS]]
