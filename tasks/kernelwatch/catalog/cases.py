"""A case, and the classes of cases that a kernel can opt in to."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any


class Mode(StrEnum):
    """How the harness calls the function."""

    PLAIN = "plain"
    REPEAT = "repeat"
    GUARD_BANDS = "guard-bands"
    SIDE_STREAM = "side-stream"
    GRAPH = "graph"
    EQUALS_CONTIGUOUS = "equals-contiguous"


class Layout(StrEnum):
    """Where the harness puts the inputs that may be views."""

    CONTIGUOUS = "contiguous"
    FUSED = "fused"
    PAST_2_31 = "past-2e31"
    PAST_2_32 = "past-2e32"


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

    @property
    def id(self) -> str:
        return f"{self.slot}/{self.name}"

    @cached_property
    def definition(self) -> str:
        """Changes when the experiment does. Defaults are left out, so that a new field keeps old history."""
        spec = {
            field.name: getattr(self.spec, field.name)
            for field in dataclasses.fields(self.spec)
            if getattr(self.spec, field.name) != field.default
        }
        text = json.dumps([self.id, spec, self.seed, self.mode, self.layout, self.values], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def variant(self, name: str, spec: Mapping[str, Any] | None = None, **changes: Any) -> "Case":
        """The same case under another name, with some fields of its spec or of itself changed."""
        changed = dataclasses.replace(self.spec, **(spec or {}))
        return dataclasses.replace(self, name=name, spec=changed, **changes)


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
        for tokens, gib in ((102_400, 30), (200_704, 60))
    ]


def value_cases(case: Case, patterns: Mapping[str, Iterable[Values]]) -> list[Case]:
    """One case for each input and each kind of hard values listed for it."""
    return [
        case.variant(f"values/{name}-{pattern}", values=((name, pattern),))
        for name, listed in patterns.items()
        for pattern in listed
    ]
