"""The reference of `nvfp4.dequantize`."""

import torch

from kernelwatch.kernels.nvfp4 import layout


def decoded(
    qdata: torch.Tensor, global_scale: torch.Tensor, block_scales: torch.Tensor, hi_first: bool = True
) -> torch.Tensor:
    scales = layout.unswizzle(block_scales)[: len(qdata)]
    return layout.decode(layout.unpack_codes(qdata, hi_first), scales, global_scale.float())
