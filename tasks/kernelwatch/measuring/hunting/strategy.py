"""How calls are drawn from a contract."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar
from unittest.mock import patch

import hypothesis
from hypothesis import strategies
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.internal.conjecture.providers import HypothesisProvider

from kernelwatch.ops.contract import CALL, PLACINGS, SEED, Contract, Trait, Traits
from kernelwatch.ops.ways import NEED_GPU

ExampleT = TypeVar("ExampleT")
# Most calls are odd in one way at most, since a call that is odd in all of them is mostly refused.
_FOCUSES = (*["nothing"] * 8, *["values"] * 5, *["strides"] * 3, "memory", *["call"] * 2, "everything")


def find(
    strategy: strategies.SearchStrategy[ExampleT],
    condition: Callable[[ExampleT], bool],
    random: Random,
    most: int,
    shrink: bool,
) -> ExampleT | None:
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=most,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        # Hypothesis mixes in the numbers of any local module that is imported, so a seed would not fix the calls.
        with patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None, create=True):
            return hypothesis.find(strategy, condition, settings=settings, random=random)
    except (NoSuchExample, Unsatisfiable):
        return None


def calls(contract: Contract, on_gpu: bool) -> strategies.SearchStrategy[Traits]:
    choices = contract.choices

    def sometimes(values: Sequence[Trait], percent: int) -> strategies.SearchStrategy[Trait | None]:
        return strategies.sampled_from([None] * (100 - percent) * len(values) + [*values] * percent)

    def traits(wanted: Callable[[str], bool], percent: int) -> dict[str, strategies.SearchStrategy[Trait | None]]:
        return {key: sometimes(values, percent) for key, values in choices.items() if wanted(key)}

    always = {key: strategies.sampled_from(choices[key]) for key in (*contract.counts, SEED)}
    options = {
        key: sometimes((True,), 45 if contract.options[key].promised else 10)
        for key in contract.options
        if key in choices
    }
    values = traits(contract.arguments.__contains__, 45) | traits(lambda key: key.endswith(".peak"), 50)
    placings = [key for key in choices if key.endswith(PLACINGS)]
    memory = traits(placings.__contains__, max(150 // len(placings), 1))
    allowed = {key: [value for value in choices[key] if contract.allows_strides({key: value})] for key in placings}
    allowed = {key: values for key, values in allowed.items() if values}
    strides = {key: sometimes(values, min(200 // len(allowed), 70)) for key, values in allowed.items()}
    call = {CALL: strategies.sampled_from([way for way in choices[CALL] if on_gpu or way not in NEED_GPU])}
    focused: dict[str, dict[str, strategies.SearchStrategy[Trait | None]]] = {
        "nothing": {},
        "values": values,
        "strides": strides,
        "memory": memory,
        "call": dict(call),
        "everything": values | strides | call,
    }
    drawn = {focus: _present({**always, **options, **more}) for focus, more in focused.items()}
    return strategies.sampled_from(_FOCUSES).flatmap(drawn.__getitem__)


def _present(by_key: dict[str, strategies.SearchStrategy[Trait | None]]) -> strategies.SearchStrategy[Traits]:
    return strategies.tuples(*by_key.values()).map(
        lambda values: {key: value for key, value in zip(by_key, values, strict=True) if value is not None}
    )
