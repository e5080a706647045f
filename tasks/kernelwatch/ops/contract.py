"""A slot's contract: the calls that it must answer. It is also the space that cases and hunts are drawn from.

A call is described by its *traits*, which say how it differs from the usual call. `{"causal": True, "tokens": 9}`
has one option and one count. `Contract.choices` lists every trait.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import chain, permutations
from typing import Any

from kernelwatch.ops.cases import Case, Fill, Form, Mode, Placement, Values
from kernelwatch.support.errors import UsageError, unknown

Trait = str | int
Traits = Mapping[str, Trait]
Fields = Mapping[str, Any]

CALL, SEED = "call", "seed"
EVERY = "all"
"""Stands for every argument, in a trait that places one."""
PLACINGS = ("order", "offset", "sliced")
SEEDS = 1000
PAST_GRID = 65_537
# What a hunt may draw. Small values are likelier, since a call that costs half as much is made twice as often.
LENGTHS = (*range(1, 65), *range(1, 129), *range(1, 321), *[64, 128, 192, 256] * 4)
HEADS = (*range(1, 17), *range(1, 9), *range(1, 9), *range(1, 5))
BATCHES = (1, 1, 1, 1, 2, 2, 3, 3, 4)
HARD_VALUES = (
    Values.ZERO_CHANNEL,
    Values.ZERO_BLOCK,
    Values.OFFSET,
    Values.OUTLIERS,
    Values.SMALL_ROWS,
    Values.COLLINEAR,
)
_PLAIN_WAYS = (
    *(Mode.REPEAT, Mode.GUARD_BANDS, Mode.REWRITTEN, Mode.KEPT, Mode.AFTER_NAN),
    *(Mode.THREAD, Mode.INFERENCE, Mode.SIDE_STREAM, Mode.GRAPH),
)
_MAY_REFUSE = (Mode.NAN_NEIGHBOURS, Mode.COMPILE, Mode.COMPILE_FULLGRAPH)
_NEED_GPU = (Mode.SIDE_STREAM, Mode.GRAPH, Mode.SANITIZER)


@dataclass(frozen=True)
class Count:
    """A size, such as the number of heads."""

    usual: int
    listed: Sequence[int]
    """Each of these gets a case."""
    searched: Sequence[int]
    """A hunt draws from these alike, so list a value several times to make it likelier."""


@dataclass(frozen=True)
class Option:
    fields: Fields
    """What it sets in the spec. Two options that set one field are never paired."""
    keywords: tuple[str, ...] = ()
    """The keyword arguments that it needs, which a build may lack."""
    masks_or_scales: bool = False
    """Then it must change the output, and each input's whole range is tried under it."""
    promised: bool = True


class Strides(Enum):
    """The strides of an argument that the function must accept."""

    CONTIGUOUS = "contiguous"
    CONTIGUOUS_LAST_DIMENSION = "any, if the last dimension is contiguous"
    ANY = "any"

    def allow(self, placement: Placement) -> bool:
        """No contract promises an odd start, since vector loads are everywhere."""
        order = list(placement.order)
        if self is Strides.CONTIGUOUS:
            return order == sorted(order) and not (placement.offset or placement.sliced)
        return not placement.offset and (self is Strides.ANY or order[-1:] == sorted(order)[-1:])


@dataclass(frozen=True)
class Argument:
    """A tensor that the function is handed."""

    dimensions: int
    exponents: Sequence[int] = ()
    """Powers of two for its largest magnitude, in rising order. The first and last bound the supported range."""
    hard: Sequence[Values] = ()
    strides: Strides = Strides.CONTIGUOUS


