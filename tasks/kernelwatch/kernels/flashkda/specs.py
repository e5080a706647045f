"""FlashKDA's settings, and the specs that its subjects read."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveInt

from kernelwatch.ops import KernelOptions
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Name, Section, SettingsPath

HERE = "kernelwatch.kernels.flashkda"


class Shape(Section):
    lengths: list[PositiveInt] = Field(min_length=1)
    heads: PositiveInt


class FlashKdaOptions(KernelOptions):
    reference: SettingsPath | None = None
    seed: int = Field(default=20260729, ge=0, lt=2**62)
    exact_shapes: dict[Name, Shape] = {
        "one_chunk": Shape(lengths=[16], heads=1),
        "partial_tail": Shape(lengths=[17], heads=1),
        "two_chunks": Shape(lengths=[32], heads=1),
        "multi_chunk_multi_head": Shape(lengths=[65], heads=2),
        "k3_head_count": Shape(lengths=[17], heads=96),
        "varlen_partial_chunks": Shape(lengths=[17, 31], heads=2),
    }
    timed_shapes: dict[Name, Shape] = {
        "teaching_scale": Shape(lengths=[512], heads=8),
        "intermediate": Shape(lengths=[2048], heads=32),
        "k3_fixed_shape": Shape(lengths=[8192], heads=96),
        "k3_varlen_shape": Shape(lengths=[1300, 547, 2048, 963, 271, 3063], heads=96),
    }

    def check_files(self) -> None:
        if self.reference and not Path(self.reference, "tests", "torch_ref.py").is_file():
            raise UsageError(f"{self.reference} is not a FlashKDA checkout: it has no tests/torch_ref.py")


@dataclass(frozen=True)
class KdaSpec:
    lengths: tuple[int, ...]
    heads: int = 2
    batch: int = 1
    state_in: str | None = "bfloat16"
    state_out: str | None = "bfloat16"
    upstream_inputs: bool = False
    """Unit q and k with fast decay, as upstream draws them. Otherwise some channels remember for long."""
    repeated_key: bool = False
    lower_bound: float = -5.0
    scale: float = 128**-0.5
    padding: int = 0
    """Tokens past the last bound, which belong to no sequence."""
    bounds: str | None = None
    """The type of `cu_seqlens`. Without it, there is one of int64 if there are several sequences."""

    def traits(self) -> dict[str, object]:
        longest = max(self.lengths, default=0)
        return {
            "lengths": None,
            "sequences": self.batch * len(self.lengths),
            "length": longest,
            "unequal lengths": min(self.lengths, default=0) != longest,
        }
