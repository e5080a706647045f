"""Does the job of other attention functions with one that has Sage2's arguments, called once for each sequence."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from kernelwatch.calls.model import UnfitError

Attend = Callable[..., torch.Tensor]
_WHOLE, _CAUSAL = (-1, -1), (-1, 0)
_WITHOUT_EFFECT = ("deterministic", "enable_gqa", "num_splits")


def from_pytorch(
    attend: Attend,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    inputs = (query, key, value)
    if dropout_p:
        raise UnfitError("it has dropout; put the model in eval mode")
    if (rank := max(x.dim() for x in inputs)) > 4:
        raise UnfitError("its tensors have more than four dimensions")
    if query.size(-1) != value.size(-1):
        raise UnfitError("its values have another head size than its keys")
    if query.is_nested:
        output = query.clone()
        for into, q, k, v in zip(*(x.unbind() for x in (output, *inputs)), strict=True):
            into.copy_(from_pytorch(attend, q, k, v, attn_mask, 0, is_causal, scale))
        return output
    q, k, v = (x[(None,) * (4 - x.dim())] for x in inputs)
    q, k, v = (x.expand(max(len(q), len(k), len(v)), -1, -1, -1) for x in (q, k, v))
    output = torch.empty_like(q)  # Models view it as PyTorch's own lies, which is as the queries do.
    if not (q.numel() and k.numel()):
        return output.zero_()[(0,) * (4 - rank)]
    found = attend(q=q, k=k, v=v, attn_mask=attn_mask, tensor_layout="HND", is_causal=is_causal, sm_scale=scale)
    return (found if found.stride() == output.stride() else output.copy_(found))[(0,) * (4 - rank)]


def from_flex(
    attend: Attend,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: object = None,
    block_mask: object = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    return_aux: object = None,
) -> torch.Tensor:
    if score_mod is not None or block_mask is not None or return_lse or return_aux is not None:
        raise UnfitError("it is flex_attention with a score_mod, a block mask or a second output")
    return from_pytorch(attend, query, key, value, scale=scale)


def from_flash(
    attend: Attend,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = _WHOLE,
    *others: object,
    **keywords: object,
) -> torch.Tensor:
    extras = (*others, *(each for name, each in keywords.items() if name not in _WITHOUT_EFFECT))
    if tuple(window_size) not in (_WHOLE, _CAUSAL) or any(isinstance(each, torch.Tensor) or each for each in extras):
        raise UnfitError("it has a window, a cap, slopes, pages or another option that the op lacks")
    # Its causal mask ends at the last key, where ours starts at the first. So a lone query sees them all.
    causal = (causal or tuple(window_size) == _CAUSAL) and q.shape[1] > 1
    if causal and q.shape[1] != k.shape[1]:
        raise UnfitError("it is causal, with another number of keys than of queries")
    query, key, value = (x.transpose(1, 2) for x in (q, k, v))
    return from_pytorch(attend, query, key, value, None, dropout_p, causal, softmax_scale).transpose(1, 2).contiguous()


def from_flash_varlen(
    attend: Attend,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *others: Any,
    **keywords: Any,
) -> torch.Tensor:
    output, rows, keys = q.new_zeros(q.shape), cu_seqlens_q.tolist(), cu_seqlens_k.tolist()
    parts = (x[None].tensor_split(at, dim=1)[1:-1] for x, at in ((output, rows), (q, rows), (k, keys), (v, keys)))
    for into, query, key, value in zip(*parts, strict=True):
        into.copy_(from_flash(attend, query, key, value, *others, **keywords))
    return output


def from_pytorch_varlen(
    attend: Attend,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seq_q: torch.Tensor,
    cu_seq_k: torch.Tensor,
    max_q: int,
    max_k: int,
    scale: float | None = None,
    **keywords: Any,
) -> torch.Tensor:
    packed = (query, key, value, cu_seq_q, cu_seq_k, max_q, max_k)
    return from_flash_varlen(attend, *packed, softmax_scale=scale, **keywords)


def only_counted(*arguments: object, **keywords: object) -> NoReturn:
    raise UnfitError("it is a call of xformers or FlashAttention 3; have the model use sdpa")
