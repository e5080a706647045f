"""What a GEMM must make of two NVFP4 matrices: their decoded values, multiplied in float32 by no FP4 code."""

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.kernels.nvfp4 import layout
from kernelwatch.kernels.nvfp4.ring import Weight
from kernelwatch.worker.gates import Tolerance, gate_close, sampled_rows
from kernelwatch.worker.trial import Trial

# FP4 units sum exact products in float32. What is left is rounding to bf16: twice, if alpha is applied afterwards.
FP4_GEMM = Tolerance(whole=0.003, local=0.003, row=0.004, channel=0.004, element=0.01, gain=0.0005)
# Each operand is rounded to bf16 first, and by comfy-kitchen's eager back end so is its global scale.
DEQUANTIZING_GEMM = Tolerance(whole=0.01, local=0.01, row=0.012, channel=0.012, element=0.04, gain=0.009)
_ROWS_AT_ONCE = 2048


def judged_rows(matrix: torch.Tensor) -> torch.Tensor:
    return sampled_rows(len(matrix), matrix.device, every_row_up_to=1024)


def as_one_head(matrix: torch.Tensor) -> torch.Tensor:
    return matrix[None, :, None]


def decoded(matrix: Weight, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
    scales = layout.unswizzle(matrix.block_scales.view(torch.uint8))[: len(matrix.qdata)][rows]
    return layout.decode(layout.unpack_codes(matrix.qdata[rows], True), scales.view(torch.float8_e4m3fn), matrix.scale)


def gate_products(trial: Trial, x: Weight, weight: Weight, outputs: Tensors, tolerance: Tolerance) -> None:
    """Every element of each output is held to `x @ weight.T`, and sampled rows to the finer limits too."""
    transposed = decoded(weight).T
    squares = transposed.square()

    def product(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """With the size of the terms that each element sums."""
        some = decoded(x, rows)
        return some @ transposed, (some.square() @ squares).sqrt_()

    first = next(iter(outputs.values()))
    rows = judged_rows(first)
    exact, spread = map(as_one_head, product(rows))
    for name, output in outputs.items():
        gate_close(trial, name, as_one_head(output), exact, tolerance, scale=spread, rows=rows)

    worst = {name: first.new_empty(len(first), dtype=torch.float32) for name in outputs}
    for rows in torch.arange(len(first), device=first.device).split(_ROWS_AT_ONCE):
        exact, spread = product(rows)
        size = spread.maximum(exact.abs()).clamp_min_(1e-30)
        for name, output in outputs.items():
            worst[name][rows] = (output[rows] - exact).abs_().div_(size).nan_to_num_(0).amax(dim=1)
    for name, errors in worst.items():
        where = f"row {int(errors.argmax())}"
        trial.gate(f"{name}: worst element of any row", float(errors.max()), tolerance.element, where=where)
