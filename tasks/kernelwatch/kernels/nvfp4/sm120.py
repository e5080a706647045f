"""Drives a CuTe DSL block-scaled GEMM class, with the interface of CUTLASS's `Sm120BlockScaledGemmKernel`."""

import inspect
import tempfile
from functools import cache
from typing import Any

import cutlass
import torch
from cuda.bindings import driver
from cutlass import cute
from cutlass.cute.runtime import make_ptr

from kernelwatch.kernels.nvfp4.layout import GROUP
from kernelwatch.kernels.nvfp4.ring import Multiply, Weight

_TILE, _EPILOGUE_TILE = (128, 128, 128), (128, 128)
_PLAIN_PARAMETERS = 8  # self, a, b, sfa, sfb, c, max_active_clusters, stream
_TYPES = (cutlass.Float4E2M1FN, cutlass.Float4E2M1FN, cutlass.Float8E4M3FN, cutlass.Float8E4M3FN, cutlass.BFloat16)


def fuses_alpha(gemm_class: Any) -> bool:
    """A fused alpha is one more argument, a one-element tensor after `c`."""
    return len(inspect.signature(gemm_class.__call__).parameters) > _PLAIN_PARAMETERS


def _pointers(addresses: list[int]) -> list[Any]:
    *operands, alpha = addresses
    memory = cute.AddressSpace.gmem
    pointers = [
        make_ptr(kind, address, memory, assumed_align=16) for kind, address in zip(_TYPES, operands, strict=True)
    ]
    return [*pointers, make_ptr(cutlass.Float32, alpha, memory, assumed_align=4)]


def compile_gemm(gemm_class: Any, n: int, k: int, clusters: int, options: str = "") -> Any:
    """Compile for any number of rows. Needs no GPU."""
    gemm, with_alpha = gemm_class(cutlass.Float32, GROUP, _TILE, _EPILOGUE_TILE), fuses_alpha(gemm_class)

    @cute.jit
    def launch(
        a: cute.Pointer,
        b: cute.Pointer,
        a_scales: cute.Pointer,
        b_scales: cute.Pointer,
        c: cute.Pointer,
        alpha: cute.Pointer,
        m: cutlass.Int32,
        stream: driver.CUstream,
    ) -> None:
        def matrix(pointer: cute.Pointer, rows: int, columns: int) -> cute.Tensor:
            return cute.make_tensor(pointer, cute.make_ordered_layout((rows, columns, 1), order=(1, 0, 2)))

        # The class lays the scales out itself, from the operands' shapes.
        tensors = [matrix(a, m, k), matrix(b, n, k), matrix(a_scales, m, k // GROUP), matrix(b_scales, n, k // GROUP)]
        fused = [cute.make_tensor(alpha, cute.make_layout(1))] * with_alpha
        gemm(*tensors, matrix(c, m, n), *fused, clusters, stream)

    return cute.compile(launch, *_pointers([0] * 6), cutlass.Int32(_TILE[0]), driver.CUstream(0), options=options)


def sm120_ptx(gemm_class: Any, n: int, k: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        compiled = compile_gemm(gemm_class, n, k, 1, f"--gpu-arch sm_120a --keep-ptx --dump-dir {scratch}")
        return str(compiled.__ptx__)


@cache
def _compiled_here(gemm_class: Any, n: int, k: int) -> Any:
    return compile_gemm(gemm_class, n, k, cutlass.utils.HardwareInfo().get_max_active_clusters(1))


class Sm120Gemm:
    hi_first = False

    def __init__(self, gemm_class: Any, weight: Weight) -> None:
        self.name = f"{gemm_class.__name__}, an FP4 GEMM through the CuTe DSL"
        self.weight = weight
        self.fused = fuses_alpha(gemm_class)
        self._class = gemm_class
        self._low_first = weight.qdata << 4 | weight.qdata >> 4

    def bind(self, scale: torch.Tensor, dtype: torch.dtype) -> Multiply:
        if dtype != torch.bfloat16:
            raise TypeError(f"the SM120 GEMM writes bfloat16, not {dtype}")
        compiled = _compiled_here(self._class, len(self._low_first), 2 * self._low_first.shape[1])
        alpha = scale * self.weight.scale

        def multiply(qdata: torch.Tensor, scales: torch.Tensor, out: torch.Tensor) -> None:
            tensors = (qdata, self._low_first, scales, self.weight.block_scales, out, alpha)
            stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
            compiled(*_pointers([tensor.data_ptr() for tensor in tensors]), cutlass.Int32(len(out)), stream)
            if not self.fused:
                out.mul_(alpha.reshape(1))

        return multiply
