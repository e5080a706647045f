"""What a series takes from one night."""

import math

from kernelwatch.history.cards import FOUNDING_CARDS, TIMER_SLACK_MS, Effect, Machine
from kernelwatch.history.series import CHANCE_SIGMAS, FIRST_NIGHTS, LASTING_NIGHTS, Card, Level, Pace, Reading, Series
from kernelwatch.history.summaries import KNOWN_ERROR, LACKS_OPTION, MEMORY, TIME, CaseSummary
from kernelwatch.results.launches import LaunchProfile
from kernelwatch.stats.noise import spread
from kernelwatch.stats.ratios import GROSS
from kernelwatch.support.records import six_digits

# How much better a night must be to count towards a lasting improvement. Any other metric is an error.
_MARGINS = {TIME: 0.02, MEMORY: 0.05, LACKS_OPTION: 0.5, KNOWN_ERROR: math.inf}
_ERROR_MARGIN = 0.2
_CLEAR_SIGMAS = 4
_SLOW_FIRST_NIGHT = 0.05
_AT_LEVEL = 0.003
_EARLY, _RECENT, _MOVES, _CARDS = 25, 7, 20, 2 * FOUNDING_CARDS


def learn(series: Series, case: CaseSummary, machine: Machine, effect: Effect, is_right: bool) -> None:
    """Only a right build sets or moves a level: a wrong one may be quick because it leaves work out."""
    metrics, exceeded = case.metrics(), case.exceeded
    for metric, value in metrics.items():
        if metric not in series.own and (first := exceeded.get(metric, value if is_right else None)) is not None:
            # A red night carries its level with it, so losing the nights before it heals nothing.
            series.own[metric] = Level([first], machine.software if metric == TIME else "")
        elif metric != TIME and is_right:
            margin, lasting = _MARGINS.get(metric, _ERROR_MARGIN), 1 if metric == LACKS_OPTION else LASTING_NIGHTS
            for level in filter(None, (series.own.get(metric), series.accepted.get(metric))):
                level.follow_down(value, margin, lasting)
    if not is_right:
        series.pace.is_slow |= TIME in exceeded
    elif case.median_ms and TIME in series.own:
        if _began_slowly(series, case.median_ms / effect.factor, machine, effect):
            series.own[TIME], series.pace = Level([case.median_ms / effect.factor], machine.software), Pace()
            effect = Effect(effect.offset)
        _learn_time(series, case, case.median_ms / effect.factor, TIME in exceeded, machine, effect)


def _began_slowly(series: Series, ms: float, machine: Machine, effect: Effect) -> bool:
    """A disturbance only ever adds time, so one quick night outweighs a first one, or a few of the same software."""
    pace = series.pace
    is_early = pace.nights == 1 or (pace.nights < FIRST_NIGHTS and pace.software == machine.software)
    margin = math.log1p(_SLOW_FIRST_NIGHT if pace.nights == 1 else GROSS) + effect.doubt
    return is_early and TIME not in series.accepted and ms * math.exp(margin) + TIMER_SLACK_MS < series.own[TIME].value


def note_clearing(pace: Pace, ratio: float) -> None:
    recent = [*pace.cleared, ratio][-_RECENT:]
    pace.cleared = recent if any(recent) else []


def keep_profile(series: Series, case: CaseSummary, run: str, effect: Effect) -> None:
    pace, level = series.pace, series.level(TIME)
    if not (case.launches and case.median_ms and level) or (TIME in case.exceeded and level.origin != run):
        return
    ms = case.median_ms / effect.factor
    if pace.profile is None or abs(ms - level.value) <= max(abs(pace.profile_ms - level.value), _AT_LEVEL * ms):
        pace.profile, pace.profile_ms = LaunchProfile(of=run, launches=list(case.launches)), six_digits(ms)


