"""Turns a model's attention calls into calls of `sage2.attention`. Each packed or nested sequence becomes one."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from kernelwatch.calls.model import UnfitError

Calls = Iterator[dict[str, Any]]
_WHOLE, _CAUSAL = (-1, -1), (-1, 0)
_WITHOUT_EFFECT = ("return_aux", "return_lse", "return_attn_probs", "deterministic", "enable_gqa", "num_splits")


def from_pytorch(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Calls:
    if dropout_p:
        raise UnfitError("it has dropout; put the model in eval mode")
    if any(x.dim() > 4 for x in (query, key, value)):
        raise UnfitError("its tensors have more than four dimensions")
    inputs = (query, key, value)
    for member in zip(*(x.unbind() for x in inputs), strict=True) if query.is_nested else [inputs]:
        q, k, v = (x[(None,) * (4 - x.dim())] for x in member)
        q, k, v = (x.expand(max(len(q), len(k), len(v)), -1, -1, -1) for x in (q, k, v))
        if q.numel() and k.numel():
            flags = {"tensor_layout": "HND", "is_causal": is_causal, "sm_scale": scale}
            yield {"q": q, "k": k, "v": v, "attn_mask": attn_mask} | flags


def from_flex(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: object = None,
    block_mask: object = None,
    scale: float | None = None,
    *others: object,
    **keywords: object,
) -> Calls:
    if score_mod is not None or block_mask is not None:
        raise UnfitError("it is flex_attention with a score_mod or a block mask")
    return from_pytorch(query, key, value, scale=scale)


def from_flash(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = _WHOLE,
    *others: object,
    **keywords: object,
) -> Calls:
    extras = (*others, *(each for name, each in keywords.items() if name not in _WITHOUT_EFFECT))
    if tuple(window_size) not in (_WHOLE, _CAUSAL) or any(isinstance(each, torch.Tensor) or each for each in extras):
        raise UnfitError("it has a window, a cap, slopes, pages or another option that the op lacks")
    # Its causal mask ends at the last key, where ours starts at the first. So a lone query sees them all.
    causal = (causal or tuple(window_size) == _CAUSAL) and q.shape[1] > 1
    if causal and q.shape[1] != k.shape[1]:
        raise UnfitError("it is causal, with another number of keys than of queries")
    query, key, value = (x.transpose(1, 2) for x in (q, k, v))
    return from_pytorch(query, key, value, None, dropout_p, causal, softmax_scale)


def from_flash_varlen(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *others: Any,
    **keywords: Any,
) -> Calls:
    bounds = (each.tolist() for each in (cu_seqlens_q, cu_seqlens_k, cu_seqlens_k))
    parts = (x[None].tensor_split(at, dim=1)[1:-1] for x, at in zip((q, k, v), bounds, strict=True))
    for query, key, value in zip(*parts, strict=True):
        yield from from_flash(query, key, value, *others, **keywords)


def from_pytorch_varlen(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seq_q: torch.Tensor,
    cu_seq_k: torch.Tensor,
    max_q: int,
    max_k: int,
    scale: float | None = None,
    **keywords: Any,
) -> Calls:
    return from_flash_varlen(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, softmax_scale=scale, **keywords)
