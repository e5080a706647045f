"""How calls are drawn from a contract."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from kernelwatch.ops.contract import CALL, SEED, Contract, Trait, Traits
from kernelwatch.ops.ways import NEED_GPU

# Most calls are odd in one way at most, since a call that is odd in all of them is mostly refused.
_FOCUSES = (*["nothing"] * 8, *["values"] * 5, *["strides"] * 3, "memory", *["call"] * 2, "everything")


class _Odds(NamedTuple):
    values: Sequence[Trait]
    percent: int = 100
    """Of calls that have the trait at all."""


def calls(contract: Contract, on_gpu: bool, random: Random) -> Iterator[Traits]:
    """Without end. Not by Hypothesis, whose draws for a seed depend on its version and on what else is imported."""
    choices = contract.choices
    always = {key: _Odds(choices[key]) for key in (*contract.counts, SEED)}
    options = {
        key: _Odds((True,), 45 if option.promised else 10) for key, option in contract.options.items() if key in choices
    }
    values = {key: _Odds(choices[key], 45) for key in choices if key in contract.arguments}
    values |= {key: _Odds(choices[key], 50) for key in choices if key.endswith(".peak")}
    memory = {key: _Odds(choices[key], max(150 // len(contract.placings), 1)) for key in contract.placings}
    allowed = {key: values for key, values in contract.placings.items() if values}
    strides = {key: _Odds(values, min(200 // len(allowed), 70)) for key, values in allowed.items()}
    call = {CALL: _Odds([way for way in choices[CALL] if on_gpu or way not in NEED_GPU])}
    focused = {
        "nothing": {},
        "values": values,
        "strides": strides,
        "memory": memory,
        "call": call,
        "everything": values | strides | call,
    }
    # The smallest first, or a bug of larger calls could shrink to it and be taken for the same one.
    yield {key: each.values[0] for key, each in always.items()}
    while True:
        odds = always | options | focused[random.choice(_FOCUSES)]
        yield {key: random.choice(each.values) for key, each in odds.items() if random.randrange(100) < each.percent}
