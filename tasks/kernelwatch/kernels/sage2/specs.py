"""Sage2's settings, and the specs that its subjects read."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveInt

from kernelwatch.calls.tensor_files import require_qkv_file
from kernelwatch.ops import KernelOptions
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath

HERE = "kernelwatch.kernels.sage2"
FLOAT16_PATHS = ("sm86", "sm80")


class Sage2Options(KernelOptions):
    lengths: list[PositiveInt] = Field(
        default=[1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 37760, 37761, 37810], min_length=1
    )
    tokens: int = Field(default=37810, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: int = Field(default=440420, ge=0, lt=2**62)
    qkv_file: SettingsPath | None = None
    captured_tolerance_factor: float = Field(default=2.5, gt=0)
    fixtures: SettingsPath | None = None

    def check_files(self) -> None:
        if self.qkv_file:
            require_qkv_file(self.qkv_file)
        if self.fixtures and not Path(self.fixtures, "manifest.json").is_file():
            raise UsageError(f"cannot read {self.fixtures}/manifest.json: no such file")


@dataclass(frozen=True)
class AttentionSpec:
    tokens: int
    kv_tokens: int | None = None
    batch: int = 1
    heads: int = 2
    kv_heads: int | None = None
    head_dim: int = 128
    dtype: str = "bfloat16"
    layout: str = "NHD"
    causal: bool = False
    lse: bool = False
    scale: float | None = None
    pointing: float = 0
    """If set, each query is this multiple of one key, so that every key decides some row."""
    file: str | None = None
    masked: bool = False

    def traits(self) -> dict[str, object]:
        keys = self.kv_tokens or self.tokens
        return {
            "kv_tokens": keys,
            "kv_heads": None,
            "grouped heads": self.kv_heads not in (None, self.heads),
            "unequal lengths": keys != self.tokens,
        }


@dataclass(frozen=True)
class PrepareSpec:
    tokens: int
    batch: int = 1
    heads: int = 3
    head_dim: int = 128
    dtype: str = "bfloat16"
    needs_upstream: bool = False
    file: str | None = None


@dataclass(frozen=True)
class FixtureSpec:
    folder: str | None = None
