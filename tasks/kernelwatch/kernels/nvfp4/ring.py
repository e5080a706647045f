"""A linear layer that quantizes its input a chunk of rows at a time, into one reusable buffer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import NamedTuple, Protocol

import comfy_kitchen
import torch

from kernelwatch.kernels.launching import has_fp8
from kernelwatch.kernels.nvfp4.layout import scales_shape, swizzle

Multiply = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]
"""Takes the ring's data and scales, and writes as many rows as its third argument has."""
Dequantize = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.dtype, int], torch.Tensor]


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


def _comfy_dequantize(
    qdata: torch.Tensor, global_scale: torch.Tensor, block_scales: torch.Tensor, dtype: torch.dtype, rows: int
) -> torch.Tensor:
    qdata, block_scales = _covering(qdata, block_scales, rows)
    x: torch.Tensor = comfy_kitchen.dequantize_nvfp4(qdata, global_scale, block_scales, dtype)
    return x[:rows]


@cache
def _quicker_dequantizers(device: torch.device) -> dict[torch.dtype, Dequantize]:
    """Ours, for each type in which it rounds every code and scale as the installed comfy-kitchen does."""
    every_byte = torch.arange(256, device=device).to(torch.uint8)
    if not has_fp8(every_byte):
        return {}
    from kernelwatch.kernels.nvfp4.dequantize import dequantize  # A CPU may have no Triton.

    scales = swizzle(every_byte[:128, None].clamp_max(126).expand(128, 32))  # One finite scale a row.
    sample = every_byte.repeat(128, 1), torch.full((), 0.0123457, device=device), scales.view(torch.float8_e4m3fn)
    return {
        dtype: dequantize
        for dtype in (torch.bfloat16, torch.float16)
        if torch.equal(*(each(*sample, dtype, 128).view(torch.int16) for each in (dequantize, _comfy_dequantize)))
    }


class DequantizingGemm:
    """For cards with no FP4 matrix unit."""

    name = "dequantize, then a 16-bit GEMM"
    hi_first = True

    def __init__(self, weight: Weight) -> None:
        self.weight = weight
        qdata, scales, _ = weight
        is_plain = qdata.is_contiguous() and scales.is_contiguous() and not qdata.data_ptr() % 8
        is_plain &= scales.shape == scales_shape(len(qdata), 2 * qdata.shape[1]) and not qdata.shape[1] % 8
        self._quicker = _quicker_dequantizers(qdata.device) if is_plain and scales.device == qdata.device else {}

    def _dequantizer(self, scale: torch.Tensor, dtype: torch.dtype) -> Dequantize:
        """Ours reads a global scale as a float32 on the weight's device, whatever it is."""
        is_plain = scale.dtype == torch.float32 and scale.device == self.weight.qdata.device
        return self._quicker.get(dtype, _comfy_dequantize) if is_plain else _comfy_dequantize

    def bind(self, scale: torch.Tensor, dtype: torch.dtype) -> Multiply:
        weight, dequantize = self.weight, self._dequantizer(scale, dtype)
        of_weight = self._dequantizer(weight.scale, dtype)
        transposed = of_weight(weight.qdata, weight.scale, weight.block_scales, dtype, weight.qdata.shape[0]).T

        def multiply(qdata: torch.Tensor, scales: torch.Tensor, out: torch.Tensor) -> None:
            torch.mm(dequantize(qdata, scale, scales, dtype, out.shape[0]), transposed, out=out)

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


def has_fp4_units(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (10, 0)


def comfy_gemm(weight: Weight) -> Gemm:
    """The card decides. So an FP4 GEMM that fails raises, where comfy-kitchen's own layer would turn slow unseen."""
    return ComfyFp4Gemm(weight) if has_fp4_units(weight.qdata.device) else DequantizingGemm(weight)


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
        side_streams = [lane.stream for lane in self.lanes[: -(-len(x) // self.capacity)] if lane.stream]
        with _beside(side_streams) as own:
            for chunk, out, lane in zip(x.split(self.capacity), output.split(self.capacity), cycle(self.lanes)):
                if own:
                    torch.cuda.set_stream(lane.stream or own)  # `with stream` would take as long as a launch.
                self.quantize_into(chunk, scale, lane.qdata, lane.block_scales, hi_first=gemm.hi_first)
                multiply(lane.qdata, lane.block_scales, out)
        return output


@contextmanager
def _beside(streams: Sequence[torch.cuda.Stream]) -> Iterator[torch.cuda.Stream | None]:
    """Forks `streams` from the current one, which it yields. At the end that is current again, and waits for them."""
    if not streams:
        yield None
        return
    with torch.cuda.device(streams[0].device):
        own = torch.cuda.current_stream(streams[0].device)
        for stream in streams:
            stream.wait_stream(own)
        try:
            yield own
        finally:
            torch.cuda.set_stream(own)
            for stream in streams:
                own.wait_stream(stream)
