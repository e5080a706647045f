"""A call that was drawn has an id that spells out its traits, so that any command can run it again."""

from kernelwatch.ops.cases import Case
from kernelwatch.ops.contract import Contract, Trait, Traits
from kernelwatch.support.errors import UsageError, unknown

HUNT, TIMED, EXAMPLE = "hunt", "timed", "example"
HUNTING = "Hunting in "
"""Begins each line of a hunt's progress."""
_USUAL = "usual"


def hunt_id(callee: str) -> str:
    """Of the case that says how much was searched."""
    return f"{callee}/{HUNT}"


def is_hunt(case_id: str) -> bool:
    return case_id.partition("/")[2] == HUNT


def is_finding(case_id: str) -> bool:
    return case_id.partition("/")[2].startswith(f"{HUNT}/")


def is_drawn(case_id: str) -> bool:
    """By a hunt, or to be timed. Such a case need be on no list."""
    return is_finding(case_id) or (case_id.partition("/")[2].startswith(f"{TIMED}/") and "=" in case_id)


def name_of(contract: Contract, traits: Traits) -> str:
    words = [key if traits[key] is True else f"{key}={traits[key]}" for key in contract.choices if key in traits]
    return "+".join(words) or _USUAL


def case_of(contract: Contract, traits: Traits) -> Case:
    return contract.case(f"{HUNT}/{name_of(contract, traits)}", traits)


def traits_named(contract: Contract, case_id: str) -> Traits:
    traits: dict[str, Trait] = {}
    for word in (word for word in case_id.split("/", 2)[2].split("+") if word != _USUAL):
        key, _, text = word.partition("=")
        if key not in contract.choices:
            raise UsageError(f"{case_id}: {unknown('trait', key, contract.choices)}")
        if key in traits:
            raise UsageError(f"{case_id} names {key} twice")
        choices = (*contract.choices[key], *contract.large_sizes.get(key, ()))
        values = {"" if value is True else str(value): value for value in choices}
        if text not in values:
            raise UsageError(f"{case_id}: {word} is never drawn")
        traits[key] = values[text]
    return traits
