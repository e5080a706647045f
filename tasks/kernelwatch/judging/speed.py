"""How slow each case of a check may be tonight, given its series and the card."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelwatch.history.cards import (
    SHORTEST_TELLING_MS,
    TIMER_SLACK_MS,
    YARDSTICK_NOISE,
    Effect,
    Machine,
    card_effects,
    lag,
)
from kernelwatch.history.series import FIRST_NIGHTS, LASTING_NIGHTS, Level, Pace, Series
from kernelwatch.history.summaries import TIME, CaseSummary
from kernelwatch.judging.model import Speed
from kernelwatch.results import Timing, Yardstick
from kernelwatch.results.model_run import IN_A_MODEL
from kernelwatch.settings.model import SlowdownSettings
from kernelwatch.stats.noise import Noise, Pool, spread
from kernelwatch.stats.ratios import GROSS
from kernelwatch.support.records import six_digits

TOO_LITTLE_HISTORY, TOO_NOISY, NOT_JUDGED = "too little history", "too noisy to tell", "CPU timings are not judged"
_MEDIAN_VARIANCE = math.pi / 2
_ONE_NIGHT_SHARE, _STEP_SHARE = 0.4, 0.05  # Of the false alarms. One about a step lasts for many nights.
_METHOD_SLACK_MS = 0.003  # What launching adds to a graph's replay.
_SHORT_MS = 0.05
_LEAST_LOOSENING = 1.01  # A steady series' limit that would loosen by less than this stays where it was.
_STEADY_SIGMA, _MOVES_TO_KNOW = 0.006, 8
_PLAIN_SIGMAS = 4.5
_WIDEST = math.log(1.4)
MOST_TIMINGS = 4
_PATTERN, _GROSS_PATTERN = 3, 2  # Of the last eight nights.


class Timed(NamedTuple):
    series: Series
    first: CaseSummary
    timing: Timing
    later: Sequence[Timing]


def slowed_between(first: Yardstick | None, second: Yardstick | None) -> float:
    """How much the card changed between two timings, by the half of the yardstick that excuses less."""
    if not (first and second):
        return 1
    least = min(second.copy_ms / first.copy_ms, second.matmul_ms / first.matmul_ms)
    return least if abs(least - 1) > YARDSTICK_NOISE else 1


def judge_speeds(
    cases: Mapping[str, Timed], machine: Machine, card_change: float, timed_in_run: int, settings: SlowdownSettings
) -> dict[str, Speed]:
    # From the first timings alone, so that measuring a suspect again makes no new suspect.
    effects = card_effects({name: (case.series, case.first) for name, case in cases.items()}, machine)
    tail = settings.false_alarm_rate / max(timed_in_run, 1)
    kinds = {_kind_of_noise(case) for case in cases.values()}
    pools = {
        kind: Pool(case.series.pace.moves for case in cases.values() if _kind_of_noise(case) == kind) for kind in kinds
    }

    def speed(case: Timed, effect: Effect) -> Speed:
        pace, level = case.series.pace, case.series.level(TIME)
        later = case.later[: MOST_TIMINGS - 1]  # Any more were taken for the host, and would only add chances.
        timings = [case.timing.median_ms, *(each.median_ms / card_change for each in later)]
        measured = statistics.median_low(timings)
        judged = Speed(median_ms=measured, card_factor=effect.factor, note=TOO_LITTLE_HISTORY)
        if level is None:
            return judged
        tonight, noise = measured / effect.factor, pools[_kind_of_noise(case)].noise(pace.moves)
        steady = limit = _steady_limit(level, pace, noise, tonight, tail, settings)
        if not pace.is_slow:  # Nothing that is red may slip through on a doubt.
            limit = max(limit, level.value * math.exp(effect.doubt))
        has_other_method = pace.method not in (None, case.timing.method) and not pace.is_slow
        slack = level.value + (_METHOD_SLACK_MS if has_other_method else TIMER_SLACK_MS)
        limit, gross = max(limit, slack), max(level.value * (1 + max(GROSS, settings.min_slowdown)), slack)
        judged.reference_ms, judged.limit_ms, judged.steady_limit_ms = level.value, limit, steady
        judged.against = (
            f"the level accepted from run {level.origin}" if TIME in case.series.accepted else "its usual level"
        )
        judged.card_lag = lag(pace, machine.card, effect) if level.value >= SHORTEST_TELLING_MS else 1
        if pace.nights >= FIRST_NIGHTS:
            judged.note = TOO_NOISY if limit > level.value * (1 + settings.too_noisy) else ""
        ratios = [each / effect.factor / level.value for each in timings]
        _weigh(judged, ratios, limit / level.value, gross / level.value, pace)
        return judged

    return {name: speed(case, effects[name]) for name, case in cases.items()}


def _weigh(speed: Speed, ratios: Sequence[float], limit: float, gross: float, pace: Pace) -> None:
    """What tonight's timings leave open. All is in multiples of the level."""
    first, gross_ones = ratios[0], sum(ratio > gross for ratio in ratios)
    if len(ratios) == 1:
        speed.needs_timing = first > min(limit, gross)
        speed.doubt = "suspected, but not measured a second time" * speed.needs_timing
        return
    speed.needs_timing = bool(gross_ones) and min(ratios) <= limit and len(ratios) < MOST_TIMINGS
    if statistics.median_low(ratios) > limit:
        return
    speed.cleared = six_digits(first) if first > min(limit, gross) else None
    nights = list(filter(None, [*pace.cleared, speed.cleared])) if speed.cleared else []
    if gross_ones > 1:
        speed.doubt = f"{gross_ones} of {len(ratios)} timings are grossly slower, yet too unsteady to prove it"
    elif len(nights) >= _PATTERN or (first > gross and sum(ratio > gross for ratio in nights) >= _GROSS_PATTERN):
        speed.doubt = f"only a later timing has cleared it on {len(nights)} recent nights, which is no chance"
    if speed.doubt:  # A person who accepts this accepts the slow reading.
        speed.median_ms *= max(ratios) / statistics.median_low(ratios)


