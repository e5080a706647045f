"""What failing cases share that passing ones lack.

A set of cases is an integer, with a bit for each. A condition is kept if it shortens the description of which cases
fail by more bits than it takes to name it, so one that holds by chance is not reported.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from kernelwatch.results.case import HOW, Trait

Traits = Mapping[str, Trait]

_MOST_CONDITIONS, _MOST_GROUPS, _MOST_BOUNDS = 3, 6, 24
_TILES = (2, 4, 8, 16, 32, 64, 128, 256)
_SHARE_THAT_EXPLAINS = 0.75
_BITS_FOR_A_WORD, _BITS_FOR_A_NUMBER, _BITS_FOR_A_GROUP = 5, 8, 6


class Condition(NamedTuple):
    words: str
    cases: int
    bits: int
    is_usual: bool
    """It says only that a trait is as in most cases."""
    fixes: str | None
    """The trait that it holds to one of several values."""


class Group(NamedTuple):
    members: list[int]
    """Indices of the failing cases."""
    conditions: list[str]
    """Every member meets them all."""
    passing_alike: int
    """How many passing cases meet them too."""
    alone: list[int]
    """The members that meet no other group's conditions."""


class _Rule(NamedTuple):
    conditions: list[Condition]
    cases: int
    bits: float

    def holds(self, index: int) -> bool:
        return all(each.cases >> index & 1 for each in self.conditions)


def explain(failing: Sequence[Traits], passing: Sequence[Traits]) -> list[Group]:
    """The failing cases as one group, or as several if each then has conditions of its own."""
    cases = [*failing, *passing]
    everything, red = (1 << len(cases)) - 1, (1 << len(failing)) - 1
    conditions, green = _conditions(cases, red), everything & ~red

    def indices(members: int) -> list[int]:
        return [index for index in range(len(failing)) if members >> index & 1]

    def grouped(*parts: int) -> list[Group]:
        rules, groups = [_narrowest(conditions, part, part | green) for part in parts], []
        for part, rule in zip(parts, rules, strict=True):
            alone = [at for at in indices(part) if not any(other.holds(at) for other in rules if other is not rule)]
            words = [each.words for each in rule.conditions]
            groups.append(Group(indices(part), words, (rule.cases & green).bit_count(), alone))
        return groups

    # Any failure could be described as "with it, and also without it".
    features = [each for each in conditions if not each.is_usual]
    parts, rest = list[int](), everything
    while len(parts) + 1 < _MOST_GROUPS and (part := _part_of_its_own(features, red & rest, rest)):
        parts.append(red & part)
        rest &= ~part
    merged: defaultdict[object, int] = defaultdict(int)
    for part in (*parts, red & rest):  # To fail at one value of a trait and also at another is one condition.
        fixed = (each.fixes for each in _narrowest(conditions, part, part | green).conditions if each.fixes)
        merged[next(fixed, part)] |= part
    groups = grouped(*merged.values())
    # A fault near its limit fails here and there all over a region, and more often in some corners of it.
    whole = _narrowest(conditions, red, everything)
    is_marginal = groups[-1].conditions == [each.words for each in whole.conditions]
    return grouped(red) if is_marginal or not all(each.conditions for each in groups) else groups


def _bits_to_pick(chosen: int, among: int) -> float:
    n, k = among.bit_count(), chosen.bit_count()
    return (math.lgamma(n + 2) - math.lgamma(k + 1) - math.lgamma(n - k + 1)) / math.log(2)


def _narrowest(conditions: Sequence[Condition], red: int, among: int) -> _Rule:
    shared = [each for each in conditions if each.cases & red == red]
    rule = _Rule([], among, _bits_to_pick(red, among))
    for _ in range(_MOST_CONDITIONS):
        spent = sum(each.bits for each in rule.conditions)
        longer = [
            _Rule([*rule.conditions, each], cases, spent + each.bits + _bits_to_pick(red, cases))
            for each in shared
            if (cases := rule.cases & each.cases) != rule.cases
        ]
        rule = min([rule, *longer], key=lambda each: each.bits)
    return rule


