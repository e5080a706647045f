"""Lets Sol stand in for a model's attention, where that is plain self-attention with heads of 128."""

from typing import Any

import torch

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention import pytorch_attention
from kernelwatch.kernels.attention_calls import Attend
from kernelwatch.kernels.attention_masks import without_mask


def as_sols(attend: Attend, /, **call: Any) -> torch.Tensor:
    def plain(
        q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, tensor_layout: str, is_causal: bool, sm_scale: float | None
    ) -> torch.Tensor:
        if is_causal or q.shape != k.shape or q.shape[-1] != 128:
            raise UnfitError("Sol takes only self-attention that is not causal, with ungrouped heads of 128")
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        is_usual = sm_scale in (None, q.shape[-1] ** -0.5)
        return attend(q=q, k=k, v=v, **{} if is_usual else {"scale": sm_scale}).transpose(1, 2)

    is_an_adapters = "tensor_layout" in call
    return without_mask(plain, **call) if is_an_adapters else attend(**call)


def dense(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None = None, **sparsity: object
) -> torch.Tensor:
    return pytorch_attention(q, k, v, "NHD", sm_scale=scale).contiguous()