@dataclass(frozen=True)
class Contract:
    base: Case
    """Gives the slot, the subject, the seed and every field of the spec that nothing below sets."""
    arguments: Mapping[str, Argument]
    counts: Mapping[str, Count]
    """The first is the length, which real callers change from call to call."""
    options: Mapping[str, Option] = field(default_factory=dict)
    independent: Mapping[str, Fields] = field(default_factory=dict)
    """The axes along which no member may affect another, each with the fields that give it several members."""
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Named groups of arguments for which real callers pass one tensor."""
    past_grid: Mapping[str, Traits] = field(default_factory=dict)
    """Named calls with a count past 65,535, which is as far as a launch grid's second and third dimensions go."""
    compiled_for: Sequence[str] = ()
    """The counts for each value of which the GPU kernel compiles. A hunt keeps those for many calls in a row."""
    spec: Callable[[Fields], Any] | None = None
    """Makes the spec from the counts and the options' fields, if they are not simply its own fields."""

    def __post_init__(self) -> None:
        """The arguments' names are the subject's, and only a worker can check those."""
        for name in self.compiled_for:
            self._require_known("count", name, self.counts)
        for name in chain(*self.past_grid.values()):
            self._require_known("trait", name, [*self.choices, *self.options])
        for word in chain(*(argument.hard for argument in self.arguments.values())):
            self._require_known("hard values", word, list(Values))
        usual = {name: count.usual for name, count in self.counts.items()}
        groups = [usual, *(option.fields for option in self.options.values()), *self.independent.values()]
        for name, fields in ((name, usual | dict(group)) for group in groups for name in group):
            if self.spec is None:
                self._require_known("field", name, [each.name for each in dataclasses.fields(self.base.spec)])
            elif not _is_read(name, fields, self.spec):
                raise UsageError(f"the contract of {self.base.slot} sets {name!r}, which changes nothing in its spec")

    def _require_known(self, what: str, name: str, choices: Collection[str]) -> None:
        if name not in choices:
            raise UsageError(f"the contract of {self.base.slot}: {unknown(what, name, choices)}")

    @property
    def length(self) -> str:
        return next(iter(self.counts))

    @property
    def least(self) -> Traits:
        return {name: min(count.searched) for name, count in self.counts.items()}

    @property
    def most(self) -> Traits:
        return {name: max(count.searched) for name, count in self.counts.items()}

    def on_path(self, path: str) -> "Contract":
        return dataclasses.replace(self, base=dataclasses.replace(self.base, path=path))

    @cached_property
    def ways(self) -> dict[str, dict[str, Any]]:
        """The ways of calling that a hunt tries, as changes to a case."""
        ways: dict[str, dict[str, Any]] = {mode.value: {"mode": mode} for mode in _PLAIN_WAYS}
        ways |= {name: {"aliases": group} for name, group in self.aliases.items()}
        for axis in self.independent:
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
        for name, argument in self.arguments.items():
            if argument.exponents:
                choices[name] = (*map(str, argument.hard), *(form.value for form in Form if form is not Form.DRAWN))
                choices[f"{name}.peak"] = [power(each, sign) for each in argument.exponents for sign in (1, -1)]
        ranks = {name: argument.dimensions for name, argument in self.arguments.items()}
        for name, rank in ({EVERY: max(ranks.values())} | ranks).items():
            if rank > 1:
                choices[f"{name}.order"] = ["".join(map(str, order)) for order in permutations(range(rank))][1:]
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
        promised = (
            all(option.promised for option in options)
            and self.allows_strides(traits)
            and mode not in _MAY_REFUSE
            and not changes.get("aliases")
        )
        derived = {
            "spec": self.spec_of(traits),
            "seed": self.base.seed + int(traits.get(SEED, 0)),
            "values": tuple((key, Values(str(traits[key]))) for key in self.arguments if _is_hard(traits.get(key))),
            "fills": self._fills(traits),
            "placements": self._placements(traits),
            "keywords": tuple(dict.fromkeys(chain(self.base.keywords, *(option.keywords for option in options)))),
            "needs_gpu": self.base.needs_gpu or mode in _NEED_GPU,
            "promised": promised,
        }
        return dataclasses.replace(self.base, name=name, limits_from_input=True, **(derived | changes))

    def call_before(self, traits: Traits) -> Traits:
        """What an after-NaN call follows. A longer call leaves more behind than this one overwrites."""
        return {key: value for key, value in traits.items() if key != CALL} | {self.length: self.most[self.length]}

    def allows_strides(self, traits: Traits) -> bool:
        return all(self.arguments[each.name].strides.allow(each) for each in self._placements(traits))

    def spec_of(self, traits: Traits) -> Any:
        fields = self.fields_of(traits)
        return self.spec(fields) if self.spec else dataclasses.replace(self.base.spec, **fields)

    def fields_of(self, traits: Traits) -> Fields:
        fields: dict[str, Any] = {name: count.usual for name, count in self.counts.items()}
        if axis := self.ways.get(str(traits.get(CALL)), {}).get("axis"):
            fields |= self.independent[axis]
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
            order = tuple(int(digit) for digit in str(digits or "") if int(digit) < argument.dimensions)
            if order or offset or sliced:
                placements.append(Placement(name, order, int(offset), min(int(sliced), argument.dimensions - 1)))
        return tuple(placements)


def power(exponent: int, sign: int = 1) -> str:
    """A peak, as a trait."""
    return f"{'minus-' * (sign < 0)}2e{exponent}"


_POWERS = {power(exponent, sign): sign * 2.0**exponent for exponent in range(-126, 128) for sign in (1, -1)}


def _is_read(name: str, fields: Fields, make_spec: Callable[[Fields], Any]) -> bool:
    """Whether anything comes of a value that nothing can use, or of none at all."""
    spec = make_spec(fields)
    try:
        others = ({**fields, name: object()}, {key: value for key, value in fields.items() if key != name})
        return any(make_spec(other) != spec for other in others)
    except Exception:
        return True


def _is_hard(word: Trait | None) -> bool:
    return word in tuple(Values)
