"""A hunt's finding is a case whose id spells out its traits, so that any command can run it again."""

from kernelwatch.ops.cases import Case
from kernelwatch.ops.contract import Contract, Traits
from kernelwatch.support.errors import UsageError, unknown

HUNT = "hunt"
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


def case_of(contract: Contract, traits: Traits) -> Case:
    words = [key if traits[key] is True else f"{key}={traits[key]}" for key in contract.choices if key in traits]
    return contract.case(f"{HUNT}/{'+'.join(words) or _USUAL}", traits)


def case_named(contract: Contract, case_id: str) -> Case:
    traits = {}
    for word in (word for word in case_id.split("/", 2)[2].split("+") if word != _USUAL):
        key, _, text = word.partition("=")
        if key not in contract.choices:
            raise UsageError(f"{case_id}: {unknown('trait', key, contract.choices)}")
        values = {"" if value is True else str(value): value for value in contract.choices[key]}
        if text not in values:
            raise UsageError(f"{case_id}: a hunt never draws {word}")
        traits[key] = values[text]
    return case_of(contract, traits).variant(case_id.partition("/")[2])
