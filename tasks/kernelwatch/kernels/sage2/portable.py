"""Sage2's arithmetic in plain PyTorch, for machines without the kernel."""

import torch
from torch.nn.functional import pad

from kernelwatch.kernels.attention import through_int8

SCALE_MAX = 2.25
_E4M3_MAX = 448.0


def to_mma_order(v: torch.Tensor) -> torch.Tensor:
    """[batch, token, head, channel] to [batch, channel, head, token], padded to 64 tokens.

    Within each 16, token 8b + 2a + c moves to place 4a + 2b + c, where the fp8 matrix unit wants it.
    """
    padded = pad(v.permute(0, 3, 2, 1), (0, -v.shape[1] % 64))
    return padded.unflatten(-1, (-1, 2, 4, 2)).transpose(-3, -2).flatten(-4)


def prepare_v(v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    peak = v.float().abs().amax(dim=1)
    factor = torch.where(peak > 0, SCALE_MAX / peak, 0)
    return to_mma_order(v.float() * factor[:, None]).to(torch.float8_e4m3fn), peak / SCALE_MAX


def _through_fp8(x: torch.Tensor, peak: torch.Tensor | float) -> torch.Tensor:
    return (x * (_E4M3_MAX / peak)).to(torch.float8_e4m3fn).float() * (peak / _E4M3_MAX)


def sageattn(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    dtype, scale = q.dtype, sm_scale or q.shape[-1] ** -0.5
    q, k, v = ((x.transpose(1, 2) if tensor_layout == "NHD" else x).float().contiguous() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    mean_key = k.mean(dim=2, keepdim=True)  # Softmax ignores it, and int8 is finer without it.
    scores = through_int8(q, 32) @ through_int8(k - mean_key, 64).mT * scale
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1), -torch.inf)
    weights = (scores - scores.amax(dim=-1, keepdim=True)).exp()
    values = _through_fp8(v, v.abs().amax(dim=2, keepdim=True).clamp_min(1e-30))
    output = (_through_fp8(weights, 1.0) @ values / weights.sum(dim=-1, keepdim=True)).to(dtype)
    if tensor_layout == "NHD":
        output = output.transpose(1, 2)
    if return_lse:
        return output, scores.logsumexp(dim=-1) + (q @ mean_key.mT).squeeze(-1) * scale
    return output