def is_over(speed: Speed) -> bool:
    return speed.limit_ms is not None and speed.median_ms / speed.card_factor > speed.limit_ms


def _kind_of_noise(case: Timed) -> tuple[bool, ...]:
    """Very short cases are noisier, as are models and those at the power cap. Each kind has a pool of its own."""
    return case.timing.median_ms < _SHORT_MS, case.timing.method == IN_A_MODEL, case.first.throttled


def _least(pace: Pace, settings: SlowdownSettings) -> float:
    """A few nights can agree by chance, so the limit closes in over the first ones."""
    early = GROSS / max(pace.nights, 1) if pace.nights < FIRST_NIGHTS else 0
    return math.log1p(max(settings.min_slowdown, early))


def _width(noise: Noise | None, variance: float, tail: float) -> float:
    if noise is None:
        return 0
    plain = max(math.log1p(GROSS), _PLAIN_SIGMAS * noise.sigma * math.sqrt(variance))
    return min(noise.reach(tail) * math.sqrt(variance), plain, _WIDEST)


def _steady_limit(
    level: Level, pace: Pace, noise: Noise | None, tonight: float, tail: float, settings: SlowdownSettings
) -> float:
    least, of_level = _least(pace, settings), _MEDIAN_VARIANCE / max(len(level.nights), _MEDIAN_VARIANCE)
    limit = level.value * math.exp(max(least, _width(noise, 1 + of_level, _ONE_NIGHT_SHARE * tail)))
    # A step too small for one night to prove becomes clear over several.
    if len(lately := [*pace.recent_ms, tonight]) >= LASTING_NIGHTS:
        early = max(pace.early_ms, level.nights, key=len)
        before, now = statistics.median(early), statistics.median(lately)
        of_card = len(pace.cards) > 1  # A card's offset is about as unsure as one night, and stays so.
        width = _width(noise, _MEDIAN_VARIANCE * (1 / len(lately) + 1 / len(early) + of_card), _STEP_SHARE * tail)
        if now > before * math.exp(max(least, width)):
            limit = min(limit, math.sqrt(before * now))
    is_steady = len(pace.moves) < _MOVES_TO_KNOW or spread(pace.moves) <= _STEADY_SIGMA
    if pace.limit_ms and (pace.is_slow or (is_steady and limit <= pace.limit_ms * _LEAST_LOOSENING)):
        limit = min(limit, pace.limit_ms)
    return max(limit, level.value * (1 + settings.min_slowdown))
