"""Sage2's settings, and what a call of each op has besides its declaration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, FiniteFloat, PositiveInt

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention_cases import MOST_SCORES_ON_CPU
from kernelwatch.kernels.qkv_files import require_qkv_file
from kernelwatch.ops import KernelOptions, Spec
from kernelwatch.ops.kernel import Seed
from kernelwatch.ops.spec import Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath

HERE = "kernelwatch.kernels.sage2"
IN_FLOAT16 = ("sm86", "sm80")
_MOST_IN_GRID = 65_535


class Sage2Options(KernelOptions):
    lengths: list[PositiveInt] = Field(
        default=[1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 37760, 37761, 37810], min_length=1
    )
    tokens: int = Field(default=37810, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: Seed = 440420
    qkv_file: SettingsPath | None = None
    fixtures: SettingsPath | None = None

    def check_files(self) -> None:
        if self.qkv_file:
            require_qkv_file(self.qkv_file)
        if self.fixtures and not Path(self.fixtures, "manifest.json").is_file():
            raise UsageError(f"cannot read {self.fixtures}/manifest.json: no such file")


@dataclass(frozen=True)
class AttentionSpec(Spec):
    tokens: int
    kv_tokens: int | None = None
    batch: int = 1
    heads: int = 2
    kv_heads: int | None = None
    head_dim: int = 128
    dtype: str = "bfloat16"
    layout: Literal["HND", "NHD"] = "NHD"
    causal: bool = False
    lse: bool = False
    scale: FiniteFloat | None = None
    pointing: float = 0
    """If set, each query is this multiple of one key, so that every key decides some row."""
    file: str | None = None
    masked: bool = False
    mask_type: str = "bool"

    @staticmethod
    def varied(chosen: dict[str, Any]) -> Fields:
        """`group` is the most query heads that share one of k and v, and `keys` is 0 if it is the same as `tokens`."""
        group, keys, heads = chosen.pop("group"), chosen.pop("keys"), chosen["heads"]
        kv_heads = heads // max(size for size in range(1, group + 1) if heads % size == 0)
        kv_tokens = None if chosen.get("causal") else keys or None
        return chosen | {"kv_heads": kv_heads if kv_heads < heads else None, "kv_tokens": kv_tokens}

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, Any]) -> Fields:
        heads, kv_heads, scale = found["heads"], found["kv_heads"], found["scale"]
        if heads % kv_heads:
            raise UnfitError(
                f"in the layout {found['layout']}, q has {heads} heads, which k's {kv_heads} do not divide"
            )
        if scale == 0 or found["masked"]:
            raise UnfitError("its scale is zero" if scale == 0 else "it has a mask")
        is_usual = scale is None or math.isclose(scale, found["head_dim"] ** -0.5, rel_tol=1e-9)
        return found | {"scale": None if is_usual else scale}

    @property
    def is_promised(self) -> bool:
        is_square = self.kv_tokens in (None, self.tokens)
        return (
            8 <= self.head_dim <= 128
            and (is_square or not self.causal)
            and max(self.batch, self.heads) <= _MOST_IN_GRID
        )

    @property
    def is_too_slow_for_cpu(self) -> bool:
        return self.batch * self.heads * self.tokens * (self.kv_tokens or self.tokens) > MOST_SCORES_ON_CPU

    def traits(self) -> dict[str, object]:
        keys = self.kv_tokens or self.tokens
        return {
            "kv_tokens": keys,
            "kv_heads": None,
            "mask_type": self.mask_type if self.masked else None,
            "grouped heads": self.kv_heads not in (None, self.heads),
            "unequal lengths": keys != self.tokens,
        }


@dataclass(frozen=True)
class PrepareSpec(Spec):
    tokens: int
    batch: int = 1
    heads: int = 3
    head_dim: int = 128
    dtype: str = "bfloat16"
    needs_upstream: bool = False
    file: str | None = None

    @property
    def is_promised(self) -> bool:
        return self.head_dim in (64, 128)


@dataclass(frozen=True)
class FixtureSpec(Spec):
    folder: str | None = None
