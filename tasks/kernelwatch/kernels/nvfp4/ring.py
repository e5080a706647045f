"""A linear layer that quantizes its input a chunk of rows at a time, into one reusable buffer."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from itertools import cycle
from typing import NamedTuple, Protocol

import comfy_kitchen
import torch

from kernelwatch.kernels.nvfp4.layout import scales_shape

Multiply = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]
"""Takes the ring's data and scales, and writes as many rows as its third argument has."""


class Weight(NamedTuple):
    """As comfy-kitchen stores it: high nibble first, with swizzled block scales."""

    qdata: torch.Tensor
    block_scales: torch.Tensor
    scale: torch.Tensor


class Gemm(Protocol):
    name: str
    hi_first: bool
    weight: Weight

    def bind(self, scale: torch.Tensor, dtype: torch.dtype) -> Multiply:
        """Do the work that all chunks of one input share."""


def _covering(qdata: torch.Tensor, scales: torch.Tensor, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    tiles = rows + -rows % 128
    return qdata[:tiles], scales[:tiles]


class DequantizingGemm:
    """For cards with no FP4 matrix unit."""

    name = "dequantize, then a 16-bit GEMM"
    hi_first = True

    def __init__(self, weight: Weight) -> None:
        self.weight = weight

    def bind(self, scale: torch.Tensor, dtype: torch.dtype) -> Multiply:
        weight = comfy_kitchen.dequantize_nvfp4(self.weight.qdata, self.weight.scale, self.weight.block_scales, dtype)

        def multiply(qdata: torch.Tensor, scales: torch.Tensor, out: torch.Tensor) -> None:
            qdata, scales = _covering(qdata, scales, len(out))
            torch.mm(comfy_kitchen.dequantize_nvfp4(qdata, scale, scales, dtype)[: len(out)], weight.T, out=out)

        return multiply


class ComfyFp4Gemm:
    name = "comfy-kitchen's FP4 GEMM"
    hi_first = True

    def __init__(self, weight: Weight) -> None:
        self.weight = weight

    def bind(self, scale: torch.Tensor, dtype: torch.dtype) -> Multiply:
        weight = self.weight

        def multiply(qdata: torch.Tensor, scales: torch.Tensor, out: torch.Tensor) -> None:
            qdata, scales = _covering(qdata, scales, len(out))
            product = comfy_kitchen.scaled_mm_nvfp4(
                qdata, weight.qdata, scale, weight.scale, scales, weight.block_scales, out_dtype=dtype
            )
            out.copy_(product[: len(out)])

        return multiply


@cache
def _has_fp4_gemm(device: torch.device) -> bool:
    """Found as comfy-kitchen's own linear layer finds it: by trying."""
    data = torch.zeros(128, 64, dtype=torch.uint8, device=device)
    scales = torch.zeros(128, 8, dtype=torch.uint8, device=device).view(torch.float8_e4m3fn)
    one = torch.ones((), device=device)
    try:
        comfy_kitchen.scaled_mm_nvfp4(data, data, one, one, scales, scales, out_dtype=torch.bfloat16)
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def comfy_gemm(weight: Weight) -> Gemm:
    """The GEMM that comfy-kitchen's whole-tensor path uses on the weight's device."""
    return ComfyFp4Gemm(weight) if _has_fp4_gemm(weight.qdata.device) else DequantizingGemm(weight)


class Lane(NamedTuple):
    qdata: torch.Tensor
    block_scales: torch.Tensor
    stream: torch.cuda.Stream | None


class RowRing:
    """Two lanes, each a buffer with its own stream, so that one chunk's GEMM fills the other's last wave.

    `slots` is the number of lanes.
    """

    def __init__(
        self, capacity: int, features: int, device: torch.device, quantize_into: Callable[..., None], slots: int = 2
    ) -> None:
        if capacity <= 0 or capacity % 128:
            raise ValueError(f"capacity must be a positive multiple of 128, not {capacity}")
        self.capacity = capacity
        self.quantize_into = quantize_into
        self.lanes = [
            Lane(
                torch.empty(capacity, features // 2, dtype=torch.uint8, device=device),
                torch.empty(scales_shape(capacity, features), dtype=torch.float8_e4m3fn, device=device),
                torch.cuda.Stream(device) if index and device.type == "cuda" else None,
            )
            for index in range(slots)
        ]

    @property
    def nbytes(self) -> int:
        return sum(lane.qdata.nbytes + lane.block_scales.nbytes for lane in self.lanes)

    def linear(self, x: torch.Tensor, scale: torch.Tensor, gemm: Gemm) -> torch.Tensor:
        """`x @ weight.T`, with `scale` the global scale of all of `x`. Ordered on the current stream."""
        output = x.new_empty(len(x), len(gemm.weight.qdata))
        multiply = gemm.bind(scale, x.dtype)
        side_streams = [lane.stream for lane in self.lanes if lane.stream]
        for stream in side_streams:
            stream.wait_stream(torch.cuda.current_stream(x.device))
        for chunk, out, lane in zip(x.split(self.capacity), output.split(self.capacity), cycle(self.lanes)):
            with torch.cuda.stream(lane.stream) if lane.stream else nullcontext():
                self.quantize_into(chunk, scale, lane.qdata, lane.block_scales, hi_first=gemm.hi_first)
                multiply(lane.qdata, lane.block_scales, out)
        for stream in side_streams:
            torch.cuda.current_stream(x.device).wait_stream(stream)
        return output
