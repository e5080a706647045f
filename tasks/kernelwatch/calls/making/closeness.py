"""Errors that are relative to scale and local, so that one bad tile cannot hide in a good tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch

BLOCK_ROWS = 64
_VIEW_ROW_TOLERANCE = 0.02
_LEAST_RESPONSE = 0.1
_VALUES_AT_ONCE = 2**25
_ROWS_FOR_THE_CPU = 2**15  # Each number that is read from a shared GPU waits for a turn on it.


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """The same bits and strides, in a type whose NaN equals itself."""
    return tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def count_set(mask: torch.Tensor) -> torch.Tensor:
    """In pieces, since CUDA counts in a copy of eight bytes an element."""
    return reduce(torch.add, (piece.count_nonzero() for piece in mask.flatten().split(_VALUES_AT_ONCE)))


def read_together(counts: Sequence[torch.Tensor]) -> list[int]:
    """With one wait for the device. A function may have allocated on the CPU too."""
    return torch.stack([each.to(counts[0].device) for each in counts]).tolist() if counts else []


def largest(values: torch.Tensor) -> tuple[float, list[int]]:
    """The largest value, and its first place. Not by torch's `unravel_index`, which takes a second to import."""
    index, shape = int(values.argmax()), values.shape or (1,)
    place = [index // math.prod(shape[dimension + 1 :]) % size for dimension, size in enumerate(shape)]
    return float(values.flatten()[index]), place


def differing_rows(actual: torch.Tensor, expected: torch.Tensor, may_vary: bool = False) -> torch.Tensor:
    """Between two answers to the same question. A sum in another order may change a float's last bit.

    Where sums `may_vary`, a row that cancels to nothing is all noise, so none counts as smaller than the usual one.
    """
    if actual.element_size() == 1 or not actual.is_floating_point():
        return (as_integers(actual) != as_integers(expected)).any(dim=-1)
    actual, expected = (x.float() if x.dtype is torch.float64 else x for x in (actual, expected))
    distance = torch.linalg.vector_norm(actual - expected, dim=-1, dtype=torch.float32)
    size = torch.linalg.vector_norm(expected, dim=-1, dtype=torch.float32)
    if may_vary:
        size = size.clamp_min(size.nanmean())
    same = (as_integers(actual) == as_integers(expected)).all(dim=-1)
    return ~((distance <= _VIEW_ROW_TOLERANCE * size) | same)


def _relative(error: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    return torch.where(error == 0, 0, error / size).sqrt().nan_to_num(nan=math.inf, posinf=math.inf)


@dataclass
class Places:
    """The errors of all groups of one kind, for when each group has a limit of its own."""

    errors: torch.Tensor
    describe: Callable[..., str]
    limits: torch.Tensor | None = None

    def worst(self) -> tuple[float, str]:
        """The error that is largest for its limit, and its place."""
        return float(self.errors[self._index]), self.describe(*self._index)

    def worst_limit(self) -> float:
        assert self.limits is not None
        return float(self.limits[self._index])

    @property
    def _index(self) -> tuple[int, ...]:
        return tuple(largest(self.errors if self.limits is None else self.errors / self.limits)[1])


@dataclass
class Closeness:
    worst: dict[str, tuple[float, str]]
    """For each kind of group, the largest relative L2 error and its place."""
    rows: torch.Tensor
    squared_errors: torch.Tensor
    """Of each row, as are the sizes."""
    squared_sizes: torch.Tensor
    places: dict[str, Places]
    effective_values: float = 0
    """How many values the gain rests on."""

    @property
    def by_row(self) -> torch.Tensor:
        return _relative(self.squared_errors, self.squared_sizes)


def measure(
    actual: torch.Tensor,
    expected: torch.Tensor,
    scale: torch.Tensor | None = None,
    rows: torch.Tensor | None = None,
    slack: torch.Tensor | None = None,
    response: torch.Tensor | None = None,
) -> Closeness:
    """Compare tensors of [batch, row, head, channel]. Values that are not finite are left out.

    `scale` is the size that each element would have without cancellation, where that is larger.
    `rows` are the rows of `actual` that `expected` holds. `slack` is an error norm that each row is excused.
    `response` is how `expected` changes with the logarithm of the function's own scale, such as a softmax's.
    """
    numbers = torch.arange(actual.shape[1], device=actual.device) if rows is None else rows
    scale = None if scale is None else scale.expand(expected.shape)
    slack = None if slack is None else slack.expand(expected.shape[:3])
    # A few heads at a time, since a dozen copies of a whole output would not fit a small card.
    step, parts = max(_VALUES_AT_ONCE // max(expected[:, :, 0].numel(), 1), 1), []
    for start in range(0, expected.shape[2], step):
        some = slice(start, start + step)
        others = (None if x is None else x[:, :, some] for x in (scale, slack, response))
        ours = actual[:, :, some] if rows is None else actual[:, rows, some]
        parts.append(_summed(ours, expected[:, :, some].float(), *others))
    sums = _Sums(*(torch.cat(each, dim=2) for each in zip(*parts, strict=True)))
    if sums.row_errors.numel() <= _ROWS_FOR_THE_CPU:
        sums, numbers = _Sums(*(each.cpu() for each in sums)), numbers.cpu()
    closeness = _groups(sums, numbers)
    energy, fourth, along, *responses = sums.products.sum(2).flatten().tolist()
    if energy > 1e-60:
        closeness.effective_values = energy**2 / fourth
        closeness.worst["gain"] = abs(along / energy), ""
        if responses:
            closeness.worst["scale"] = _share_along(energy, along, *responses), ""
    return closeness


class _Sums(NamedTuple):
    """All that the groups need of some heads. The head is dimension 2 of each."""

    row_errors: torch.Tensor
    row_sizes: torch.Tensor
    worst_elements: torch.Tensor
    """Of each row."""
    worst_channels: torch.Tensor
    """Where those are."""
    channel_errors: torch.Tensor
    """[batch, channel, head], and relative."""
    products: torch.Tensor
    """Sums over all elements, for the gain and the scale."""


def _summed(
    actual: torch.Tensor,
    expected: torch.Tensor,
    scale: torch.Tensor | None,
    slack: torch.Tensor | None,
    response: torch.Tensor | None,
) -> _Sums:
    error = torch.where(actual.isfinite(), actual.float() - expected, 0)
    if slack is not None:
        error *= (1 - slack / error.norm(dim=-1).clamp_min(1e-30)).clamp_min(0)[..., None]
    if expected.shape[1] >= BLOCK_ROWS:
        # Every channel counts alike, so that a few large ones neither hide the rest nor make a row's error erratic.
        unit = (expected if scale is None else scale.maximum(expected.abs())).square().mean(1, keepdim=True).sqrt()
        unit = torch.where(unit > 0, unit, 1)
        error, expected, scale = error / unit, expected / unit, None if scale is None else scale / unit
        response = None if response is None else response / unit
    products = _products(error, expected, response)
    errors, sizes, scales = error.square(), expected.square(), None if scale is None else scale.float().square()

    def summed(dimension: int) -> tuple[torch.Tensor, torch.Tensor]:
        size = sizes.sum(dimension)
        return errors.sum(dimension), size if scales is None else size.maximum(scales.sum(dimension))

    row_errors, row_sizes = summed(3)
    element_size = sizes.maximum(row_sizes[..., None] / sizes.shape[3])
    worst, where = _relative(errors, element_size if scales is None else element_size.maximum(scales)).max(dim=3)
    return _Sums(row_errors, row_sizes, worst, where, _relative(*summed(1)).mT, products.view(1, -1, 1))


def _products(error: torch.Tensor, expected: torch.Tensor, response: torch.Tensor | None) -> torch.Tensor:
    peak = expected.abs().max().clamp_min(1e-30)  # A fourth power would leave float32's range.
    error, expected = error / peak, expected / peak
    pairs = [(expected, expected), (expected.square(),) * 2, (error, expected)]
    if response is not None:
        response = response / peak
        pairs += [(response, error), (response, expected), (response, response)]
    sums = torch.stack([(one * other).sum() for one, other in pairs]).double() * peak.double() ** 2
    sums[1] *= peak.double() ** 2
    return sums


def _share_along(energy: float, along: float, with_error: float, with_expected: float, with_itself: float) -> float:
    """The change of scale that best explains the error. What a gain could explain as well is left to the gain."""
    as_gain = with_expected / energy
    return abs(with_error - as_gain * along) / max(with_itself - as_gain * with_expected, _LEAST_RESPONSE**2 * energy)


def _groups(sums: _Sums, rows: torch.Tensor) -> Closeness:
    error, size = sums.row_errors, sums.row_sizes
    batch, count, heads = error.shape
    worst = {"whole": (float(_relative(error.sum(), size.sum())), "")}

    blocks = max(count // BLOCK_ROWS, 1)  # A ragged tail joins the block before it.
    block_of = (torch.arange(count, device=error.device) // BLOCK_ROWS).clamp_max(blocks - 1)
    by_block = [x.new_zeros(batch, blocks, heads).index_add_(1, block_of, x) for x in (error, size)]

    def of_block(b: int, block: int, h: int) -> str:
        inside = rows[block_of == block]
        return f"batch {b}, head {h}, rows {int(inside[0])} to {int(inside[-1])}"

    places = {
        "head": Places(_relative(error.sum(1), size.sum(1)), "batch {}, head {}".format),
        "block": Places(_relative(*by_block), of_block),
    }
    worst |= {group: each.worst() for group, each in places.items()}

    value, (b, r, h) = largest(_relative(error, size))
    worst["row"] = value, f"batch {b}, head {h}, row {int(rows[r])}"

    if count >= BLOCK_ROWS:  # Over fewer rows a channel's own size is too much a matter of chance.
        value, (b, h, c) = largest(sums.channel_errors.mT)
        worst["channel"] = value, f"batch {b}, head {h}, channel {c}"

    value, (b, r, h) = largest(sums.worst_elements)
    c = int(sums.worst_channels[b, r, h])
    worst["element"] = value, f"batch {b}, head {h}, row {int(rows[r])}, channel {c}"
    return Closeness(worst, rows, error, size, places)
