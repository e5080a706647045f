"""The calls that an op must answer, as the space that its cases and its hunts are drawn from.

A call is described by its *traits*, which say how it differs from the usual call. `{"causal": True, "tokens": 9}`
has one option and one size. `Contract.choices` lists every trait.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

from kernelwatch.ops.cases import Case, Fill, Form, Placement, Values
from kernelwatch.ops.op import BACKWARD, BY_REFERENCE, GRADIENTS, Op
from kernelwatch.ops.parts import NEVER_HARD, PAST_GRID, Axis, Option, Strides, Tensor
from kernelwatch.ops.spec import Fields, Spec
from kernelwatch.ops.ways import HUNTED, MAY_REFUSE, NEED_GPU, Mode

Trait = str | int
Traits = Mapping[str, Trait]

CALL, SEED = "call", "seed"
EVERY = "all"
"""Stands for every argument, in a trait that places one."""
PLACINGS = ("order", "offset", "sliced")
SEEDS = 1000


@dataclass(frozen=True)
class Contract:
    op: Op
    seed: int
    implementation: str | None = None
    """One of the op's named implementations."""

    @property
    def counts(self) -> Mapping[str, Axis]:
        return self.op.axes

    @property
    def options(self) -> Mapping[str, Option]:
        return self.op.all_options

    @cached_property
    def arguments(self) -> dict[str, Tensor]:
        """The tensors that are varied. Definitions hang on their order."""
        varied = [(name, tensor) for name, tensor in self.op.tensors.items() if tensor.rank and not tensor.fixed]
        return dict(sorted(varied, key=lambda pair: (pair[0] not in self.valued, not pair[1].written)))

    @cached_property
    def valued(self) -> dict[str, Tensor]:
        """Those whose values are varied too."""
        tensors = [(name, each) for name, each in self.op.tensors.items() if each.holds not in NEVER_HARD]
        return {
            name: each for name, each in tensors if each.rank and each.exponents and not (each.fixed or each.written)
        }

    @cached_property
    def base(self) -> Case:
        """The larger call. Fixed tolerances are set on calls like it, and a reference sets a limit for each call."""
        op = self.op
        case = Case(op.name, "", op.subject or BY_REFERENCE, self.spec_of(op.larger_sizes), self.seed)
        return case.variant("", implementation=self.implementation, limits_from_input=bool(op.reference))

    @property
    def length(self) -> str:
        return next(iter(self.counts))

    @cached_property
    def middle(self) -> Mapping[str, int]:
        return {self.length: self.counts[self.length].usual, **self.op.larger_sizes, **self.op.middle}

    @cached_property
    def ragged_middle(self) -> Mapping[str, int]:
        """With an odd length, if the op takes such lengths."""
        length, takes_odd = self.middle[self.length], any(size % 2 for size in self.counts[self.length].searched)
        return {**self.middle, self.length: length - (takes_odd and length % 2 == 0)}

    @cached_property
    def large_sizes(self) -> dict[str, Sequence[int]]:
        """Those past what a hunt draws, up to the middle size. They have gaps only if a hunt's have."""
        found: dict[str, Sequence[int]] = {}
        for name, middle in self.middle.items():
            small = set(self.counts[name].searched)
            step = math.gcd(middle, *small)
            is_dense = any({size + step, size + 2 * step, size + 3 * step} <= small for size in small)
            found[name] = range(max(small) + step, middle + 1, step) if is_dense else [middle] * (middle not in small)
        return found

    @property
    def least(self) -> Traits:
        return {name: min(count.searched) for name, count in self.counts.items()}

    @property
    def most(self) -> Traits:
        return {name: max(count.searched) for name, count in self.counts.items()}

    @cached_property
    def ways(self) -> dict[str, dict[str, Any]]:
        """The ways of calling that a hunt tries, as changes to a case."""
        ways: dict[str, dict[str, Any]] = {mode.value: {"mode": mode} for mode in HUNTED}
        ways |= {name: {"aliases": group} for name, group in self.op.aliases.items()}
        for axis in self.op.independent_axes:
            ways[f"{axis}-others"] = {"mode": Mode.OTHER_NEIGHBOURS, "axis": axis}
            ways[f"{axis}-nan"] = {"mode": Mode.NAN_NEIGHBOURS, "axis": axis}
        return ways

    @cached_property
    def choices(self) -> dict[str, Sequence[Trait]]:
        """Every trait that a hunt may draw, with its values from the simplest on."""
        choices: dict[str, Sequence[Trait]] = {
            name: (True,) for name, option in self.options.items() if option.fields.keys() - self.counts.keys()
        }
        choices[CALL] = tuple(self.ways)
        for name, tensor in self.valued.items():
            choices[name] = (*map(str, tensor.searched), *(form.value for form in Form if form is not Form.DRAWN))
            choices[f"{name}.peak"] = [power(each, sign) for each in tensor.exponents for sign in (1, -1)]
        ranks = {name: tensor.rank for name, tensor in self.arguments.items()}
        for name, rank in ({EVERY: max(ranks.values(), default=0)} | ranks).items():
            if rank > 1:
                choices[f"{name}.order"] = _orders(rank)
                choices[f"{name}.sliced"] = range(1, rank)
            choices[f"{name}.offset"] = (1, 2, 3, 4, 8)
        return choices | {name: sorted(count.searched) for name, count in self.counts.items()} | {SEED: range(1, SEEDS)}

    def case(self, name: str, traits: Traits, **changes: Any) -> Case:
        """`changes` go to the case itself."""
        changes = (self.ways[str(traits[CALL])] if CALL in traits else {}) | changes
        options = [option for key, option in self.options.items() if key in traits]
        mode = changes.get("mode", Mode.PLAIN)
        if mode is Mode.AFTER_NAN:
            changes = {"others": (self.spec_of(traits), self.spec_of(self.call_before(traits)))} | changes
        spec = self.spec_of(traits)
        if mode is Mode.INFERENCE and self.op.differentiated:
            spec = dataclasses.replace(spec, **{GRADIENTS: (), BACKWARD: ""})
        promised = (
            all(option.promised for option in options)
            and self.allows_strides(traits)
            and self.promises(mode)
            and not changes.get("aliases")
            and all(map(self._is_promised, (spec, *changes.get("others", ()))))
        )
        derived: dict[str, Any] = {
            "spec": spec,
            "seed": self.seed + int(traits.get(SEED, 0)),
            "values": tuple((key, Values(str(traits[key]))) for key in self.arguments if _is_hard(traits.get(key))),
            "fills": self._fills(traits),
            "placements": self._placements(traits),
            "needs_gpu": mode in NEED_GPU,
            "promised": promised,
            "limits_from_input": True,
        }
        return dataclasses.replace(self.base, name=name, **(derived | changes))

    def promises(self, mode: Mode) -> bool:
        return mode not in MAY_REFUSE and not (self.op.may_refuse and mode in (Mode.GRAPH, Mode.OTHER_NEIGHBOURS))

    def _is_promised(self, spec: Spec) -> bool:
        usual = self.base.spec
        return not self.op.may_refuse or all(spec[name] == usual[name] for name in self.op.fields if name != BACKWARD)

    def call_before(self, traits: Traits) -> Traits:
        """What an after-NaN call follows. A longer call leaves more behind than this one overwrites."""
        return {key: value for key, value in traits.items() if key != CALL} | {self.length: self.most[self.length]}

    @cached_property
    def placings(self) -> dict[str, list[Trait]]:
        """Each trait that places a tensor in memory, with those of its values that the op must answer, if any."""
        return {
            key: [value for value in values if self.allows_strides({key: value})]
            for key, values in self.choices.items()
            if key.endswith(PLACINGS)
        }

    def allows_strides(self, traits: Traits) -> bool:
        return all(Strides(self.arguments[each.name].strides).allow(each) for each in self._placements(traits))

    def spec_of(self, traits: Traits) -> Spec:
        chosen = dict(self.fields_of(traits))
        if not self.op.spec:  # Some classes ask for sizes of their own, such as a length of 9.
            chosen |= {name: self.counts[name].allowed(chosen[name]) for name in self._unlisted(traits)}
        return self.op.new_spec(self.op.spec_class.varied(chosen))

    def _unlisted(self, traits: Traits) -> list[str]:
        """The axes for which these traits have a size that the op does not name."""
        named = (self.op.larger, self.middle, self.ragged_middle)
        return [
            name
            for name, axis in self.counts.items()
            if name in traits
            and traits[name] not in (*(axis.listed or ()), *(sizes.get(name) for sizes in named), PAST_GRID)
            and traits[name] not in self.large_sizes.get(name, ())
        ]

    def fields_of(self, traits: Traits) -> Fields:
        fields: dict[str, Any] = {name: count.usual for name, count in self.counts.items()}
        if axis := self.ways.get(str(traits.get(CALL)), {}).get("axis"):
            fields |= self.op.independent_axes[axis]
        for name, option in self.options.items():
            fields |= option.fields if name in traits else {}
        return fields | {name: traits[name] for name in self.counts if name in traits}

    def _fills(self, traits: Traits) -> tuple[Fill, ...]:
        fills = []
        for name in self.arguments:
            word, peak = traits.get(name), traits.get(f"{name}.peak")
            if word or peak:
                form = Form(str(word)) if word and not _is_hard(word) else Form.DRAWN
                fills.append(Fill(name, form, _POWERS[str(peak)] if peak else None))
        return tuple(fills)

    def _placements(self, traits: Traits) -> tuple[Placement, ...]:
        placements = []
        for name, argument in self.arguments.items():
            digits, offset, sliced = (
                traits.get(f"{name}.{key}") or traits.get(f"{EVERY}.{key}", 0) for key in PLACINGS
            )
            order = tuple(int(digit) for digit in str(digits or "") if int(digit) < argument.rank)
            if order or offset or sliced:
                placements.append(Placement(name, order, int(offset), min(int(sliced), argument.rank - 1)))
        return tuple(placements)


def power(exponent: int, sign: int = 1) -> str:
    """A peak, as a trait."""
    return f"{'minus-' * (sign < 0)}2e{exponent}"


_POWERS = {power(exponent, sign): sign * 2.0**exponent for exponent in range(-126, 128) for sign in (1, -1)}


def _orders(rank: int) -> list[str]:
    """Past four dimensions there are hundreds, so only those that swap two are taken."""
    moved = {order: sum(at != each for at, each in enumerate(order)) for order in permutations(range(rank))}
    return ["".join(map(str, order)) for order, count in moved.items() if count and (rank <= 4 or count == 2)]


def _is_hard(word: Trait | None) -> bool:
    return word in tuple(Values)
