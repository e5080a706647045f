"""Sol's roundings, applied to the inputs of the oracle. What this loses on an input, a right kernel may lose."""

import torch

from kernelwatch.kernels.attention import through_int8
from kernelwatch.kernels.sol.cases import BLOCK, SolSpec
from kernelwatch.kernels.sol.oracle import routed_attention


def emulated(spec: SolSpec, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, coarseness: float) -> torch.Tensor:
    """Rounding v once more stands for rounding the probabilities that it is multiplied by."""
    q, k, v = (((x.float() / coarseness).bfloat16().float() * coarseness).transpose(1, 2) for x in (q, k, v))
    if spec.int8 != "off":
        q, k = (through_int8(x, BLOCK, coarseness) for x in (q, k))
    if spec.int8 == "qk_pv":
        step = v.abs().amax(dim=2, keepdim=True).clamp_min(1e-30) * (coarseness / 127)
        v = (v / step).round() * step
    inputs = {name: x.transpose(1, 2) for name, x in zip("qkv", (q, k, v), strict=True)}
    return routed_attention(spec, inputs, torch.arange(q.shape[2], device=q.device))["row"].output.bfloat16()
