"""Turns a model's attention calls into calls of `sage2.attention`."""

from typing import Any

import torch

from kernelwatch.calls.model import UnfitError


def from_pytorch(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> dict[str, Any]:
    if dropout_p:
        raise UnfitError("it has dropout; put the model in eval mode")
    if any(x.is_nested or x.dim() > 4 for x in (query, key, value)):
        raise UnfitError("its tensors are nested, or have more than four dimensions")
    q, k, v = (x[(None,) * (4 - x.dim())] for x in (query, key, value))
    batch = max(len(q), len(k), len(v))
    q, k, v = (x.expand(batch, -1, -1, -1) for x in (q, k, v))
    return {
        "q": q,
        "k": k,
        "v": v,
        "tensor_layout": "HND",
        "is_causal": is_causal,
        "sm_scale": scale,
        "attn_mask": attn_mask,
    }
