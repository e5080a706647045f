"""The parts of an op's declaration. Shapes and values are Python expressions over its axes and plain arguments."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, StrEnum
from typing import Any

from kernelwatch.ops.cases import Placement, Values
from kernelwatch.ops.spec import Fields, Spec, dimensions_of, evaluate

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
FOR_QUANTIZERS = tuple(each for each in Values if each in (*HARD_VALUES, Values.CHANNEL_RANGE, Values.HUGE))
PAST_GRID = 65_537
"""A launch grid's second and third dimensions end before this."""
FLOAT_TYPES = ("bfloat16", "float16", "float32")
TYPES = (*FLOAT_TYPES, "float64", "float8_e4m3fn", "float8_e5m2", "int64", "int32", "int8", "uint8", "bool")
ANY_FLOAT = "float"
"""As an output's type, it lets the function return any type of floats. The call's own type sets the limits."""
LINEAR = "a chosen linear layer"
"""Among a capture's adapters, this stands for the call of each layer that `--linear` picks."""

_EDGES = (17, 63, 65, 129)  # Beside the usual widths of vectors and tiles.


class Strides(StrEnum):
    """The strides of a tensor that the function must accept. It may refuse others, and may never be wrong on them."""

    CONTIGUOUS = "contiguous"
    CONTIGUOUS_ROWS = "contiguous-rows"
    """Any, if the last dimension is contiguous."""
    ANY = "any"

    def allow(self, placement: Placement) -> bool:
        """No op promises an odd start, since vector loads are everywhere."""
        order = list(placement.order)
        if self is Strides.CONTIGUOUS:
            return order == sorted(order) and not (placement.offset or placement.sliced)
        return not placement.offset and (self is Strides.ANY or order[-1:] == sorted(order)[-1:])


class Holds(StrEnum):
    """What must be true of an input's values, however they are varied."""

    REALS = "reals"
    LOGITS = "logits"
    """Reals, of which minus infinity leaves some out."""
    POSITIVES = "positives"
    NEGATIVES = "negatives"
    FRACTIONS = "fractions"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "log-probabilities"
    UNIT_ROWS = "unit-rows"
    MASK = "mask"
    INDICES = "indices"
    SORTED_INDICES = "sorted-indices"
    DISTINCT_INDICES = "distinct-indices"
    BOUNDS = "bounds"
    CODES = "codes"
    """Any of the values that it has in the op's example, or with none, any integers of its type."""
    EXAMPLE = "example"
    """Just what the op's example gives at the call's sizes."""


LIMITED = (Holds.INDICES, Holds.SORTED_INDICES, Holds.DISTINCT_INDICES, Holds.BOUNDS)
NEVER_HARD = (*LIMITED, Holds.CODES, Holds.EXAMPLE)


@dataclass(frozen=True)
class Tensor:
    shape: str
    dtype: str | None = None
    """A type's name, or an expression that gives one. None is the call's own type."""
    _: KW_ONLY
    strides: Strides | str = Strides.CONTIGUOUS
    exponents: Sequence[int] = (-10, 3, 8)
    """Powers of two for its largest magnitude, in rising order. With none, its values are never varied."""
    listed: Sequence[Values | str] = HARD_VALUES
    """The hard values that each get a case."""
    searched: Sequence[Values | str] = HARD_VALUES
    """Those that a hunt may write."""
    written: bool = False
    """The function writes an output into it, and does not read it."""
    when: str = "True"
    """Otherwise the call has None in its place."""
    optional: bool = False
    """It is left out in place of being None, and a build may lack the keyword."""
    fixed: bool = False
    """Neither its values nor its place in memory are varied."""
    holds: Holds | str = Holds.REALS
    scale: float = 1
    """The usual magnitude of its values. For a mask of floats, what it subtracts, if that is not infinity."""
    limit: str = ""
    """An expression for the size that its indices stay below, or at which its bounds end."""
    skips: str = ""
    """An expression for the index that means "none". For bounds, for whether a span is empty."""
    gradient: bool = False
    """An input's gradient is checked, and an output is given an upstream one."""

    @property
    def rank(self) -> int:
        return len(dimensions_of(self.shape))

    def sizes(self, spec: Spec) -> list[int]:
        return [evaluate(dimension, spec) for dimension in dimensions_of(self.shape, spec)]


class _Unset(Enum):
    NO_DEFAULT = "no default"


NO_DEFAULT = _Unset.NO_DEFAULT


@dataclass(frozen=True)
class Value:
    """An argument that is no tensor. A plain `1e-6` under the name `eps` is short for `Value("eps", 1e-6)`."""

    expression: str
    default: Any = NO_DEFAULT
    """What a call has if it does not say."""
    optional: bool = False
    """It is passed only when it differs from that, and a build may lack the keyword."""

    def of(self, spec: Spec) -> Any:
        value = evaluate(self.expression, spec)
        return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class Axis:
    """A size, such as the number of heads."""

    usual: int
    searched: Sequence[int] = LENGTHS
    """A hunt draws from these alike, so list a size several times to make it likelier."""
    listed: Sequence[int] | None = None
    """Each of these gets a case. By default they are the least, the most, and some beside the widths of tiles."""

    def __post_init__(self) -> None:
        if self.searched is LENGTHS and self.usual > max(LENGTHS):
            object.__setattr__(self, "searched", (*LENGTHS, *range(self.usual - 63, self.usual + 2)))

    @property
    def sizes_to_list(self) -> Sequence[int]:
        if self.listed is not None:
            return self.listed
        return sorted({min(self.searched), max(self.searched), *map(self.allowed, _EDGES)} - {self.usual})

    def allowed(self, size: int) -> int:
        """The next size that it may have, or else its largest."""
        return min((each for each in (*self.searched, self.usual) if each >= size), default=max(self.searched))


@dataclass(frozen=True)
class Option:
    fields: Fields
    """The sizes and plain arguments that it sets. Two options that set the same one are never paired."""
    masks_or_scales: bool = False
    """Then it must change the output, and each input's whole range is tried under it."""
    promised: bool = True
    """Otherwise the function may refuse it."""


@dataclass(frozen=True)
class NamedImplementation:
    """A function with fixed keywords, checked beside the op's own as `OP@NAME`. Architectures are 89 for sm_89."""

    name: str
    function: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    runs_on: Container[int] = range(1000)
    picked_on: Container[int] = ()
    """There the op's own function calls this one, and so has its known failures."""
    is_shipped: bool = True
    """It comes with the kernel, and not from the settings."""


@dataclass(frozen=True)
class Capturing:
    """What a capture needs besides the op's arguments."""

    adapters: Mapping[str, str] = field(default_factory=dict)
    """For other functions, the `module:function` that does their job. It is handed the op, and then their arguments."""
    mend: str | None = None
    """A `module:function` that is handed the op and an adapter's keywords, and makes of them calls that it takes."""
    exact: str | None = None
    """For an op with no reference, a function with its arguments that loses nothing. A model's exact pass calls it."""
    ignored: Sequence[str] = ()
    """Keywords that choose among implementations, and do not change the right answer."""
