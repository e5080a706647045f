"""Sol-Attn's settings, and what a call has besides its declaration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, field_validator, validate_call

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention_cases import MOST_SCORES_ON_CPU
from kernelwatch.kernels.qkv_files import require_qkv_file
from kernelwatch.ops import KernelOptions, Spec
from kernelwatch.ops.kernel import Seed
from kernelwatch.ops.spec import Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath

SAGE2 = "sage2"
BY_POINTERS = "sm120"
"""The kernels that read through pointers, where Hopper's use the tensor memory accelerator."""
BLOCK = 64
ALL_EXACT = -1e4
Int8Mode = Literal["off", "qk", "qk_pv"]
SinkMode = Literal["off", "exact_kv", "exact_kv_and_rows"]
Blocks = tuple[NonNegativeInt, NonNegativeInt] | None


class SolOptions(KernelOptions):
    taus: list[float] = Field(default=[0.0, 0.4, 0.8, 1.0, 1.3], min_length=1)
    sinks: list[SinkMode] = Field(default=["off", "exact_kv", "exact_kv_and_rows"], min_length=1)
    int8_modes: list[Int8Mode] = Field(default=["off", "qk", "qk_pv"], min_length=1)
    conditioning_tokens: int = Field(default=514, gt=0)
    frames: int = Field(default=37, gt=0)
    frame_height: int = Field(default=24, gt=0)
    frame_width: int = Field(default=42, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: Seed = 440420
    error_budget: float = Field(default=0.15, gt=0)
    qkv_file: SettingsPath | None = None
    against: str = SAGE2

    @field_validator("against")
    @classmethod
    def _is_dense_attention(cls, name: str) -> str:
        if name not in (SAGE2, "pytorch") and name.partition("@")[0] != "sage2.attention":
            raise ValueError('choose "sage2", "pytorch", "sage2.attention" or "sage2.attention@NAME"')
        return name

    def callees(self) -> list[str]:
        return [self.against] if "." in self.against else []

    def check_files(self) -> None:
        if self.qkv_file and (tokens := require_qkv_file(self.qkv_file)) <= self.conditioning_tokens:
            raise UsageError(f"{self.qkv_file} has {tokens} tokens, no more than kernels.sol.conditioning_tokens")


@dataclass(frozen=True)
class SolSpec(Spec):
    tokens: int
    heads: int = 2
    batch: int = 1
    conditioning: int = 130
    frame: tuple[int, int] | None = None
    """Height and width in tokens. Without it the inputs are Gaussian, on which any wrong route is plain."""
    tau: float = 0.5
    threshold: str = "diag"
    int8: Int8Mode | Literal["pv"] = "off"
    sink: SinkMode = "off"
    first_sink_block: int = 0
    scale: float | None = None
    beside_sage2: bool = False
    """It is timed beside the dense attention that the settings name."""
    file: str | None = None
    sinks: tuple[int, int, int, int] | None = None
    """`sink_blocks` and then `sink_q` as a caller gave them, in place of `sink`."""

    @staticmethod
    def varied(chosen: dict[str, Any]) -> Fields:
        """The sinks stay inside the sequence."""
        int8 = _int8_mode(chosen.pop("qk", False), chosen.pop("pv", False))
        conditioning = min(chosen["conditioning"], chosen["tokens"])
        room = -(-chosen["tokens"] // BLOCK) + -conditioning // BLOCK
        return chosen | {
            "int8": int8,
            "conditioning": conditioning,
            "first_sink_block": min(chosen["first_sink_block"], room),
        }

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, Any]) -> Fields:
        if found["scale"] == 0:
            raise UnfitError("its scale is zero")
        return found | fields_of_keywords(**found, thresh_type=found["threshold"])

    @property
    def is_too_slow_for_cpu(self) -> bool:
        return self.batch * self.heads * self.tokens**2 > MOST_SCORES_ON_CPU

    @property
    def sink_blocks(self) -> tuple[int, int]:
        if self.sinks:
            return self.sinks[:2]
        first = self.first_sink_block
        return (0, 0) if self.sink == "off" else (first, first + -(-self.conditioning // BLOCK))

    @property
    def sink_q(self) -> tuple[int, int]:
        if self.sinks:
            return self.sinks[2:]
        return self.sink_blocks if self.sink == "exact_kv_and_rows" else (0, 0)


def _int8_mode(qk: bool, pv: bool) -> str:
    return "_".join(["qk"] * qk + ["pv"] * pv) or "off"


@validate_call
def fields_of_keywords(
    *,
    tau: FiniteFloat,
    scale: FiniteFloat | None,
    thresh_type: Literal["diag", "exact"],
    int8_qk: bool,
    int8_pv: bool,
    sink_blocks: Blocks,
    sink_q: Blocks,
    **others: object,
) -> dict[str, Any]:
    sinks = (*(sink_blocks or (0, 0)), *(sink_q or (0, 0)))
    return {"tau": tau, "scale": scale, "threshold": thresh_type, "int8": _int8_mode(int8_qk, int8_pv), "sinks": sinks}
