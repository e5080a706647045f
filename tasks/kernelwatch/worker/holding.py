"""Draws an input whose values keep their meaning. Hard values go into a Gaussian, which is then mapped to them."""

import math
from collections.abc import Callable, Sequence

import torch

from kernelwatch.calls.making.closeness import as_integers
from kernelwatch.ops.parts import LIMITED, Holds, Tensor
from kernelwatch.results import Skip
from kernelwatch.worker.trial import NotRunError
from kernelwatch.worker.values import Draw

_MASKED_BELOW = -0.67  # A quarter of a Gaussian.
_TINY = 1e-30


def _probabilities(x: torch.Tensor) -> torch.Tensor:
    weights = torch.where(x.any(dim=-1, keepdim=True), x.abs(), 1)
    return weights / weights.sum(dim=-1, keepdim=True)


def _unit_rows(x: torch.Tensor) -> torch.Tensor:
    x = torch.where(x.any(dim=-1, keepdim=True), x, 1)
    return torch.nn.functional.normalize(x, dim=-1, eps=_TINY)


_MAPS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    Holds.REALS: lambda x: x,
    Holds.LOGITS: lambda x: x,
    Holds.POSITIVES: torch.abs,
    Holds.NEGATIVES: lambda x: -x.abs(),
    Holds.FRACTIONS: lambda x: x.abs() / (1 + x.abs()),
    Holds.PROBABILITIES: _probabilities,
    Holds.LOG_PROBABILITIES: lambda x: x.log_softmax(dim=-1),
    Holds.UNIT_ROWS: _unit_rows,
}


def draw_held(
    draw: Draw,
    name: str,
    declared: Tensor,
    form: tuple[Sequence[int], torch.dtype],
    limit: int = 0,
    example: torch.Tensor | None = None,
    skips: int | None = None,
) -> torch.Tensor:
    """`example` is this tensor in the op's example, at whatever size. `skips` is the value of that expression."""
    (shape, dtype), holds = form, declared.holds
    if holds in (Holds.REALS, Holds.LOGITS) and declared.scale == 1 and dtype.itemsize > 1:
        return draw.normal(name, shape, dtype)
    if holds == Holds.CODES and example is None:
        return _below(draw, min(2**62, 256**dtype.itemsize), shape).to(dtype)
    if holds in (Holds.CODES, Holds.EXAMPLE):
        assert example is not None
        return (_codes(draw, shape, example) if holds == Holds.CODES else _as_given(name, shape, example)).to(dtype)
    if holds in LIMITED:
        indices = _indices(draw, holds, math.prod(shape), limit).view(*[shape])
        if holds == Holds.INDICES and example is not None:  # A negative one, such as -100, means "none".
            indices = torch.where((theirs := _codes(draw, shape, example)) < 0, theirs, indices)
        if holds == Holds.BOUNDS and skips and len(indices) > 2:
            indices[1] = indices[2]
        elif holds != Holds.BOUNDS and skips is not None:
            indices.view(-1)[1::4] = skips
        return indices.to(dtype)
    gaussian = draw.normal(name, shape, torch.float32)
    if holds == Holds.MASK:
        return _mask(gaussian, dtype, declared.scale)
    most, values = torch.finfo(dtype).max, _MAPS[holds](gaussian) * declared.scale
    return values.where(gaussian.isinf(), values.clamp(-most, most)).to(dtype)


def _mask(gaussian: torch.Tensor, dtype: torch.dtype, subtracted: float) -> torch.Tensor:
    kept = gaussian > _MASKED_BELOW
    rows = torch.atleast_1d(kept)
    has_any = rows.any(dim=-1)  # Kernels may differ on a row that is all masked, under a causal mask too.
    rows[..., 0] |= has_any
    rows[..., -1] |= ~has_any
    if not dtype.is_floating_point:
        return kept.to(dtype)
    lowest = -math.inf if subtracted == 1 else max(-subtracted, torch.finfo(dtype).min)
    return torch.zeros_like(kept, dtype=dtype).masked_fill_(~kept, lowest)


def _below(draw: Draw, limit: int, shape: Sequence[int]) -> torch.Tensor:
    return torch.randint(limit, tuple(shape), device=draw.device, generator=draw.generator)


def _codes(draw: Draw, shape: Sequence[int], example: torch.Tensor) -> torch.Tensor:
    return as_integers(example).flatten()[_below(draw, example.numel(), shape)].view(example.dtype)


def _as_given(name: str, shape: Sequence[int], example: torch.Tensor) -> torch.Tensor:
    """A table may be cut to one that a batch shares, or be given for each member, who then each get other rows."""
    if list(example.shape) == list(shape):
        return example.clone()
    if example.dim() == len(shape) > 1 and list(example.shape[1:]) == list(shape[1:]) and 1 in (len(example), shape[0]):
        rows = next((index for index, size in enumerate(shape[1:-1]) if size > 1), 0)
        return torch.stack([example[0].roll(member, rows) for member in range(shape[0])])
    raise NotRunError(Skip.NOT_SUPPLIED, f"the example's {name} is {list(example.shape)}, and this call needs {shape}")


def _indices(draw: Draw, holds: str, count: int, limit: int) -> torch.Tensor:
    if holds in (Holds.INDICES, Holds.SORTED_INDICES):
        indices = _below(draw, limit, [count])
        indices[0], indices[-1] = 0, limit - 1
        return indices.sort().values if holds == Holds.SORTED_INDICES else indices
    if count > limit + (holds == Holds.BOUNDS):
        raise NotRunError(Skip.NOT_SUPPLIED, f"there are no {count} {holds} up to {limit}")
    if holds == Holds.DISTINCT_INDICES:
        return draw.permutation(limit)[:count]
    cuts = (1 + draw.permutation(limit - 1)[: count - 2]).sort().values
    return torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), limit)])
