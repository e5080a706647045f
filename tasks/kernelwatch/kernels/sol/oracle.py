"""Sol's routing algorithm, written out plainly.

A block of queries attends exactly to the key blocks whose mean it scores above a threshold, to its two
neighbours and to the sinks. Each other block counts as its mean key and mean value, once a token.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from kernelwatch.calls.making.call import Tensors
from kernelwatch.kernels.attention import Attended, attend
from kernelwatch.kernels.sol.specs import BLOCK, SolSpec

# Upstream scores a pooled block for each query; comfy-kitchen scores it once for each block of queries.
POOLINGS = ("row", "block")
_MEAN_KEY_ROUNDING = 0.025  # Five standard deviations of summing a block's keys in bf16, as some builds do.
_COVARIANCE_ROUNDING = 0.01
# A head's exact part is large enough to keep a GPU busy. The rest is small, and would take its time in launches.
_SCORES_AT_ONCE, _SMALL_HEADS_AT_ONCE, _KEYS_AT_ONCE, _POOLED_SCORES_AT_ONCE = 2**27, 2**20, 2**19, 2**24


class Routed(NamedTuple):
    output: torch.Tensor
    spread: torch.Tensor
    slack: torch.Tensor
    """How far each row moves if mean keys are kept in bf16, and if blocks at the threshold go the other way."""


def _in_blocks(x: torch.Tensor) -> torch.Tensor:
    """[head, token, channel] as float32 [head, block, token, channel], with zeros after the last token."""
    return pad(x, (0, 0, 0, -x.shape[1] % BLOCK)).float().unflatten(1, (-1, BLOCK))


def _routes(spec: SolSpec, mean_q: torch.Tensor, mean_k: torch.Tensor) -> list[torch.Tensor]:
    """Which key blocks are exact for each query block: nominally, at the least, and at the most."""
    scores = mean_q @ mean_k.mT
    centred = mean_k - mean_k.mean(1, keepdim=True)
    if spec.threshold == "diag":
        variance = mean_q.square() @ centred.square().mean(1)[..., None]
    else:
        variance = (mean_q @ centred.mT).square().mean(2, keepdim=True)
    deviation = (variance + 1e-6 / 1.442695**2).sqrt()
    excess = scores - scores.mean(2, keepdim=True) - spec.tau * deviation
    margin = _MEAN_KEY_ROUNDING * (mean_q.square() @ mean_k.square().mT).sqrt()
    if spec.threshold != "diag":
        margin = margin + _COVARIANCE_ROUNDING * abs(spec.tau) * deviation

    keys = torch.arange(mean_k.shape[1], device=mean_k.device)
    queries = keys[:, None]
    forced = (keys - queries).abs() <= 1
    forced |= (spec.sink_blocks[0] <= keys) & (keys < spec.sink_blocks[1])
    forced |= (spec.sink_q[0] <= queries) & (queries < spec.sink_q[1])
    return [forced | (excess > shift) for shift in (0, margin, -margin)]


def _merged(a: Attended, b: Attended) -> tuple[torch.Tensor, torch.Tensor]:
    share = (a.lse - b.lse).sigmoid()[..., None]
    return share * a.output + (1 - share) * b.output, torch.hypot(share * a.spread, (1 - share) * b.spread)


class _Heads:
    """Some heads of one sequence. Each tensor's first dimension is the head."""

    def __init__(self, spec: SolSpec, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
        self.tokens = k.shape[1]
        self.lengths = (self.tokens - torch.arange(0, self.tokens, BLOCK, device=k.device)).clamp_max(BLOCK).float()
        blocks = _in_blocks(q) * (spec.scale or q.shape[-1] ** -0.5), _in_blocks(k), _in_blocks(v)
        self.q, self.k, self.v = (x.flatten(1, 2) for x in blocks)
        self.mean_q, self.mean_k, self.mean_v = (x.sum(2) / self.lengths[:, None] for x in blocks)
        self.routes = _routes(spec, self.mean_q, self.mean_k)

    def attend(self, rows: torch.Tensor) -> list[Routed]:
        """Under each way of pooling."""
        q, (nominal, *others) = self.q[:, rows], (route[:, rows // BLOCK] for route in self.routes)
        routes = [nominal, *(route for route in others if not torch.equal(route, nominal))]
        exact = self._exact(q, routes)

        def pooled(queries: torch.Tensor, keys: torch.Tensor, variant: int) -> tuple[torch.Tensor, torch.Tensor]:
            centre = keys.mean(1, keepdim=True)
            scores = queries @ (keys - centre).mT + q @ centre.mT + self.lengths.log()
            return _merged(exact[variant], attend(scores.masked_fill_(routes[variant], -torch.inf), self.mean_v))

        moved = [*((self.mean_k, variant) for variant in range(1, len(routes))), (self.mean_k.bfloat16().float(), 0)]
        results = []
        for queries in (q, self.mean_q[:, rows // BLOCK]):
            output, spread = pooled(queries, self.mean_k, 0)
            moves = [(pooled(queries, *other)[0] - output).norm(dim=-1) for other in moved]
            results.append(Routed(output, spread, 1.5 * torch.stack(moves).sum(0)))
        return results

    def _exact(self, q: torch.Tensor, routes: list[torch.Tensor]) -> list[Attended]:
        """Attention over the blocks that each route makes exact."""
        step, pieces = max(_SMALL_HEADS_AT_ONCE // (q.shape[1] * self.tokens), 1), []
        for some_q, k, v, *some_routes in zip(*(x.split(step) for x in (q, self.k, self.v, *routes)), strict=True):
            scores = some_q @ k.mT
            scores[..., self.tokens :] = -torch.inf
            by_block = scores.unflatten(2, (-1, BLOCK))
            pieces.append([attend(by_block.where(each[..., None], -torch.inf).flatten(2), v) for each in some_routes])
        return [Attended(*map(torch.cat, zip(*route, strict=True))) for route in zip(*pieces, strict=True)]


def routed_attention(spec: SolSpec, inputs: Tensors, rows: torch.Tensor) -> dict[str, Routed]:
    """The chosen rows of the output, as [batch, row, head, ...], under each way of pooling."""
    batch, tokens, heads, channels = inputs["q"].shape
    shape = (batch, len(rows), heads, channels)
    results = [
        Routed(*(rows.new_empty(size, dtype=torch.float32) for size in (shape, shape, shape[:3]))) for _ in POOLINGS
    ]
    heads_at_once = min(max(_KEYS_AT_ONCE // tokens, 1), heads)
    rows_at_once = max(min(_SCORES_AT_ONCE, _POOLED_SCORES_AT_ONCE * BLOCK // heads_at_once) // tokens, 1)
    for b, first_head in product(range(batch), range(0, heads, heads_at_once)):
        some_heads = slice(first_head, first_head + heads_at_once)
        group = _Heads(spec, *(inputs[name][b, :, some_heads].transpose(0, 1) for name in "qkv"))
        for start in range(0, len(rows), rows_at_once):
            some_rows = slice(start, start + rows_at_once)
            for wholes, parts in zip(results, group.attend(rows[some_rows]), strict=True):
                for whole, part in zip(wholes, parts, strict=True):
                    whole[b, some_rows, some_heads] = part.transpose(0, 1)
    return dict(zip(POOLINGS, results, strict=True))
