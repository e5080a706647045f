"""Turns a linear layer's input into the call of `nvfp4.quantize` that a quantized layer would make."""

from collections.abc import Callable

import torch

from kernelwatch.kernels.nvfp4.layout import E2M1_MAX, E4M3_MAX


def from_linear(quantize: Callable[..., object], activations: torch.Tensor) -> None:
    x = activations.reshape(-1, activations.shape[-1]).contiguous()
    low, high = x.aminmax()
    scale = high.maximum(-low).float() / (E2M1_MAX * E4M3_MAX)
    quantize(x=x, global_scale=scale.where(scale > 0, 1), pad_16x=any(size % 16 for size in x.shape))
