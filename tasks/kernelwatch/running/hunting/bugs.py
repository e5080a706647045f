"""Tells one bug from another, by how it fails and by the traits without which it does not."""

from collections.abc import Set
from dataclasses import dataclass

from kernelwatch.catalog import Mode, Values
from kernelwatch.catalog.cases import Form
from kernelwatch.catalog.contract import CALL, PLACINGS, SEED, Contract, Trait, Traits

# The first of each pair zeroes channels as the second does, or makes rows alike as it does.
_SAME_VALUES: dict[Trait, str] = {
    Form.ZERO: Values.ZERO_CHANNEL,
    Form.CONSTANT: Values.COLLINEAR,
    Form.REPEATED: Values.COLLINEAR,
    Form.ONE_SIGN: Values.COLLINEAR,
    Values.OFFSET: Values.COLLINEAR,
}


def family(contract: Contract, key: str, value: Trait) -> str:
    """Traits of one family tend to meet the same bug: any offset of any argument, say, or any number of heads."""
    suffix = key.partition(".")[2]
    if suffix in PLACINGS:
        return suffix
    if suffix == "peak":
        return f"{key} {'small' if 'e-' in str(value) else 'large'}"
    if key == CALL:
        way = contract.ways[str(value)].get("mode", value)
        return f"{key} {Mode.SIDE_STREAM if way is Mode.GRAPH else way}"  # A graph is captured on a side stream.
    return f"{key} {_SAME_VALUES.get(value, value)}" if key in contract.arguments else key


@dataclass(frozen=True)
class Bug:
    contract: Contract
    symptom: str
    needs: Set[str]
    """Families of traits."""

    @classmethod
    def shown_by(cls, contract: Contract, symptom: str, traits: Traits) -> "Bug":
        return cls(contract, symptom, {family(contract, *trait) for trait in traits.items()} - {SEED})

    def part_of(self, traits: Traits) -> Traits | None:
        """The traits that this bug needs, if a call has them all."""
        part = {key: value for key, value in traits.items() if family(self.contract, key, value) in self.needs}
        return part if {family(self.contract, *trait) for trait in part.items()} == self.needs else None

    def avoided_in(self, traits: Traits) -> Traits:
        """A bug that needs no particular count would spoil every call that has its traits, so one is taken out."""
        if self.needs & self.contract.counts.keys() or not self.part_of(traits):
            return traits
        dropped = sorted(self.needs)[int(traits.get(SEED, 0)) % len(self.needs)]
        return {key: value for key, value in traits.items() if family(self.contract, key, value) != dropped}

    @property
    def hard_values(self) -> set[str]:
        return {need for need in self.needs if need.partition(" ")[0] in self.contract.arguments}

    def without_hard_values(self, traits: Traits) -> Traits:
        return {
            key: value for key, value in traits.items() if family(self.contract, key, value) not in self.hard_values
        }

    def covers(self, other: "Bug") -> bool:
        """Further counts or values may only have made the same error large enough to see."""
        visibility = {*self.contract.counts, *self.contract.arguments}
        further = (need.partition(" ")[0].removesuffix(".peak") for need in other.needs - self.needs)
        is_alike = self.hard_values & other.hard_values or (
            self.needs <= other.needs and visibility.issuperset(further)
        )
        return self.symptom == other.symptom and bool(is_alike)