def _part_of_its_own(conditions: Sequence[Condition], red: int, among: int) -> int | None:
    """The cases that one condition explains well, if the failures are better described with those set apart."""
    best, least = None, _narrowest(conditions, red, among).bits - _BITS_FOR_A_GROUP
    for condition in conditions:
        if (inside := red & condition.cases) in (0, red):
            continue
        own = _narrowest(conditions, inside, among & condition.cases)
        if inside.bit_count() >= _SHARE_THAT_EXPLAINS * own.cases.bit_count():
            rest = _narrowest(conditions, red & ~own.cases, among & ~own.cases)
            if (bits := condition.bits + own.bits + rest.bits) < least:
                best, least = own.cases, bits
    return best


def _conditions(cases: Sequence[Traits], red: int) -> list[Condition]:
    """Of several that pick the same cases, the plainest."""
    found: list[Condition] = []
    for name in dict.fromkeys(name for traits in cases for name in traits):
        by_value: dict[Trait | None, int] = {}
        for index, traits in enumerate(cases):
            by_value[traits.get(name)] = by_value.get(traits.get(name), 0) | 1 << index
        failing_values = [value for value, members in by_value.items() if value is not None and members & red]
        commonest_first = sorted(by_value, key=lambda value: -by_value[value].bit_count())
        in_passing = sorted(commonest_first, key=lambda value: -(by_value[value] & ~red).bit_count())
        for words, holds, bits in _tests(name, failing_values, in_passing):
            picked = [value for value in commonest_first if holds(value)]
            is_usual = picked in ([None], commonest_first[:1]) and picked != [True]
            found.append(
                Condition(
                    words, sum(by_value[value] for value in picked), bits, is_usual, name if " = " in words else None
                )
            )
    plainest_last = sorted(found, key=lambda each: each.bits)[::-1]
    return list({each.cases: each for each in plainest_last if each.cases & red}.values())[::-1]


def _tests(
    name: str, failing: Sequence[Trait], values: Sequence[Trait | None]
) -> Iterator[tuple[str, Callable[[Any], bool], int]]:
    if name.startswith(HOW):
        yield name.removeprefix(HOW), bool, _BITS_FOR_A_WORD
        return
    is_flag = all(value is None or value is True for value in values)
    is_count = not is_flag and all(isinstance(value, int | None) for value in values)
    if None in values:
        yield f"with {name}", bool, _BITS_FOR_A_WORD
        yield f"without {name}", operator.not_, _BITS_FOR_A_WORD + 1
    if is_count:
        yield from _tests_of_a_count(name, sorted(value for value in failing if isinstance(value, int)))
    elif not is_flag and values[0] is not None and len(values) > 2:
        yield f"with {name} other than {_shown(values[0])}", partial(operator.ne, values[0]), _BITS_FOR_A_WORD + 1
    for value in failing[:_MOST_BOUNDS] if not is_flag else ():
        yield (
            f"with {name} = {_shown(value)}",
            partial(operator.eq, value),
            _BITS_FOR_A_NUMBER + 3 if is_count else _BITS_FOR_A_WORD,
        )


def _leaves(rest: int, value: int, tile: int) -> bool:
    return value % tile == rest


def _shown(value: Trait) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _tests_of_a_count(name: str, failing: Sequence[int]) -> Iterator[tuple[str, Callable[[Any], bool], int]]:
    def test(holds: Callable[[int, int], object], number: int) -> Callable[[int | None], bool]:
        return lambda value: value is not None and bool(holds(value, number))

    for tile in reversed(_TILES):  # Of tiles that fit alike, only the largest is known to be safe to pad to.
        yield f"with {name} not a multiple of {tile}", test(operator.mod, tile), _BITS_FOR_A_NUMBER - 1
    for tile in _TILES:
        yield f"with {name} a multiple of {tile}", test(lambda a, b: a % b == 0, tile), _BITS_FOR_A_NUMBER + 1
        if len(rests := {value % tile for value in failing}) == 1 and len(set(failing)) > 1 and (rest := min(rests)):
            yield (
                f"with {name} {rest} past a multiple of {tile}",
                test(partial(_leaves, rest), tile),
                _BITS_FOR_A_NUMBER + 4,
            )
    for bound in dict.fromkeys([*failing[:: len(failing) // _MOST_BOUNDS + 1], *failing[-1:]]):
        yield f"with {name} of {bound} or more", test(operator.ge, bound), _BITS_FOR_A_NUMBER
        yield f"with {name} of {bound}" + " or less" * (bound > 1), test(operator.le, bound), _BITS_FOR_A_NUMBER + 1