def _learn_time(series: Series, case: CaseSummary, ms: float, is_slow: bool, machine: Machine, effect: Effect) -> None:
    pace, unchanged = series.pace, series.pace.software == machine.software
    usual = pace.usual((series.accepted.get(TIME) or series.own[TIME]).value)
    # If the card has got faster and not the software, the other cards must not be held to this.
    is_faster = unchanged and not is_slow and ms < usual * math.exp(-_clear_step(pace))
    if is_mended := effect.is_of_known_card and is_faster and len(pace.cards) > 1:
        effect = effect._replace(rest_of_card=1)
    if effect.rest_of_card and not is_slow:
        rest = effect.rest_of_card * math.log(ms / usual)
        ms, effect = ms * math.exp(-rest), effect._replace(offset=effect.offset + rest)
    ms = six_digits(ms)

    # A night that passed only on a doubt shows nothing about its software.
    is_sound = not is_slow and not (effect.doubt and case.limit_ms and ms > case.limit_ms)
    if effect.is_of_known_card and (is_sound or (unchanged and is_slow)):  # New software that is red is no noise.
        _add_to_recent(pace, ms, unchanged, is_slow)
    if is_sound:
        if is_mended:
            pace.cards[machine.card] = Card()
        _take_sound_night(series, ms, usual, machine, effect)
    else:
        for level in filter(None, (series.own.get(TIME), series.accepted.get(TIME))):
            level.lower = []
    pace.nights += 1
    pace.method, pace.is_slow = pace.method or case.method, is_slow
    pace.limit_ms = case.limit_ms or pace.limit_ms


def _add_to_recent(pace: Pace, ms: float, unchanged: bool, is_slow: bool) -> None:
    for move in (math.log(ms / last) for last in pace.recent_ms[-1:]):
        if unchanged or abs(move) < _clear_step(pace):  # A clear step that came with new software is no noise.
            _add_move(pace, move)
    dropped = [] if is_slow else pace.recent_ms[: 1 - _RECENT]
    pace.early_ms, pace.recent_ms = [*pace.early_ms, *dropped][:_EARLY], [*pace.recent_ms, ms][-_RECENT:]


def _add_move(pace: Pace, move: float) -> None:
    pace.moves = [*pace.moves, round(abs(move), 5)][-_MOVES:]


def _take_sound_night(series: Series, ms: float, usual: float, machine: Machine, effect: Effect) -> None:
    pace, unchanged = series.pace, series.pace.software == machine.software
    if effect.rest_of_card not in (0, 1):
        _move_levels(series, ms, machine.software, effect.is_of_known_card)
    elif (card := pace.cards.get(machine.card)) and card.readings:
        # All was put down to the card, so the night says nothing of the level, but it does show the noise.
        _add_move(pace, effect.offset - card.usual.offset)
    # Most new software changes nothing, and several nights are a better measure for new cards than one.
    is_as_usual = unchanged or abs(math.log(ms / usual)) < CHANCE_SIGMAS * spread(pace.moves)
    if effect.is_of_known_card or not is_as_usual or not pace.usual_ms:
        pace.usual_ms = [*(pace.usual_ms if is_as_usual else ()), ms][-FIRST_NIGHTS:]
    pace.software, pace.is_proven = machine.software, unchanged or effect.is_of_known_card
    _add_card(pace, machine, effect)


def _clear_step(pace: Pace) -> float:
    return max(_MARGINS[TIME], _CLEAR_SIGMAS * spread(pace.moves))


def _move_levels(series: Series, ms: float, software: str, is_on_known_card: bool) -> None:
    own, margin = series.own[TIME], _clear_step(series.pace)
    accepted, own_fell = series.accepted.get(TIME), own.follow_down(ms, margin)
    if accepted.follow_down(ms, margin) if accepted else own_fell:
        series.pace.early_ms, series.pace.recent_ms = [], [ms]
    if own_fell:
        own.origin = software
    elif is_on_known_card and series.pace.nights and len(own.nights) < FIRST_NIGHTS:
        # New software does not join the first nights if it is slower, though it is too early to call that red.
        allowed = GROSS if software == own.origin and not accepted else _MARGINS[TIME]
        own.nights += [ms] * (ms <= own.value * (1 + allowed))


def _add_card(pace: Pace, machine: Machine, effect: Effect) -> None:
    parts = (effect.offset, machine.copy, machine.matmul)
    offset, copy, matmul = (part if part is None else round(part, 5) for part in parts)
    pace.cards.setdefault(machine.card, Card()).add(Reading(offset or 0, copy, matmul))
    if len(pace.cards) > _CARDS:
        del pace.cards[list(pace.cards)[FOUNDING_CARDS]]
