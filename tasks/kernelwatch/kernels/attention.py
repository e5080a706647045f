"""Exact attention: the oracle that Sage2 and Sol share. Tensors are [batch, token, head, channel]."""

from typing import NamedTuple

import torch

from kernelwatch.harness.trial import Tensors
from kernelwatch.harness.values import Draw

_SCORES_AT_ONCE = 2**28
_FLOAT64_UP_TO_SCORES = 2**28


class Attended(NamedTuple):
    output: torch.Tensor
    spread: torch.Tensor
    """The size of the terms that each output sums, which is what rounding errors are proportional to."""
    lse: torch.Tensor


def attend(scores: torch.Tensor, values: torch.Tensor) -> Attended:
    """Softmax of [row, key] scores over [key, channel] values. Overwrites `scores`."""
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
) -> Attended:
    batch, _, heads, channels = q.shape
    keys = k.shape[1]
    dtype = _oracle_dtype(batch * heads * len(rows) * keys)
    shape = (batch, len(rows), heads, channels)
    result = Attended(*(q.new_empty(size, dtype=torch.float32) for size in (shape, shape, shape[:3])))
    step = max(_SCORES_AT_ONCE // keys, 1)
    for b in range(batch):
        for head in range(heads):
            shared = head // (heads // k.shape[2])
            head_k, head_v = k[b, :, shared].to(dtype), v[b, :, shared].to(dtype)
            for start in range(0, len(rows), step):
                some = rows[start : start + step]
                scores = (q[b, some, head].to(dtype) * (scale or channels**-0.5)) @ head_k.T
                if causal:
                    scores.masked_fill_(torch.arange(keys, device=q.device) > some[:, None], -torch.inf)
                for whole, part in zip(result, attend(scores, head_v), strict=True):
                    whole[b, start : start + step, head] = part
    return result


def captured_qkv(draw: Draw, path: str) -> Tensors:
    tensors = {name: draw.from_file(path, name, torch.bfloat16) for name in "qkv"}
    return {name: tensor if tensor.dim() == 4 else tensor[None] for name, tensor in tensors.items()}
