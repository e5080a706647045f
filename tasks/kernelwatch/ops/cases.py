"""A case: one named, seeded call, as plain data."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from kernelwatch.ops.ways import Mode


class Layout(StrEnum):
    """Where the inputs that may be views lie."""

    CONTIGUOUS = "contiguous"
    FUSED = "fused"
    PAST_2_31 = "past-2e31"
    PAST_2_32 = "past-2e32"
    SAVED = "saved"
    """Every tensor has the strides that it was saved with."""


class Values(StrEnum):
    """Hard values that are written into an input."""

    ZERO_CHANNEL = "zero-channel"
    ZERO_BLOCK = "zero-block"
    COLLINEAR = "collinear"
    OFFSET = "offset"
    OUTLIERS = "outliers"
    SMALL_ROWS = "small-rows"
    CHANNEL_RANGE = "channel-range"
    HUGE = "huge"
    LARGE_MEAN = "large-mean"
    MINUS_INFINITY = "minus-infinity"


class Form(StrEnum):
    """What a whole input looks like."""

    DRAWN = "drawn"
    ONE_SIGN = "one-sign"
    REPEATED = "repeated"
    """Every row is the first."""
    CONSTANT = "constant"
    ZERO = "zero"


class Fill(NamedTuple):
    """Applied to an input after its hard values."""

    name: str
    form: Form = Form.DRAWN
    peak: float | None = None
    """About the largest magnitude, as far as the type allows. A negative one flips every sign."""


class Placement(NamedTuple):
    """Where an input or buffer lies in its storage."""

    name: str
    order: tuple[int, ...] = ()
    """Its dimensions, from the largest stride to the smallest."""
    offset: int = 0
    sliced: int = 0
    """A dimension along which it is part of a wider tensor, as q is after a fused projection. 0 is none."""


class Given(NamedTuple):
    """Where a call's values are, if they are not drawn."""

    file: str
    """A safetensors file: a path, or `store:KEY`."""
    keys: Mapping[str, str]
    """Each input's key in it."""
    sha256: str | None = None
    is_transposed: bool = False
    """Each has its dimensions 1 and 2 the other way round."""


@dataclass(frozen=True)
class Saved:
    """The workload's call that a case makes."""

    digest: str
    strides: Mapping[str, tuple[Sequence[int], int]] = dataclasses.field(default_factory=dict)
    """Of each input and buffer, with its offset."""
    made_as: str | None = None
    """For a saved failure, the id of the case that failed."""


MODEL = "model"
"""Follows the op in the id of a model's case."""
WARM = "+warm"
"""Ends the name of a case's warm twin."""


@dataclass(frozen=True)
class Case:
    """One named, seeded experiment. History hangs on `id` and `definition`."""

    slot: str
    name: str
    subject: str
    """The `Subject` class that builds the inputs and judges the outputs."""
    spec: Any
    """A `Spec`, with the call's sizes and options."""
    seed: int = 0
    mode: Mode = Mode.PLAIN
    layout: Layout = Layout.CONTIGUOUS
    values: tuple[tuple[str, Values], ...] = ()
    """Pairs of an input's name and the hard values to write into it."""
    timed: bool = False
    full_size: bool = False
    needs_gpu: bool = False
    memory_gib: int = 0
    promised: bool = True
    """False outside what the op promises, where the function may refuse by raising. It may never be wrong."""
    implementation: str | None = None
    """One of the op's named implementations, to call in place of its function."""
    fills: tuple[Fill, ...] = ()
    placements: tuple[Placement, ...] = ()
    aliases: tuple[str, ...] = ()
    """Inputs and buffers that are one tensor, with the values of the first."""
    axis: str | None = None
    """The independent axis along which neighbours are changed."""
    others: tuple[Any, ...] = ()
    """The specs of the other calls that the mode makes."""
    limits_from_input: bool = False
    """No tolerance was set on such inputs, so limits widen to what the subject's emulation needs on them."""
    saved: Saved | None = None
    given: Given | None = None
    own_inputs: bool = False
    """Its tensors are a user's. They are private, the emulation alone sets its limits, and its loss is recorded."""
    model: str | None = None
    """A function that runs a user's model. The case is then a whole pass, with the op's function swapped in."""
    warm: bool = False
    """It is timed with the L2 cache left as the call before left it."""

    @property
    def callee(self) -> str:
        """The op, or `OP@NAME`."""
        return f"{self.slot}@{self.implementation}" if self.implementation else self.slot

    @property
    def id(self) -> str:
        return f"{self.callee}/{self.name}"

    @property
    def varied_values(self) -> set[str]:
        """The inputs that are not left as they were drawn."""
        return {name for name, _ in self.values} | {fill.name for fill in self.fills}

    @cached_property
    def definition(self) -> str:
        """Changes when the experiment does. Defaults are left out, so that a new field keeps old history."""
        parts = [self.id, _without_defaults(self.spec), self.seed, self.mode, self.layout, self.values]
        rare = [self.fills, self.placements, self.aliases, self.axis, list(map(_without_defaults, self.others))]
        saved = [self.saved.digest] if self.saved else []
        return hashlib.sha256(json.dumps(parts + rare * any(rare) + saved, sort_keys=True).encode()).hexdigest()[:12]

    def variant(self, name: str, spec: Mapping[str, Any] | None = None, **changes: Any) -> "Case":
        """The same case under another name, with some fields of its spec or of itself changed."""
        changed = dataclasses.replace(self.spec, **(spec or {}))
        return dataclasses.replace(self, name=name, spec=changed, **changes)


def _without_defaults(spec: Any) -> dict[str, Any]:
    values = ((field, getattr(spec, field.name)) for field in dataclasses.fields(spec))
    return {field.name: value for field, value in values if value != field.default}
