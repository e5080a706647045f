"""Attention over packed sequences of [token, head, channel]: the reference of `sage2.varlen`, and its stand-in."""

from collections.abc import Callable
from functools import partial

import torch

from kernelwatch.kernels.attention import through_int8


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    sm_scale: float | None = None,
    rounded: Callable[[torch.Tensor], torch.Tensor] = lambda x: x,
) -> torch.Tensor:
    def spans(x: torch.Tensor, bounds: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return x.float().transpose(0, 1)[None].split_with_sizes(bounds.diff().tolist(), dim=2)

    scale = sm_scale or q.shape[-1] ** -0.5
    outputs = [
        (rounded(queries) @ rounded(keys - keys.mean(dim=2, keepdim=True)).mT * scale).softmax(dim=-1) @ values
        for queries, keys, values in zip(
            spans(q, cu_seqlens_q), spans(k, cu_seqlens_k), spans(v, cu_seqlens_k), strict=True
        )
    ]
    return torch.cat(outputs, dim=2)[0].transpose(0, 1).to(q.dtype)


stand_in = partial(attend, rounded=partial(through_int8, block=64))
