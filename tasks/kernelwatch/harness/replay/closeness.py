"""Errors that are relative to scale and local, so that one bad tile cannot hide in a good tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

BLOCK_ROWS = 64
_VIEW_ROW_TOLERANCE = 0.02
_LEAST_RESPONSE = 0.1


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """The same bits and strides, in a type whose NaN equals itself."""
    return tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def largest(values: torch.Tensor) -> tuple[float, list[int]]:
    """The largest value, and its first place. Not by torch's `unravel_index`, which takes a second to import."""
    index, shape = int(values.argmax()), values.shape or (1,)
    place = [index // math.prod(shape[dimension + 1 :]) % size for dimension, size in enumerate(shape)]
    return float(values.flatten()[index]), place


def differing_rows(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Between two answers to the same question. A sum in another order may change a float's last bit."""
    if actual.element_size() == 1:
        return (as_integers(actual) != as_integers(expected)).any(dim=-1)
    distance = torch.linalg.vector_norm(actual - expected, dim=-1, dtype=torch.float32)
    size = torch.linalg.vector_norm(expected, dim=-1, dtype=torch.float32)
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
    if rows is None:
        rows = torch.arange(actual.shape[1], device=actual.device)
    else:
        actual = actual[:, rows]
    expected = expected.float()
    error = torch.where(actual.isfinite(), actual.float() - expected, 0)
    if slack is not None:
        error *= (1 - slack / error.norm(dim=-1).clamp_min(1e-30)).clamp_min(0)[..., None]
    if len(rows) >= BLOCK_ROWS:
        # Every channel counts alike, so that a few large ones neither hide the rest nor make a row's error erratic.
        unit = (expected if scale is None else scale.maximum(expected.abs())).square().mean(1, keepdim=True).sqrt()
        unit = torch.where(unit > 0, unit, 1)
        error, expected, scale = error / unit, expected / unit, None if scale is None else scale / unit
        response = None if response is None else response / unit
    closeness = _groups(error.square(), expected.square(), None if scale is None else scale.float().square(), rows)
    if (peak := float(expected.abs().max())) > 1e-30:
        unit = expected / peak
        energy = float(unit.square().sum())
        closeness.effective_values = energy**2 / float(unit.pow(4).sum())
        closeness.worst["gain"] = abs(float((error * unit).sum()) / peak / energy), ""
        if response is not None:
            closeness.worst["scale"] = _share_along(error / peak, response / peak, unit), ""
    return closeness


def _share_along(error: torch.Tensor, response: torch.Tensor, expected: torch.Tensor) -> float:
    """The change of scale that best explains the error. What a gain could explain as well is left to the gain."""
    energy = expected.square().sum()
    response = response - expected * ((response * expected).sum() / energy)
    return abs(float((error * response).sum() / response.square().sum().maximum(_LEAST_RESPONSE**2 * energy)))


def _groups(errors: torch.Tensor, sizes: torch.Tensor, scales: torch.Tensor | None, rows: torch.Tensor) -> Closeness:
    batch, count, heads, channels = errors.shape

    def summed(dimension: int) -> tuple[torch.Tensor, torch.Tensor]:
        size = sizes.sum(dimension)
        return errors.sum(dimension), size if scales is None else size.maximum(scales.expand_as(sizes).sum(dimension))

    error, size = summed(3)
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
        value, (b, h, c) = largest(_relative(*summed(1)))
        worst["channel"] = value, f"batch {b}, head {h}, channel {c}"

    element_size = sizes.maximum(size[..., None] / channels)
    value, (b, r, h, c) = largest(_relative(errors, element_size if scales is None else element_size.maximum(scales)))
    worst["element"] = value, f"batch {b}, head {h}, row {int(rows[r])}, channel {c}"
    return Closeness(worst, rows, error, size, places)
