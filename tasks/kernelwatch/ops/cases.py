"""A case, and the classes of cases that a kernel can opt in to."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from kernelwatch.support.errors import UsageError, unknown


class Mode(StrEnum):
    """How the harness calls the function."""

    PLAIN = "plain"
    REPEAT = "repeat"
    GUARD_BANDS = "guard-bands"
    SIDE_STREAM = "side-stream"
    GRAPH = "graph"
    EQUALS_CONTIGUOUS = "equals-contiguous"
    OTHER_NEIGHBOURS = "other-neighbours"
    NAN_NEIGHBOURS = "nan-neighbours"
    AFTER_NAN = "after-nan"
    REWRITTEN = "rewritten"
    KEPT = "kept"
    MANY_CALLS = "many-calls"
    MANY_LENGTHS = "many-lengths"
    TORCH_STATE = "torch-state"
    TAKES_EFFECT = "takes-effect"
    THREAD = "thread"
    INFERENCE = "inference"
    COMPILE = "compile"
    COMPILE_FULLGRAPH = "compile-fullgraph"
    SANITIZER = "sanitizer"


class Layout(StrEnum):
    """Where the harness puts the inputs that may be views."""

    CONTIGUOUS = "contiguous"
    FUSED = "fused"
    PAST_2_31 = "past-2e31"
    PAST_2_32 = "past-2e32"
    SAVED = "saved"
    """Every tensor has the strides that it was saved with."""


class Values(StrEnum):
    """Hard values that the harness writes into an input."""

    ZERO_CHANNEL = "zero-channel"
    ZERO_BLOCK = "zero-block"
    COLLINEAR = "collinear"
    OFFSET = "offset"
    OUTLIERS = "outliers"
    SMALL_ROWS = "small-rows"
    CHANNEL_RANGE = "channel-range"
    HUGE = "huge"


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


@dataclass(frozen=True)
class Saved:
    """The workload's call that a case makes."""

    digest: str
    file: str | None
    """A path or `store:KEY`. With none, the values are drawn."""
    sha256: str | None
    keys: Mapping[str, str]
    """Each input's key in that file."""
    strides: Mapping[str, tuple[Sequence[int], int]] = dataclasses.field(default_factory=dict)
    """Of each input and buffer, with its offset."""
    made_as: str | None = None
    """For a saved failure, the id of the case that failed."""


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
    """A dataclass that the subject reads."""
    seed: int = 0
    mode: Mode = Mode.PLAIN
    layout: Layout = Layout.CONTIGUOUS
    values: tuple[tuple[str, Values], ...] = ()
    """Pairs of an input's name and the hard values to write into it."""
    keywords: tuple[str, ...] = ()
    """Keyword arguments that a build may lack."""
    timed: bool = False
    full_size: bool = False
    needs_gpu: bool = False
    memory_gib: int = 0
    promised: bool = True
    """False outside the slot's contract, where the function may refuse by raising. It may never be wrong."""
    path: str | None = None
    """One of the slot's dispatch paths or named implementations, to call in place of its function."""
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
    own_inputs: bool = False
    """Its tensors are a user's. They are private, the emulation alone sets its limits, and its loss is recorded."""
    warm: bool = False
    """It is timed with the L2 cache left as the call before left it."""

    def __post_init__(self) -> None:
        """An unknown word would match nothing, and leave the inputs as they were drawn."""
        for kind, words in ((Values, [word for _, word in self.values]), (Form, [fill.form for fill in self.fills])):
            for word in set(words) - set(kind) if words else ():
                raise UsageError(f"{self.id}: {unknown('values', word, kind)}")

    @property
    def callee(self) -> str:
        """The slot, or `SLOT@PATH`."""
        return f"{self.slot}@{self.path}" if self.path else self.slot

    @property
    def id(self) -> str:
        return f"{self.callee}/{self.name}"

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


def execution_cases(case: Case) -> list[Case]:
    """The ways of calling that every slot must survive."""
    return [
        case.variant(f"execution/{mode}", mode=mode, needs_gpu=mode in (Mode.SIDE_STREAM, Mode.GRAPH))
        for mode in (Mode.REPEAT, Mode.GUARD_BANDS, Mode.SIDE_STREAM, Mode.GRAPH)
    ]


def view_cases(case: Case) -> list[Case]:
    """Views of a fused buffer, and of ones whose rows lie so far apart that 32-bit offsets overflow."""
    memory = {Layout.FUSED: 0, Layout.PAST_2_31: 8, Layout.PAST_2_32: 12}
    return [
        case.variant(f"views/{layout}", mode=Mode.EQUALS_CONTIGUOUS, layout=layout, memory_gib=gib)
        for layout, gib in memory.items()
    ]


def large_offset_cases(case: Case) -> list[Case]:
    """Real fused-QKV buffers of 56 heads of 128, just past 2^31 and 2^32 elements."""
    return [
        case.variant(
            f"large/{tokens}",
            {"tokens": tokens, "heads": 56},
            mode=Mode.EQUALS_CONTIGUOUS,
            layout=Layout.FUSED,
            full_size=True,
            memory_gib=gib,
        )
        for tokens, gib in ((102_400, 22), (200_704, 42))
    ]


def value_cases(case: Case, patterns: Mapping[str, Iterable[Values]]) -> list[Case]:
    """One case for each input and each kind of hard values listed for it."""
    return [
        case.variant(f"values/{name}-{pattern}", values=((name, pattern),))
        for name, listed in patterns.items()
        for pattern in listed
    ]
