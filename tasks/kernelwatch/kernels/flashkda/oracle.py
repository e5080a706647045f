"""KDA's definition: one token at a time, in float64."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from kernelwatch.harness.trial import Tensors


class Recurred(NamedTuple):
    output: torch.Tensor
    """[token, head, channel], the sequences one after another."""
    spread: torch.Tensor
    """The size of the terms that each output sums."""
    state: torch.Tensor
    """[sequence, head, value channel, key channel]."""


def recur(
    inputs: Tensors, rows: torch.Tensor, lengths: Sequence[int], state: torch.Tensor, scale: float, lower_bound: float
) -> Recurred:
    """Run the sequences that lie end to end in `rows`, all at once, each from its own `state`."""
    device = rows.device
    # Longest first and time-major, so that each step reads one slice of tokens and one prefix of states.
    counts = torch.tensor(lengths, device=device)
    order = counts.argsort(descending=True, stable=True)
    steps = torch.arange(max(lengths), device=device)[:, None]
    live = steps < counts[order]
    by_time = (steps + (counts.cumsum(0) - counts)[order])[live]

    q, k, v, g, beta = (inputs[name].flatten(0, 1)[rows[by_time]].double() for name in ("q", "k", "v", "g", "beta"))
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    rate = inputs["A_log"].double().exp()[:, None]
    decay = (lower_bound * (rate * (g + inputs["dt_bias"])).sigmoid()).exp()
    heads, channels = q.shape[1:]
    per_step = (live.sum(1) * heads).tolist()
    columns = [x.reshape(-1, channels, 1).split(per_step) for x in (q * scale, k, v)]
    lines = [x.reshape(-1, 1, channels).split(per_step) for x in (decay, k * beta.sigmoid()[..., None])]

    states = state[order].double().flatten(0, 1)
    outputs, spreads = [], []
    for query, key, value, kept, written in zip(*columns, *lines, strict=True):
        active = states[: len(query)].mul_(kept)
        active.addcmul_(value - active @ key, written)
        terms = active * query.mT
        outputs.append(terms.sum(-1))
        spreads.append(torch.linalg.vector_norm(terms, dim=-1))
    output, spread = (torch.cat(x).view(-1, heads, channels)[by_time.argsort()] for x in (outputs, spreads))
    return Recurred(output.float(), spread.float(), states.view(state.shape)[order.argsort()].float())
