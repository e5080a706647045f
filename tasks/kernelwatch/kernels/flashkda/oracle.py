"""KDA's definition: one token at a time, in float64."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

from kernelwatch.calls.making.call import Tensors

_CHUNK = 32  # At the lowest gate it decays by e^-160, and float64 holds the square of the inverse.


class Recurred(NamedTuple):
    output: torch.Tensor
    """[token, head, channel], the sequences one after another."""
    spread: torch.Tensor
    """The size of the terms that each output sums."""
    state: torch.Tensor
    """[sequence, head, value channel, key channel]."""


def _activated(inputs: Tensors, rows: torch.Tensor, lower_bound: float) -> tuple[torch.Tensor, ...]:
    q, k, v, g, beta = (inputs[name].flatten(0, 1)[rows].double() for name in ("q", "k", "v", "g", "beta"))
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    rate = inputs["A_log"].double().exp()[:, None]
    return q, k, v, lower_bound * (rate * (g + inputs["dt_bias"])).sigmoid(), beta.sigmoid()[..., None]


def recur(
    inputs: Tensors, rows: torch.Tensor, lengths: Sequence[int], state: torch.Tensor, scale: float, lower_bound: float
) -> Recurred:
    """Run the sequences that lie end to end in `rows`, all at once, each from its own `state`."""
    # Longest first and time-major, so that each step reads one slice of tokens and one prefix of states.
    counts = torch.tensor(lengths)
    order = counts.argsort(descending=True, stable=True)
    steps = torch.arange(max(lengths))[:, None]
    live = steps < counts[order]
    by_time = (steps + (counts.cumsum(0) - counts)[order])[live].to(rows.device)

    q, k, v, log_decay, beta = _activated(inputs, rows[by_time], lower_bound)
    heads, channels = q.shape[1:]
    per_step = (live.sum(1) * heads).tolist()
    columns = [x.reshape(-1, channels, 1).split(per_step) for x in (q.mul_(scale), k, v)]
    lines = [x.reshape(-1, 1, channels).split(per_step) for x in (log_decay.exp_(), k * beta)]

    states = state[order].double().flatten(0, 1)
    outputs, spreads = [], []
    for query, key, value, kept, written in zip(*columns, *lines, strict=True):
        active = states[: len(query)].mul_(kept)
        active.addcmul_(value - active @ key, written)
        terms = active * query.mT
        outputs.append(terms.sum(-1))
        spreads.append(torch.linalg.vector_norm(terms, dim=-1))
        del terms  # As large as all the states.
    output, spread = (torch.cat(x).float().view(-1, heads, channels)[by_time.argsort()] for x in (outputs, spreads))
    return Recurred(output, spread, states.float().view(state.shape)[order.argsort()])


def recur_in_chunks(
    inputs: Tensors, rows: torch.Tensor, lengths: Sequence[int], state: torch.Tensor, scale: float, lower_bound: float
) -> Recurred:
    """The same sums, regrouped so that they take a tenth of the time."""
    parts = [x.transpose(0, 1) for x in _activated(inputs, rows, lower_bound)]
    outputs, spreads, states = [], [], state.double().clone()
    for (first, last), active in zip(pairwise([0, *accumulate(lengths)]), states, strict=True):
        for start in range(first, last, _CHUNK):
            q, k, v, log_decay, beta = (x[:, start : min(start + _CHUNK, last)] for x in parts)
            decay = log_decay.cumsum(1).exp()
            q, k_decayed, k_undone = q * scale * decay, k * decay, k / decay
            overlap, wanted = beta * (k_decayed @ k_undone.mT).tril(-1), beta * (v - k_decayed @ active.mT)
            written = torch.linalg.solve_triangular(overlap, wanted, upper=False, unitriangular=True)
            outputs.append(q @ active.mT + (q @ k_undone.mT).tril() @ written)
            squares = q.square() @ active.square().mT + (q.square() @ k_undone.square().mT).tril() @ written.square()
            spreads.append(squares.sqrt())
            active.mul_(decay[:, -1:]).baddbmm_(written.mT, k_undone * decay[:, -1:])
    output, spread = (torch.cat(x, 1).transpose(0, 1).float() for x in (outputs, spreads))
    return Recurred(output, spread, states.float())
