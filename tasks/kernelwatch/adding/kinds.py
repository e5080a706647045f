"""What an example's tensor holds, by the look of its values."""

import math
from collections.abc import Collection

import torch

from kernelwatch.calls.making.call import is_real
from kernelwatch.ops import Tensor
from kernelwatch.ops.parts import Holds

_NEAR, _FAR_BELOW = 0.02, -1e3
_FEWEST_TO_TELL, _SIGMAS, _LEAST_CORRELATION = 32, 7, 0.3
_CHANCE_OF_NO_REPEAT = 0.05


def kind_of(x: torch.Tensor, sizes: Collection[int]) -> Tensor:
    """`sizes` are those of the other tensors."""
    if x.dtype in (torch.int32, torch.int64):
        return Tensor("", holds=_of_integers(x, sizes))
    if x.dtype is torch.bool:
        return Tensor("", holds=Holds.MASK)
    if not is_real(x):
        return Tensor("", holds=Holds.CODES)
    x = x.double()
    if (x <= _FAR_BELOW).any() and ((x == 0) | (x <= _FAR_BELOW)).all():
        return Tensor("", holds=Holds.MASK, scale=-float(x.min()) if x.min().isfinite() else 1)
    if set(x.unique().tolist()) == {0, 1}:
        return Tensor("", holds=Holds.CODES)
    if x.isneginf().any() and (x < math.inf).all():
        return Tensor("", holds=Holds.LOGITS)
    if not x.isfinite().all():
        return Tensor("", holds=Holds.EXAMPLE)
    if of_rows := x.dim() and x.shape[-1] > 1 and _of_rows(x):
        return Tensor("", holds=of_rows)
    if _has_a_pattern(x):
        return Tensor("", holds=Holds.EXAMPLE)
    size = float(x.square().mean().sqrt())
    scale = 2.0 ** round(math.log2(size)) if size else 1
    if size and x.min() >= 0:
        is_fraction = x.max() <= 1 and scale > 1 / 8
        return Tensor("", holds=Holds.FRACTIONS) if is_fraction else Tensor("", holds=Holds.POSITIVES, scale=scale)
    return Tensor("", holds=Holds.NEGATIVES if size and x.max() <= 0 else Holds.REALS, scale=scale)


def _of_rows(x: torch.Tensor) -> Holds | None:
    def is_near(totals: torch.Tensor, value: int) -> bool:
        return bool(((totals - value).abs() < _NEAR).all())

    if x.min() >= 0 and is_near(x.sum(-1), 1):
        return Holds.PROBABILITIES
    if is_near(x.logsumexp(-1), 0):
        return Holds.LOG_PROBABILITIES
    return Holds.UNIT_ROWS if is_near(x.norm(dim=-1), 1) and x.numel() > x.shape[-1] else None


def _has_a_pattern(x: torch.Tensor) -> bool:
    """Such as a table's, a triangle's or a running sum's. Independent values do not correlate at any distance."""
    if x.numel() < _FEWEST_TO_TELL or x.min() == x.max():
        return False
    centred = x - x.mean()
    centred = centred / centred.norm()
    least = min(max(_SIGMAS / math.sqrt(x.numel()), _LEAST_CORRELATION), 0.8)
    for dimension in (at for at, size in enumerate(x.shape) if size > 1):
        rows = centred.movedim(dimension, -1).flatten(0, -2) if x.dim() > 1 else centred[None]
        by_distance = torch.fft.irfft(torch.fft.rfft(rows).abs().square(), x.shape[dimension]).sum(0)
        if by_distance[1:].abs().max() > least:
            return True
    is_square = x.dim() > 1 and x.shape[-1] == x.shape[-2] > 2
    return is_square and (torch.equal(x, x.mT) or torch.equal(x, x.tril()) or torch.equal(x, x.triu()))


def _of_integers(x: torch.Tensor, sizes: Collection[int]) -> Holds:
    """A first guess at indices, which stands only if the reference shows what they point into."""
    values = x.flatten().tolist()
    is_sorted = values == sorted(values)
    if x.dim() == 1 and is_sorted and values[0] == 0 and values[-1] in sizes and len(values) > 1:
        return Holds.BOUNDS
    if x.dim() > 1 and set(values) <= {0, 1} and max(values):
        return Holds.MASK
    return Holds.SORTED_INDICES if is_sorted and len(set(values)) > 3 else Holds.INDICES


def is_distinct_on_purpose(x: torch.Tensor, limit: int) -> bool:
    count = x.numel()
    return x.unique().numel() == count and math.exp(-count * (count - 1) / (2 * limit)) < _CHANCE_OF_NO_REPEAT
