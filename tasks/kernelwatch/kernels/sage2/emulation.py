"""Sage2's roundings at their coarsest, on whichever path. What this loses on an input, a right kernel may lose."""

from collections.abc import Iterator
from itertools import product

import torch

from kernelwatch.kernels.attention import through_int8
from kernelwatch.kernels.sage2.portable import SCALE_MAX

_BLOCK = 128
_SCORES_AT_ONCE = 2**27


def _parts(*sizes: int, keys: int) -> Iterator[tuple[slice, ...]]:
    """Slices of the batch, the heads and the rows, whose scores fit in memory."""
    cuts, room = [], _SCORES_AT_ONCE // keys
    for size in reversed(sizes):
        step = max(min(room, size), 1)
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        room //= size
    return product(*reversed(cuts))


def keys_kept(mask: torch.Tensor) -> torch.Tensor:
    """Our masks of addends hold only 0 and minus infinity."""
    return mask == 0 if mask.is_floating_point() else mask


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
    rows: torch.Tensor | None = None,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """With `rows`, only those are worked out, and the rest are zero."""

    def rounded(x: torch.Tensor, dtype: torch.dtype, factor: torch.Tensor | float = 1) -> torch.Tensor:
        return (x * (factor / coarseness)).to(dtype).float() / (factor / coarseness)

    dtype, scale = q.dtype, sm_scale or q.shape[-1] ** -0.5
    q, k, v = ((x.transpose(1, 2) if tensor_layout == "NHD" else x).float() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    mean_key = k.mean(dim=2, keepdim=True).to(dtype).float()
    q8, k8 = (through_int8(x, _BLOCK, coarseness) for x in (q, rounded(k - mean_key, dtype)))
    is_fp8 = product_type is torch.float8_e4m3fn
    v = rounded(v, product_type, SCALE_MAX / v.abs().amax(dim=2, keepdim=True).clamp_min(1e-30) if is_fp8 else 1.0)
    queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    if rows is not None:
        queries, q8 = rows, q8[:, :, rows]
    output, lse = torch.empty_like(q if rows is None else q8, dtype=dtype), q.new_empty(q8.shape[:3])
    for part in _parts(*lse.shape, keys=len(keys)):
        scores = q8[part] @ k8[part[:2]].mT * scale
        if is_causal:
            scores.masked_fill_(keys > queries[part[2], None], -torch.inf)
        if attn_mask is not None:
            scores.masked_fill_(~keys_kept(attn_mask[:, :, part[2]]), -torch.inf)
        peak = scores.amax(dim=-1, keepdim=True)
        weights = scores.sub_(peak).exp_()
        total = weights.sum(dim=-1, keepdim=True)
        # Every path has a row's largest weight on its grid. Moved off it, that weight would bias all rows alike.
        weights = rounded(weights, product_type, 448 if is_fp8 else 1).masked_fill_(weights == 1, 1)
        output[part] = weights @ v[part[:2]] / total
        lse[part] = (peak + total.log()).squeeze(-1)
    if rows is not None:
        output, lse = (x.new_zeros(q.shape[: x.dim()]).index_copy_(2, rows, x) for x in (output, lse))
    if tensor_layout == "NHD":
        output = output.transpose(1, 2)
    if return_lse:
        return output, lse + rounded(q @ mean_key.mT, dtype).squeeze(-1) * scale
    return output
