"""NVFP4's settings, and what a call of each op has besides its declaration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from kernelwatch.calls.model import SavedTensor, UnfitError
from kernelwatch.calls.tensor_files import FLOAT_TYPES, TensorFile
from kernelwatch.kernels.nvfp4.checkpoint import find_layer
from kernelwatch.ops import KernelOptions, Spec
from kernelwatch.ops.kernel import Seed
from kernelwatch.ops.spec import Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath

HERE = "kernelwatch.kernels.nvfp4"
Linear = Literal["attn_qkv_proj", "attn_out_proj", "mlp_fc1"]
# MiniMax H3's input and output features.
FEATURES = {"attn_qkv_proj": (5376, 21504), "attn_out_proj": (7168, 5376), "mlp_fc1": (5376, 28672)}


class Nvfp4Options(KernelOptions):
    linears: list[Linear] = Field(default=["attn_qkv_proj", "attn_out_proj", "mlp_fc1"], min_length=1)
    rows: int = Field(default=37810, gt=0)
    capacity: int = Field(default=4096, gt=0, multiple_of=128)
    seed: Seed = 440420
    activations_file: SettingsPath | None = None
    checkpoint: SettingsPath | None = None
    block_index: int = Field(default=24, ge=0)

    def check_files(self) -> None:
        checkpoint = TensorFile(self.checkpoint) if self.checkpoint else None
        activations = TensorFile(self.activations_file) if self.activations_file else None
        for linear in self.linears:
            features = find_layer(checkpoint, self.block_index, linear).features if checkpoint else None
            if activations:
                shape = activations.entry(linear, FLOAT_TYPES).shape
                if len(shape) < 2 or shape[-1] % 32 or features not in (None, shape[-1]):
                    wanted = features or "a multiple of 32"
                    raise UsageError(f"{activations.path}: {linear} is {shape}; expected [rows, {wanted}]")


@dataclass(frozen=True)
class QuantizeSpec(Spec):
    rows: int
    columns: int = 320
    dtype: str = "bfloat16"
    hi_first: bool = True
    pad: bool = False
    spare_rows: int = 0
    """Rows that the output buffers have beyond the input's own tiles."""
    scale_factor: float = 1.0
    """The global scale, as a multiple of the one that just fits the largest value."""
    ties: bool = False
    backend: str | None = None
    """The comfy-kitchen back end to ask for, in place of the one that it would pick."""
    scale_type: Literal["float32", "bfloat16"] = "float32"


class WholeSpec(QuantizeSpec):
    """Only with `pad` may a side be other than a multiple of 16."""

    @staticmethod
    def varied(chosen: dict[str, Any]) -> Fields:
        sides = {side: chosen[side] + -chosen[side] % 16 for side in ("rows", "columns")}
        return chosen if chosen.get("pad") else chosen | sides

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, SavedTensor]) -> Fields:
        if not found["pad"] and (found["rows"] % 16 or found["columns"] % 16):
            raise UnfitError("a side of x is no multiple of 16, which needs pad_16x")
        return found


class IntoSpec(QuantizeSpec):
    @property
    def capacity(self) -> int:
        return self.rows + -self.rows % 128 + self.spare_rows

    @staticmethod
    def read(found: dict[str, Any], tensors: Mapping[str, SavedTensor]) -> Fields:
        rows, capacity = found["rows"], found.get("capacity", found["rows"])
        if found["columns"] % 16:
            raise UnfitError("the columns of x are no multiple of 16")
        if capacity < rows:
            raise UnfitError("qdata has fewer rows than x")
        return found | {"spare_rows": max(capacity - rows - -rows % 128, 0)}


@dataclass(frozen=True)
class RingSpec(Spec):
    rows: int
    features: tuple[int, int]
    capacity: int
    linear: str | None = None
    activations_file: str | None = None
    checkpoint: str | None = None
    block_index: int = 0
