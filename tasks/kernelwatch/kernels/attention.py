"""Exact attention: the reference that Sage2 and Sol share. Tensors are [batch, token, head, channel]."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

PYTORCH = "pytorch"
_SCORES_AT_ONCE, _SMALL_HEADS_AT_ONCE, _SAMPLED_AT_ONCE = 2**28, 2**20, 2**26
_FLOAT64_UP_TO_SCORES = 2**28
_EVERY_ROW_UP_TO, _ROWS_AT_AN_END, _FURTHEST_ROWS = 1024, 64, 4


class Attended(NamedTuple):
    output: torch.Tensor
    spread: torch.Tensor
    """The size of the terms that each output sums, which is what rounding errors are proportional to."""
    lse: torch.Tensor


def attend(scores: torch.Tensor, values: torch.Tensor) -> Attended:
    """Softmax of [..., row, key] scores over [..., key, channel] values. Overwrites `scores`."""
    peak = scores.amax(-1, keepdim=True).clamp_min(-1e30)  # A row may have no key at all.
    weights = scores.sub_(peak).exp_()
    total = weights.sum(-1, keepdim=True)
    divisor = total.clamp_min(1e-30)
    output = weights @ values / divisor
    spread = (weights.square_() @ values.square()).sqrt() / divisor
    return Attended(output, spread, (peak + total.log()).squeeze(-1))


def _oracle_dtype(scores: int) -> torch.dtype:
    """Most cards are slow at float64, and float32 is still a thousand times finer than any tolerance."""
    return torch.float64 if scores <= _FLOAT64_UP_TO_SCORES else torch.float32


def exact_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    rows: torch.Tensor,
    scale: float | None = None,
    causal: bool = False,
    mask: torch.Tensor | None = None,
    is_sample: bool = False,
) -> Attended:
    """`mask` is [query, key], and true where a query may look. A sample is one of many, and must be quick."""
    batch, _, heads, channels = q.shape
    keys = k.shape[1]
    dtype = torch.float32 if is_sample else _oracle_dtype(batch * heads * len(rows) * keys)
    shape = (batch, len(rows), heads, channels)
    result = Attended(*(q.new_empty(size, dtype=torch.float32) for size in (shape, shape, shape[:3])))
    step = max(_SCORES_AT_ONCE // keys, 1)
    at_once = _SAMPLED_AT_ONCE if is_sample and q.is_cuda else _SMALL_HEADS_AT_ONCE
    heads_at_once = max(at_once // max(len(rows) * keys, (len(rows) + keys) * channels), 1)
    for pairs in torch.arange(batch * heads, device=q.device).split(heads_at_once):
        b, head = pairs // heads, pairs % heads
        head_k, head_v = (x[b, :, head // (heads // k.shape[2])].to(dtype) for x in (k, v))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            scores = (q[b[:, None], some, head[:, None]].to(dtype) * (scale or channels**-0.5)) @ head_k.mT
            if causal:
                scores.masked_fill_(torch.arange(keys, device=q.device) > some[:, None], -torch.inf)
            if mask is not None:
                scores.masked_fill_(~mask[some], -torch.inf)
            for whole, part in zip(result, attend(scores, head_v), strict=True):
                whole[b, start : start + step, head] = part.float()
    return result


def pytorch_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tensor_layout: str,
    is_causal: bool = False,
    sm_scale: float | None = None,
) -> torch.Tensor:
    """What a model runs if it adopts no kernel."""
    if tensor_layout == "NHD":
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return pytorch_attention(q, k, v, "HND", is_causal, sm_scale).transpose(1, 2)
    grouped = k.shape[1] != q.shape[1]
    return scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=sm_scale, enable_gqa=grouped)


class Sample(NamedTuple):
    rows: torch.Tensor
    loss: float
    """Over all rows, against PyTorch's attention."""


def sample_of(
    inputs: Sequence[torch.Tensor], output: torch.Tensor, seed: int, scale: float | None, causal: bool = False
) -> Sample | None:
    """The rows to judge of a large call: both ends, some at random, and the furthest of all from PyTorch's answer."""
    (q, k, v), tokens = inputs, output.shape[1]
    if tokens <= _EVERY_ROW_UP_TO:
        return None
    dense = pytorch_attention(q, k, v, "NHD", causal, scale)
    errors, sizes = (torch.linalg.vector_norm(x, dim=-1, dtype=torch.float32) for x in (output - dense, dense))
    # A wrong row stands out by its own size, or else among the errors of its head.
    shares = torch.stack([errors / sizes.clamp_min(1e-30), errors / errors.mean(1, keepdim=True).clamp_min(1e-30)])
    furthest = shares.amax((1, 3)).topk(_FURTHEST_ROWS).indices.flatten().tolist()
    drawn = random.Random(seed).sample(range(tokens), 2 * _ROWS_AT_AN_END)
    rows = sorted({*range(_ROWS_AT_AN_END), *range(tokens - _ROWS_AT_AN_END, tokens), *drawn, *furthest})
    return Sample(torch.tensor(rows), float(errors.norm() / sizes.norm().clamp_min(1e-30)))


def through_int8(x: torch.Tensor, block: int, coarseness: float = 1) -> torch.Tensor:
    """Rounds [batch, head, token, channel], with one step for each block of tokens."""
    blocks = pad(x, (0, 0, 0, -x.shape[2] % block)).unflatten(2, (-1, block))
    step = blocks.abs().amax(dim=(3, 4), keepdim=True).clamp_min(1e-7) / (127 / coarseness)
    return ((blocks / step).round() * step).flatten(2, 3)[:, :, : x.shape[2]]
