"""Sol-Attn's settings, and the specs that its subjects read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field, field_validator

from kernelwatch.calls.tensor_files import require_qkv_file
from kernelwatch.ops import KernelOptions
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath

SUBJECT = "kernelwatch.kernels.sol.attention:SolAttention"
SAGE2 = "sage2"
POINTER_PATH = "sm120"
"""The kernels that read through pointers, where Hopper's use the tensor memory accelerator."""
BLOCK = 64
ALL_EXACT = -1e4
Int8Mode = Literal["off", "qk", "qk_pv"]
SinkMode = Literal["off", "exact_kv", "exact_kv_and_rows"]


class SolOptions(KernelOptions):
    taus: list[float] = Field(default=[0.0, 0.4, 0.8, 1.0, 1.3], min_length=1)
    sinks: list[SinkMode] = Field(default=["off", "exact_kv", "exact_kv_and_rows"], min_length=1)
    int8_modes: list[Int8Mode] = Field(default=["off", "qk", "qk_pv"], min_length=1)
    conditioning_tokens: int = Field(default=514, gt=0)
    frames: int = Field(default=37, gt=0)
    frame_height: int = Field(default=24, gt=0)
    frame_width: int = Field(default=42, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: int = Field(default=440420, ge=0, lt=2**62)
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
class SolSpec:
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

    def with_keywords(self, keywords: Mapping[str, Any]) -> "SolSpec":
        given = self.keywords() | dict(keywords)
        int8: Any = "_".join(part for part in ("qk", "pv") if given.get(f"int8_{part}")) or "off"
        (first, last), (first_q, last_q) = (given.get(name) or (0, 0) for name in ("sink_blocks", "sink_q"))
        return replace(
            self,
            tau=given["tau"],
            scale=given.get("scale"),
            threshold=given.get("thresh_type", "diag"),
            int8=int8,
            sinks=(first, last, first_q, last_q),
        )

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

    def keywords(self) -> dict[str, Any]:
        """Only what differs from the default, so that a build that lacks an option still runs the rest."""
        optional = {
            "scale": self.scale,
            "thresh_type": self.threshold != "diag" and self.threshold,
            "int8_qk": "qk" in self.int8,
            "int8_pv": "pv" in self.int8,
            "sink_blocks": any(self.sink_blocks) and self.sink_blocks,
            "sink_q": any(self.sink_q) and self.sink_q,
        }
        return {"tau": self.tau} | {name: value for name, value in optional.items() if value}
