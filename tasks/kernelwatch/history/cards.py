"""Tells a card's part in a night's timings from the software's. Shifts and offsets are logarithms."""

import hashlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelwatch.history.foretelling import Foretold, foretell
from kernelwatch.history.series import Card, Pace, Reading, Series
from kernelwatch.history.summaries import NOT_SOFTWARE, TIME, CaseSummary, CheckSummary
from kernelwatch.stats.ratios import GROSS

YARDSTICK_NOISE = 0.005
SHORTEST_TELLING_MS = 0.02
"""A shorter case mostly times its launch, and says little about the card."""
TIMER_SLACK_MS = 0.001
"""A kernel of a few microseconds moves by this much between processes."""
FOUNDING_CARDS = 8
"""A new card is foretold from one of these first ones, so that errors do not pile up from card to card."""
_FEWEST_TO_SHARE = 3
_DOUBT_SIGMAS = 4
_USUAL_BUMP = 0.007
_NO_CARD = Card(readings=[Reading(0)])
_MOST_UNEXPLAINED = math.log(1.25)


def digest(environment: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(environment.items())).encode()).hexdigest()[:12]


class Machine(NamedTuple):
    card: str
    """Where none was recorded, the node stands for it."""
    node: str
    software: str
    copy: float | None
    matmul: float | None

    @classmethod
    def of(cls, check: CheckSummary) -> "Machine":
        facts, yardstick = check.environment, check.yardstick
        software = digest({name: value for name, value in facts.items() if name not in NOT_SOFTWARE})
        copy, matmul = (math.log(yardstick.copy_ms), math.log(yardstick.matmul_ms)) if yardstick else (None, None)
        return cls(facts.get("card", facts.get("node", "")), facts.get("node", ""), software, copy, matmul)

    def against(self, reading: Reading) -> tuple[float, float] | None:
        if self.copy is None or self.matmul is None or reading.copy is None or reading.matmul is None:
            return None
        return self.copy - reading.copy, self.matmul - reading.matmul


class Effect(NamedTuple):
    offset: float = 0
    """The card's part in the time."""
    doubt: float = 0
    """How much more could be the card's."""
    rest_of_card: float | None = None
    """On a card that is still being learned, the share of what remains that is taken to be its own."""

    @property
    def is_of_known_card(self) -> bool:
        return self.rest_of_card is None

    @property
    def factor(self) -> float:
        return math.exp(self.offset)


class _Shift(NamedTuple):
    expected: float
    """This card's offset, as known or foretold."""
    shift: float
    moved: tuple[float, float] | None
    """Each half of the yardstick, against this card's own record."""
    foretold: Foretold | None
    unchanged: bool
    is_other_card: bool
    is_telling: bool


def card_effects(timed: Mapping[str, tuple[Series, CaseSummary]], machine: Machine) -> dict[str, Effect]:
    """For one check's cases, each with its series."""
    shifts = {
        name: _shift(series.pace, level.value, case.median_ms, case.throttled, machine)
        for name, (series, case) in timed.items()
        if case.median_ms and (level := series.level(TIME))
    }
    telling = [each for each in shifts.values() if each.is_telling] or list(shifts.values())
    beyond = [each.shift - statistics.fmean(each.moved or [0]) for each in telling if each.moved or each.foretold]
    beyond_yardstick = statistics.median(beyond) if beyond else 0
    unchanged = [each.shift for each in telling if each.unchanged]
    shared, typical = _shared(unchanged), _shared([each.shift for each in telling])

    def effect(case: _Shift) -> Effect:
        has_yardstick = case.moved or case.foretold
        if has_yardstick and case.unchanged and case.is_other_card and abs(case.shift - shared) <= math.log1p(GROSS):
            return Effect(case.expected + case.shift, rest_of_card=0)
        if case.foretold:
            return _on_a_new_card(case.foretold, beyond_yardstick)
        if case.moved:
            return _on_a_known_card(case, case.moved, beyond_yardstick)
        is_plain = len(unchanged) >= _FEWEST_TO_SHARE and abs(shared) <= _MOST_UNEXPLAINED
        if unchanged and (case.is_other_card or is_plain):
            return Effect(case.expected + shared)
        # New software on a new card: a gain that all share may be the card's, and must not hide a loss.
        return Effect(case.expected + min(typical, 0) * (case.is_other_card and len(telling) >= _FEWEST_TO_SHARE))

    return {name: effect(shifts[name]) if name in shifts else Effect() for name in timed}


