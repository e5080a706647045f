"""FlashKDA's settings, and what a call has besides its declaration."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, PositiveInt

from kernelwatch.calls.model import SavedTensor, UnfitError
from kernelwatch.ops import KernelOptions, Spec
from kernelwatch.ops.kernel import Seed
from kernelwatch.ops.spec import Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Name, Section, SettingsPath

HERE = "kernelwatch.kernels.flashkda"
_MOST_TOKEN_HEADS_ON_CPU = 2**16
StateType = Literal["bfloat16", "float32"] | None


class Shape(Section):
    lengths: list[PositiveInt] = Field(min_length=1)
    heads: PositiveInt


class FlashKdaOptions(KernelOptions):
    reference: SettingsPath | None = None
    seed: Seed = 20260729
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
class KdaSpec(Spec):
    lengths: tuple[int, ...]
    heads: int = 2
    batch: int = 1
    state_in: StateType = "bfloat16"
    state_out: StateType = "bfloat16"
    upstream_inputs: bool = False
    """Unit q and k with fast decay, as upstream draws them. Otherwise some channels remember for long."""
    repeated_key: bool = False
    lower_bound: Annotated[float, Field(ge=-5, le=0)] = -5.0
    scale: FiniteFloat = 128**-0.5
    padding: int = 0
    """Tokens past the last bound, which belong to no sequence."""
    bounds: str | None = None
    """The type of `cu_seqlens`. Without it, there is one of int64 if there are several sequences."""

    @property
    def total(self) -> int:
        """The tokens of one member of the batch."""
        return sum(self.lengths) + self.padding

    @property
    def states(self) -> int:
        return self.batch * len(self.lengths)

    @property
    def edges(self) -> int:
        """How many bounds it is passed. One sequence needs none."""
        return len(self.lengths) + 1 if len(self.lengths) > 1 or self.bounds else 0

    @staticmethod
    def varied(chosen: dict[str, Any]) -> Fields:
        """Packed sequences are about `tokens` and `later` long, in turns."""
        pair, sequences = (chosen.pop("tokens"), chosen.pop("later")), chosen.pop("sequences")
        dtype = chosen.pop("state", "bfloat16")
        if sequences > 1 or chosen.get("padding") or chosen.get("bounds"):
            chosen |= {"batch": 1, "bounds": chosen.get("bounds", "int64")}
        lengths = tuple(pair[index % 2] + index // 2 % 3 for index in range(sequences))
        return {"lengths": lengths, "state_in": dtype, "state_out": dtype} | chosen

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, SavedTensor]) -> Fields:
        batch, tokens, packing = found["batch"], found["total"], tensors.get("cu_seqlens")
        bounds = packing.integers if packing else [0, tokens]
        if (
            (packing and batch != 1)
            or not bounds
            or bounds != sorted(bounds)
            or not bounds[0] == 0 < bounds[-1] <= tokens
        ):
            raise UnfitError("cu_seqlens must be a list that rises from 0 to at most the tokens of a batch of one")
        if found.get("states", states := batch * (len(bounds) - 1)) != states:
            raise UnfitError(f"it has {found['states']} states, and should have one for each of its {states} sequences")
        return found | {
            "lengths": tuple(end - start for start, end in pairwise(bounds)),
            "padding": tokens - bounds[-1],
            "bounds": packing and (packing.dtype or "int64"),
        }

    @property
    def is_promised(self) -> bool:
        return not self.padding and self.bounds != "int32"

    @property
    def is_too_slow_for_cpu(self) -> bool:
        return self.batch * self.total * self.heads > _MOST_TOKEN_HEADS_ON_CPU

    def traits(self) -> dict[str, object]:
        longest = max(self.lengths, default=0)
        return {
            **dict.fromkeys(["lengths", "state_in", "state_out", "bounds"]),
            "initial_state": self.state_in,
            "final_state": self.state_out,
            "cu_seqlens": (self.bounds or "int64") if self.edges else None,
            "sequences": self.states,
            "tokens": self.total,
            "length": longest,
            "unequal lengths": min(self.lengths, default=0) != longest,
        }
