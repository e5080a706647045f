"""Sage2's roundings at their coarsest, on whichever path. What this loses on an input, a right kernel may lose."""

import torch

from kernelwatch.kernels.attention import through_int8
from kernelwatch.kernels.sage2.portable import SCALE_MAX

_BLOCK = 128


def emulated(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tensor_layout: str,
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    attn_mask: torch.Tensor | None = None,
    *,
    coarseness: float,
    product_type: torch.dtype,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    def rounded(x: torch.Tensor, dtype: torch.dtype, factor: torch.Tensor | float = 1) -> torch.Tensor:
        return (x * (factor / coarseness)).to(dtype).float() / (factor / coarseness)

    dtype, scale = q.dtype, sm_scale or q.shape[-1] ** -0.5
    q, k, v = ((x.transpose(1, 2) if tensor_layout == "NHD" else x).float() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    mean_key = k.mean(dim=2, keepdim=True).to(dtype).float()
    q8, k8 = (through_int8(x, _BLOCK, coarseness) for x in (q, rounded(k - mean_key, dtype)))
    scores = q8 @ k8.mT * scale
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        scores.masked_fill_(~attn_mask, -torch.inf)
    weights = (scores - scores.amax(dim=-1, keepdim=True)).exp()
    is_fp8 = product_type is torch.float8_e4m3fn
    factor = SCALE_MAX / v.abs().amax(dim=2, keepdim=True).clamp_min(1e-30) if is_fp8 else 1.0
    product = rounded(weights, product_type, 448 if is_fp8 else 1) @ rounded(v, product_type, factor)
    output = (product / weights.sum(dim=-1, keepdim=True)).to(dtype)
    if tensor_layout == "NHD":
        output = output.transpose(1, 2)
    if return_lse:
        return output, scores.logsumexp(dim=-1) + rounded(q @ mean_key.mT, dtype).squeeze(-1) * scale
    return output
