"""A workload as a plan holds it: each call's shapes and keywords, and where its values are. It holds no values."""

import hashlib
import json
import math
import re
from typing import Annotated, Literal, Self
from unicodedata import category

from pydantic import Field, JsonValue, NonNegativeInt, model_validator

from kernelwatch.support.records import Document, Record

MOST_CALLS = 10_000
MOST_JSON_BYTES, MOST_TENSOR_BYTES, MOST_SPAN_BYTES = 2**20, 16 * 2**30, 32 * 2**30
_LONGEST_NAME = 160

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class UnfitError(Exception):
    """The op takes no such call, or cannot judge it."""


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def safe_name(text: str) -> str:
    """As part of a case's id and of a folder's name, with nothing that a glob or a list of globs would read."""
    return re.sub(r"[^\w.@+=-]", "_", text, flags=re.ASCII)[-_LONGEST_NAME:].lstrip(".") or "_"


def distinct_name(text: str) -> str:
    """As safe, but it keeps the letters of every script, and no other text gives it."""
    kept = (each if re.fullmatch(r"[\w.@+=-]", each) or category(each).startswith("M") else "_" for each in text)
    name = "".join(kept).encode()[-_LONGEST_NAME:].decode(errors="ignore").lstrip(".")
    return name if name == text else f"{name}-{digest_of(text)[:8]}"


class SavedTensor(Record):
    name: str
    shape: list[NonNegativeInt]
    dtype: str | None = None
    """None, in a list of shapes, is the type that the op usually gets."""
    strides: list[NonNegativeInt] | None = None
    offset: NonNegativeInt = 0
    integers: list[int] | None = None
    """The values of a tensor that only describes a shape, as the bounds of packed sequences do."""
    has_values: bool = False

    @property
    def element_size(self) -> int:
        bits = re.search(r"\d+", self.dtype or "bfloat16")
        return int(bits[0]) // 8 if bits else 1

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element_size

    @property
    def has_contiguous_rows(self) -> bool:
        return self.strides is None or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.strides or (), strict=False)
        return all(size == 1 or stride == math.prod(self.shape[i + 1 :]) for i, (size, stride) in enumerate(steps))

    @model_validator(mode="after")
    def _strides_suit_the_shape(self) -> Self:
        if self.strides is None:
            return self
        if len(self.strides) != len(self.shape):
            raise ValueError(f"{self.name} has {len(self.shape)} dimensions, but {len(self.strides)} strides")
        span = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if 0 < stride < span and size > 1:
                raise ValueError(f"the strides of {self.name} make its elements overlap")
            span += stride * max(size - 1, 0)
        if (self.offset + span) * self.element_size > MOST_SPAN_BYTES:
            raise ValueError(f"the strides of {self.name} span more than the limit of {MOST_SPAN_BYTES >> 30} GiB")
        return self


class Argument(Record):
    """A tensor, by its name, or else a plain value."""

    tensor: str | None = None
    value: JsonValue = None


class SavedCall(Record):
    name: str
    spare_name: str | None = None
    """Takes the place of a name that has lost characters, should another call have the same."""
    slot: str
    arguments: list[Argument] = []
    keywords: dict[str, Argument] = {}
    tensors: dict[str, SavedTensor] = {}
    sha256: Sha256 | None = None
    """Of its file of values. A call that is only shapes has none."""
    file: str | None = None
    """A path, or `store:KEY`."""
    described_in: str = ""
    made_as: str | None = None
    """For a saved failure, the id of its case, which says how the call must be made."""
    layer: str = ""
    kind: str = ""
    """Captured calls of one kind have the same keywords and types, and sizes within a factor of two."""
    cast_from: str | None = None
    count: float = Field(default=1, gt=0, allow_inf_nan=False)
    """How many of the model's calls it stands for."""

    def named(self, text: str) -> Self:
        self.name = safe_name(text)
        self.spare_name = None if self.name == text else distinct_name(text)
        return self

    @property
    def digest(self) -> str:
        """Of all that decides the answer, and of nothing that says where the call lies."""
        return digest_of(self.model_dump(include={"slot", "arguments", "keywords", "tensors", "sha256", "made_as"}))


class LeftOut(Record):
    slot: str
    reason: str
    count: NonNegativeInt


class Workload(Document):
    format_version: Literal[1] = 1
    name: str
    calls: list[SavedCall] = Field(max_length=MOST_CALLS)
    left_out: list[LeftOut] = []
    """The model's calls that no saved one stands for."""
    layers: dict[str, int] = {}
    """By op, how many layers the capture counted, saved or not."""
    remarks: list[str] = []

    def unsaved_layers(self, slot: str) -> int:
        return max(self.layers.get(slot, 0) - len({call.layer for call in self.calls if call.slot == slot}), 0)

    @property
    def digest(self) -> str:
        calls = sorted((call.name, call.digest, call.layer, call.count) for call in self.calls)
        return digest_of([calls, [each.model_dump() for each in self.left_out]])[:32]
