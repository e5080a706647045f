"""Chunked KDA in plain PyTorch, for machines without the kernel."""

from collections.abc import Callable
from itertools import pairwise

import torch

Rounding = Callable[[torch.Tensor], torch.Tensor]
_CHUNK = 16  # At the lowest gate a chunk decays by e^-80, and float32 just holds the inverse.


def _unit(x: torch.Tensor) -> torch.Tensor:
    return x.float() * (x.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def fwd(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    scale: float,
    out: torch.Tensor,
    A_log: torch.Tensor,
    dt_bias: torch.Tensor,
    lower_bound: float,
    initial_state: torch.Tensor | None = None,
    final_state: torch.Tensor | None = None,
    cu_seqlens: torch.Tensor | None = None,
    *,
    rounded: Rounding = torch.Tensor.float,
    sigmoid: Rounding = torch.sigmoid,
) -> None:
    batch, tokens, heads, channels = q.shape
    bounds = cu_seqlens.tolist() if cu_seqlens is not None else range(0, batch * tokens + 1, tokens)
    log_decay = lower_bound * sigmoid(A_log.exp()[:, None] * (g.float() + dt_bias))
    parts = (_unit(q) * scale, _unit(k), v.float(), log_decay, sigmoid(beta.float())[..., None])
    by_head = [part.flatten(0, 1).transpose(0, 1) for part in parts]
    for sequence, (first, last) in enumerate(pairwise(bounds)):
        state = torch.zeros(heads, channels, channels, device=q.device)
        if initial_state is not None:
            state = initial_state[sequence].float()
        for start in range(first, last, _CHUNK):
            chunk = slice(start, min(start + _CHUNK, last))
            output, state = _chunk(rounded, state, *(part[:, chunk] for part in by_head))
            out[start // tokens, start % tokens :][: output.shape[1]] = output.transpose(0, 1)
        if final_state is not None:
            final_state[sequence] = rounded(state)


def _chunk(rounded: Rounding, state: torch.Tensor, *parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """`rounded` is applied to each operand of a product."""
    q, k, v, log_decay, beta = parts
    decay, state = log_decay.cumsum(dim=1).exp(), rounded(state)
    q_decayed, k_decayed, k_undone = map(rounded, (q * decay, k * decay, k / decay))
    overlap = rounded(beta * (k_decayed @ k_undone.mT).tril(-1))
    wanted = rounded(beta * (v - rounded(k_decayed @ state.mT)))
    written = rounded(torch.linalg.solve_triangular(overlap, wanted, upper=False, unitriangular=True))
    output = rounded(q_decayed @ state.mT) + rounded((q_decayed @ k_undone.mT).tril()) @ written
    return output, state * decay[:, -1:] + written.mT @ rounded(k_undone * decay[:, -1:])
