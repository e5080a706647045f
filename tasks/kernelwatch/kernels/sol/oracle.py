"""Sol's routing algorithm, written out plainly.

A block of queries attends exactly to the key blocks whose mean it scores above a threshold, to its two
neighbours and to the sinks. Each other block counts as its mean key and mean value, once a token.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from kernelwatch.harness.trial import Tensors
from kernelwatch.kernels.attention import Attended, attend
from kernelwatch.kernels.sol.specs import BLOCK, SolSpec

# Upstream scores a pooled block for each query; comfy-kitchen scores it once for each block of queries.
POOLINGS = ("row", "block")
_MEAN_KEY_ROUNDING = 0.025  # Five standard deviations of summing a block's keys in bf16, as some builds do.
_COVARIANCE_ROUNDING = 0.01
_SCORES_AT_ONCE = 2**27


class Routed(NamedTuple):
    output: torch.Tensor
    spread: torch.Tensor
    slack: torch.Tensor
    """How far each row moves if mean keys are kept in bf16, and if blocks at the threshold go the other way."""


def _block_means(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    return pad(x, (0, 0, 0, -len(x) % BLOCK)).unflatten(0, (-1, BLOCK)).sum(1) / lengths[:, None]


def _routes(spec: SolSpec, mean_q: torch.Tensor, mean_k: torch.Tensor, blocks: torch.Tensor) -> list[torch.Tensor]:
    """Which key blocks are exact for each query block: nominally, at the least, and at the most."""
    scores = mean_q @ mean_k.T
    centred = mean_k - mean_k.mean(0)
    if spec.threshold == "diag":
        variance = mean_q.square() @ centred.square().mean(0)
    else:
        variance = (mean_q @ centred.T).square().mean(1)
    deviation = (variance + 1e-6 / 1.442695**2).sqrt()[:, None]
    excess = scores - scores.mean(1, keepdim=True) - spec.tau * deviation
    margin = _MEAN_KEY_ROUNDING * (mean_q.square() @ mean_k.square().T).sqrt()
    if spec.threshold != "diag":
        margin = margin + _COVARIANCE_ROUNDING * abs(spec.tau) * deviation

    keys, queries = torch.arange(len(mean_k), device=blocks.device), blocks[:, None]
    forced = (keys - queries).abs() <= 1
    forced |= (spec.sink_blocks[0] <= keys) & (keys < spec.sink_blocks[1])
    forced |= (spec.sink_q[0] <= queries) & (queries < spec.sink_q[1])
    return [forced | (excess > shift) for shift in (0, margin, -margin)]


def _merged(a: Attended, b: Attended) -> tuple[torch.Tensor, torch.Tensor]:
    share = (a.lse - b.lse).sigmoid()[:, None]
    return share * a.output + (1 - share) * b.output, torch.hypot(share * a.spread, (1 - share) * b.spread)


def _one_head(spec: SolSpec, rows: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> list[Routed]:
    tokens = torch.arange(len(k), device=k.device)
    lengths = (len(k) - tokens[::BLOCK]).clamp_max(BLOCK).to(k.dtype)
    q = q * (spec.scale or q.shape[-1] ** -0.5)
    mean_q, mean_k, mean_v = (_block_means(x, lengths) for x in (q, k, v))
    routes = [route[rows // BLOCK] for route in _routes(spec, mean_q, mean_k, tokens[::BLOCK] // BLOCK)]

    padding = -len(k) % BLOCK
    scores = pad(q[rows] @ k.T, (0, padding), value=-torch.inf).unflatten(1, (-1, BLOCK))
    padded_v = pad(v, (0, 0, 0, padding))
    exact: list[Attended] = []
    for route in routes:
        if exact and torch.equal(route, routes[0]):
            exact.append(exact[0])
        else:
            exact.append(attend(scores.masked_fill(~route[..., None], -torch.inf).flatten(1), padded_v))

    def pooled(queries: torch.Tensor, keys: torch.Tensor, variant: int) -> tuple[torch.Tensor, torch.Tensor]:
        centre = keys.mean(0)
        scores = queries @ (keys - centre).T + (q[rows] @ centre)[:, None] + lengths.log()
        return _merged(exact[variant], attend(scores.masked_fill(routes[variant], -torch.inf), mean_v))

    results = []
    for queries in (q[rows], mean_q[rows // BLOCK]):
        output, spread = pooled(queries, mean_k, 0)
        others = [(mean_k, variant) for variant in (1, 2) if exact[variant] is not exact[0]]
        others.append((mean_k.bfloat16().to(k.dtype), 0))
        moves = [(pooled(queries, *other)[0] - output).norm(dim=-1) for other in others]
        results.append(Routed(output, spread, 1.5 * torch.stack(moves).sum(0)))
    return results


def _in_pieces(spec: SolSpec, rows: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> list[Routed]:
    pieces = [_one_head(spec, some, q, k, v) for some in rows.split(max(_SCORES_AT_ONCE // len(k), 1))]
    return [Routed(*map(torch.cat, zip(*pooling, strict=True))) for pooling in zip(*pieces, strict=True)]


def routed_attention(spec: SolSpec, inputs: Tensors, rows: torch.Tensor) -> dict[str, Routed]:
    """The chosen rows of the output, as [batch, row, head, ...], under each way of pooling."""
    batch, _, heads, _ = inputs["q"].shape
    by_head = [
        _in_pieces(spec, rows, *(inputs[name][b, :, head].float() for name in "qkv"))
        for b in range(batch)
        for head in range(heads)
    ]

    def stacked(parts: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return torch.stack(parts).unflatten(0, (batch, heads)).transpose(1, 2).float()

    return {
        pooling: Routed(*map(stacked, zip(*results, strict=True)))
        for pooling, results in zip(POOLINGS, zip(*by_head, strict=True), strict=True)
    }
