"""Tells one bug from another, by the traits without which it does not."""

from dataclasses import dataclass, field
from functools import cached_property

from kernelwatch.ops import Mode, Values
from kernelwatch.ops.cases import Form
from kernelwatch.ops.contract import CALL, PLACINGS, SEED, Contract, Trait, Traits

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


@dataclass
class Bug:
    contract: Contract
    example: Traits
    """A failing call, with only the traits that it needs."""
    exact: set[str] = field(default_factory=set)
    """The counts at which it fails for the example's value alone."""
    finding: Traits | None = None
    """The call by which it was reported."""

    @cached_property
    def needs(self) -> set[str]:
        return {self._family(*trait) for trait in self.example.items()} - {SEED}

    @property
    def hard_values(self) -> set[str]:
        return {need for need in self.needs if need.partition(" ")[0] in self.contract.arguments}

    @property
    def depends_on_counts(self) -> bool:
        """Otherwise every call that has its traits fails."""
        return bool(self.needs & self.contract.counts.keys() - self.exact)

    def part_of(self, traits: Traits) -> Traits | None:
        """The traits that this bug needs, if a call has them all."""
        part = {key: value for key, value in traits.items() if self._family(key, value) in self.needs}
        has_all = {self._family(*trait) for trait in part.items()} == self.needs
        return part if has_all and all(part[name] == self.example[name] for name in self.exact) else None

    def avoided_in(self, traits: Traits) -> Traits:
        return self._without(traits, {sorted(self.needs)[int(traits.get(SEED, 0)) % len(self.needs)]})

    def without_hard_values(self, traits: Traits) -> Traits:
        return self._without(traits, self.hard_values)

    def covers(self, other: "Bug") -> bool:
        """Further counts or values may only have made the same error large enough to see."""
        visibility = {*self.contract.counts, *self.contract.arguments}
        further = (need.partition(" ")[0].removesuffix(".peak") for need in other.needs - self.needs)
        has_all = self.part_of(other.example) is not None
        return bool(self.hard_values & other.hard_values) or (has_all and visibility.issuperset(further))

    def _family(self, key: str, value: Trait) -> str:
        return family(self.contract, key, value)

    def _without(self, traits: Traits, families: set[str]) -> Traits:
        return {key: value for key, value in traits.items() if self._family(key, value) not in families}