def _shift(pace: Pace, level: float, milliseconds: float, throttled: bool, machine: Machine) -> _Shift:
    card = pace.cards.get(machine.card)
    # A series that is red has something to explain, whatever is recorded of its software.
    unchanged = pace.software == machine.software and pace.is_proven and not pace.is_slow
    foretold = None if card and (card.is_settled or unchanged) else _foretold(pace, machine, throttled)
    if card and foretold and card.usual.offset - foretold.offset <= _DOUBT_SIGMAS * foretold.sigma:
        foretold = None  # Otherwise a night or two that its yardstick does not bear out would excuse new software.
    reading = (card or pace.cards.get(machine.node) or next(iter(pace.cards.values()), _NO_CARD)).usual
    expected = foretold.offset if foretold else reading.offset
    usual = pace.usual(level) if unchanged else level
    is_only_card = pace.cards.keys() <= {machine.card}
    return _Shift(
        expected=expected,
        shift=math.log(milliseconds / usual) - expected,
        moved=machine.against(reading) if card and not foretold else None,
        foretold=foretold,
        unchanged=unchanged,
        is_other_card=not is_only_card and not (card and card.is_settled),
        is_telling=level >= SHORTEST_TELLING_MS,
    )


def _foretold(pace: Pace, machine: Machine, throttled: bool) -> Foretold | None:
    readings = (card.usual for name, card in pace.cards.items() if name != machine.card)
    measured = [(offset, copy, matmul) for offset, copy, matmul in readings if copy is not None and matmul is not None]
    if not measured or machine.copy is None or machine.matmul is None:
        return None
    return foretell(measured[:FOUNDING_CARDS], machine.copy, machine.matmul, throttled)


def _shared(shifts: Sequence[float]) -> float:
    """The typical shift, but only as far as nearly all of the cases go with it."""
    if not shifts:
        return 0
    typical = statistics.median(shifts)
    sign = math.copysign(1, typical)
    laggard = sorted(sign * shift for shift in shifts)[len(shifts) // 10]
    return sign * min(abs(typical), max(2 * laggard + YARDSTICK_NOISE, 0))


def _on_a_known_card(case: _Shift, moved: tuple[float, float], beyond_yardstick: float) -> Effect:
    """The cases measure the card more finely than the yardstick does, but only what it shares is excused."""
    least, most = min(min(moved) - YARDSTICK_NOISE, 0), max(moved) + YARDSTICK_NOISE
    excused = min(max(statistics.fmean(moved) + beyond_yardstick, least), max(most, 0) if case.unchanged else most)
    # If one half moved alone, some cases may follow it further than the rest do.
    doubt = min(most - excused, max(moved) - min(moved) + YARDSTICK_NOISE)
    return Effect(case.expected + excused, doubt)


def _on_a_new_card(foretold: Foretold, beyond_yardstick: float) -> Effect:
    """Both the card and the software are new, so what is left over is shared out by how likely each is to cause it."""
    rest_of_card = foretold.sigma**2 / (foretold.sigma**2 + _USUAL_BUMP**2)
    offset = foretold.offset + min(beyond_yardstick, YARDSTICK_NOISE)
    return Effect(offset, min(_DOUBT_SIGMAS * foretold.sigma, math.log1p(GROSS)), rest_of_card)


def lag(pace: Pace, card: str, effect: Effect) -> float:
    """How many times as long a case takes tonight as on a usual other card, or on this one when it is well."""
    others = [each.usual.offset for name, each in pace.cards.items() if name != card]
    usual = [statistics.median_low(others)] if others else []
    usual += [pace.cards[card].usual.offset] if card in pace.cards else []
    return math.exp(effect.offset - min(usual, default=effect.offset))
