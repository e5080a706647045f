"""Timed calls that are drawn from across an op's contract. A night makes the first few, and a comparison many more."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import TypeVar

from kernelwatch.ops.cases import Case
from kernelwatch.ops.contract import Contract, Trait, Traits
from kernelwatch.ops.findings import TIMED, case_of, is_finding, name_of, traits_named

T = TypeVar("T")

_RUN, _CALLS_A_COMPILATION = 12, 48
_SHARE_WITH_OPTION, _SHARE_STRIDED = 1 / 3, 1 / 4
_SHARE_OF_LENGTHS_LARGE, _SHARE_LARGE = 2 / 3, 1 / 3
_TILES = (1, 1, 1, 16, 64, 128)


def timed_case(contract: Contract, name: str, traits: Traits, **changes: object) -> Case:
    """A middle size takes a GPU a moment, so it is timed on any profile. A CPU would take minutes."""
    needs_gpu = bool(contract.op.middle) or contract.op.needs_gpu(contract.spec_of(traits))
    return contract.case(name, traits, timed=True, needs_gpu=needs_gpu, **changes)


def drawn_case(contract: Contract, traits: Traits) -> Case:
    """Its id has the length, and whichever other sizes make a difference."""
    for name in (name for name in contract.counts if name != contract.length and name in traits):
        fewer = {key: value for key, value in traits.items() if key != name}
        traits = fewer if contract.spec_of(fewer) == contract.spec_of(traits) else traits
    return timed_case(contract, f"{TIMED}/{name_of(contract, traits)}", traits)


def case_named(contract: Contract, case_id: str) -> Case:
    make = case_of if is_finding(case_id) else drawn_case
    return make(contract, traits_named(contract, case_id)).variant(case_id.partition("/")[2])


def listed_cases(contract: Contract) -> list[Case]:
    """Fewer if each size compiles, since the draws then hold those sizes still."""
    calls = islice(drawn_calls(contract), _RUN if contract.op.compiled_for else 2 * _RUN)
    cases = (drawn_case(contract, traits) for traits in calls)
    return list({case.id: case for case in cases}.values())


def drawn_calls(contract: Contract) -> Iterator[Traits]:
    """Without end. Each trait has draws of its own, so a new option leaves most calls, and their history, alone."""
    placings = [{key: value} for key, values in contract.placings.items() for value in values]
    for index in count():
        traits = {name: _size(contract, name, index) for name in contract.counts} | _options(contract, index)
        share = _share(contract, "strides", index) / _SHARE_STRIDED
        yield traits | (_pick(placings, share) if placings and share < 1 else {})


def _share(contract: Contract, trait: str, index: int) -> float:
    """From 0 to 1. Each run of draws has one in every twelfth, so no wide range of a trait is missed by chance."""
    random = Random(f"{contract.op.name} {trait} {index // _RUN}")
    shares = sorted((random.random(), (part + random.random()) / _RUN) for part in range(_RUN))
    return shares[index % _RUN][1]


def _pick(values: Sequence[T], share: float) -> T:
    return values[int(share * len(values))]


def _size(contract: Contract, name: str, index: int) -> int:
    if name in contract.op.compiled_for and not (index := index // _CALLS_A_COMPILATION):
        return contract.middle.get(name, contract.counts[name].usual)
    small, large = sorted(contract.counts[name].searched), contract.large_sizes.get(name)
    share_large = (_SHARE_OF_LENGTHS_LARGE if name == contract.length else _SHARE_LARGE) * bool(large)
    share = _share(contract, name, index)
    if not large or share >= share_large:
        return _pick(small, (share - share_large) / (1 - share_large))
    tile = _pick(_TILES, _share(contract, f"{name} tile", index))
    wanted = math.ceil(large[0] * (large[-1] / large[0]) ** (share / share_large) / tile) * tile
    return next((size for size in large if size >= wanted), large[-1])


def _options(contract: Contract, index: int) -> dict[str, Trait]:
    chosen, taken = dict[str, Trait](), set[str]()
    for name, option in contract.options.items():
        is_free = option.promised and name in contract.choices and taken.isdisjoint(option.fields)
        if is_free and _share(contract, name, index) < _SHARE_WITH_OPTION:
            chosen[name] = True
            taken |= option.fields.keys()
    return chosen
