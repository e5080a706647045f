"""From a failing call to the smallest that fails alike. Each step is yielded, since the time may run out."""

from collections.abc import Callable, Iterator

from kernelwatch.measuring.hunting.bugs import family
from kernelwatch.ops.cases import Form
from kernelwatch.ops.contract import CALL, SEED, Contract, Traits

Fails = Callable[[Traits], bool]
_WORTHWHILE, _A_TILE = 1.5, 64
_STEPS = (1, 2, 16, 32, 64)


def without(traits: Traits, key: str) -> Traits:
    return {name: value for name, value in traits.items() if name != key}


def harder_values(
    contract: Contract, traits: Traits, excess: Callable[[Traits], float], enough: float
) -> Iterator[Traits]:
    """Ever larger errors. One that is barely over its limit convinces nobody, and needs every trait that it has."""
    changes: list[Traits] = [
        {contract.length: min(contract.choices[contract.length], key=lambda x: abs(int(x) - _A_TILE))}
    ]
    for name in (name for name in contract.arguments if name in contract.choices):
        changes += [{name: Form.REPEATED.value}]
        changes += [{name: Form.CONSTANT.value, f"{name}.peak": peak} for peak in contract.choices[f"{name}.peak"]]
    for change in changes:
        if excess(traits) >= enough:
            return
        if excess(harder := {**traits, **change}) > _WORTHWHILE * excess(traits):
            yield (traits := harder)


def fewer_traits(contract: Contract, traits: Traits, fails: Fails) -> Iterator[Traits]:
    """Each alone is tried first, since a failing call may cost a process."""
    for key in sorted(traits, key=contract.counts.__contains__):
        if fails(alone := {key: traits[key]}):
            yield (traits := alone)
            break
    while True:
        before = traits
        for key in sorted(traits, key=lambda key: key not in contract.counts):  # Smaller calls are quicker.
            if fails(fewer := without({**_counts_of_way(contract, traits), **traits} if key == CALL else traits, key)):
                yield (traits := fewer)
        if traits == before:
            return


def _counts_of_way(contract: Contract, traits: Traits) -> Traits:
    """A way of calling may seem needed only because it brings more heads, say."""
    fields = contract.op.independent_axes.get(contract.ways[str(traits[CALL])].get("axis", ""), {})
    return {name: value for name, value in fields.items() if name in contract.counts}


def smaller_traits(contract: Contract, traits: Traits, fails: Fails) -> Iterator[Traits]:
    """`traits` must name every count."""
    if fails(least := {**traits, **contract.least}):
        yield (traits := least)
    for key, start in without(traits, SEED).items():
        kin = [
            each
            for each in dict.fromkeys(contract.choices[key])
            if family(contract, key, each) == family(contract, key, start)
        ]
        smaller = (
            [each for each in kin if int(each) < int(start)] if key in contract.counts else kin[: kin.index(start)]
        )
        # From below, since a call that passes is cheap and one that fails may cost a process.
        if found := next(filter(fails, ({**traits, key: value} for value in smaller)), None):
            yield (traits := found)


def is_exact(contract: Contract, traits: Traits, name: str, fails: Fails) -> bool:
    """Whether this count fails at its one value, and not over a range, for a remainder or for multiples."""
    value = int(traits[name])
    others = (each for each in (*(value + step for step in _STEPS), 2 * value, 3 * value) if each != value)
    return not any(fails({**traits, name: each}) for each in others if each in contract.choices[name])
