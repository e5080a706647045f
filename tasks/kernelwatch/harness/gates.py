"""Comparisons that are relative to scale and local, so that one bad tile cannot hide in a good tensor."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from pydantic import JsonValue

from kernelwatch.harness.memory import as_integers
from kernelwatch.harness.trial import KernelFaultError, Trial
from kernelwatch.results import WHOLE_ERROR, ErrorMap, Fault

BLOCK_ROWS = 64
_MAP_HEADS, _MAP_COLUMNS = 14, 48


@dataclass(frozen=True)
class Tolerance:
    """Limits on relative L2 error. The fewer values a group has, the nearer its limit is to the next one."""

    whole: float
    local: float
    """For one head, or one block of rows of a head."""
    row: float
    channel: float
    element: float
    gain: float
    """On the factor that best maps expected to actual. Rounding noise cancels in it; a bias does not."""

    def times(self, factor: float) -> "Tolerance":
        return Tolerance(*(limit * factor for limit in astuple(self)))


def require_form(
    name: str, actual: object, shape: Sequence[int], dtype: torch.dtype, device: torch.device | None = None
) -> None:
    if not isinstance(actual, torch.Tensor):
        raise KernelFaultError(Fault.WRONG_FORM, f"{name} is {type(actual).__name__}, not a tensor")
    if list(actual.shape) != list(shape) or actual.dtype != dtype:
        found = f"{actual.dtype} {list(actual.shape)}"
        raise KernelFaultError(Fault.WRONG_FORM, f"{name} is {found}; expected {dtype} {list(shape)}")
    if device and actual.device.type != device.type:
        raise KernelFaultError(Fault.WRONG_FORM, f"{name} is on {actual.device}; expected {device}")


def gate_none(
    trial: Trial, name: str, wrong: torch.Tensor, fault: Fault = Fault.MISMATCH, rows: torch.Tensor | None = None
) -> int:
    """Require that no element of a mask is set. `rows` numbers its first dimension, if that was sampled."""
    count, where = 0, ""
    if wrong.any():
        count = int(wrong.count_nonzero())
        index = largest(wrong.view(torch.uint8))[1]
        where = f"index {index if rows is None else [int(rows[index[0]]), *index[1:]]}"
    trial.gate(name, count, 0, fault, where)
    return count


def gate_finite(trial: Trial, name: str, actual: torch.Tensor) -> None:
    gate_none(trial, f"{name}: NaN or infinite values", ~actual.isfinite(), Fault.NON_FINITE)


def gate_same_bits(
    trial: Trial, name: str, actual: torch.Tensor, expected: torch.Tensor, fault: Fault = Fault.MISMATCH
) -> int:
    require_form(name, actual, expected.shape, expected.dtype)
    return gate_none(trial, f"{name}: differing values", as_integers(actual) != as_integers(expected), fault)


def sampled_rows(count: int, device: torch.device, every_row_up_to: int) -> torch.Tensor:
    """All rows, or for very many: both ends, and rows spread evenly between them."""
    if count <= every_row_up_to:
        return torch.arange(count, device=device)
    ends = [torch.arange(128), torch.arange(count - 256, count)]
    return torch.cat([*ends, torch.linspace(0, count - 1, 640).long()]).unique().to(device)


def difference(actual: torch.Tensor, expected: torch.Tensor) -> dict[str, JsonValue]:
    delta = actual.float() - expected.float()
    size = float(expected.float().norm())
    return {
        "max_abs": float(delta.abs_().max()),
        "mean_abs": float(delta.mean()),
        "relative_l2": float(delta.norm()) / max(size, 1e-30),
    }


def gate_close(
    trial: Trial,
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    tolerance: Tolerance,
    *,
    scale: torch.Tensor | None = None,
    rows: torch.Tensor | None = None,
    slack: torch.Tensor | None = None,
) -> None:
    """Compare tensors of [batch, row, head, channel].

    `scale` is the size that each element would have without cancellation, where that is larger.
    `rows` are the rows of `actual` that `expected` holds. `slack` is an error norm that each row is excused.
    """
    if not expected.isfinite().all():
        raise ArithmeticError(f"the oracle's {name} is not finite")
    compared = (len(actual), actual.shape[1] if rows is None else len(rows), *actual.shape[2:])
    if actual.dim() != 4 or expected.shape != compared:
        raise ValueError(
            f"the oracle's {name} is {list(expected.shape)}; gate_close needs 4 dimensions, here {list(compared)}"
        )
    gate_finite(trial, name, actual)
    if rows is None:
        rows = torch.arange(actual.shape[1], device=actual.device)
    else:
        actual = actual[:, rows]
    expected = expected.float()
    # What is not finite has failed above. Leaving it out here keeps a second fault visible.
    error = torch.where(actual.isfinite(), actual.float() - expected, 0)
    if slack is not None:
        error *= (1 - slack / error.norm(dim=-1).clamp_min(1e-30)).clamp_min(0)[..., None]
    if len(rows) >= BLOCK_ROWS:
        # Every channel counts alike, so that a few large ones neither hide the rest nor make a row's error erratic.
        unit = (expected if scale is None else scale.maximum(expected.abs())).square().mean(1, keepdim=True).sqrt()
        unit = torch.where(unit > 0, unit, 1)
        error, expected, scale = error / unit, expected / unit, None if scale is None else scale / unit
    squares = _Squares(error.square(), expected.square(), None if scale is None else scale.float().square())
    _gate_groups(trial, name, squares, tolerance, rows, actual.dtype)
    _gate_gain(trial, name, error, expected, tolerance)


@dataclass(frozen=True)
class _Squares:
    error: torch.Tensor
    expected: torch.Tensor
    scale: torch.Tensor | None

    def summed(self, dimensions: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
        size = self.expected.sum(dimensions)
        if self.scale is not None:
            size = size.maximum(self.scale.expand_as(self.expected).sum(dimensions))
        return self.error.sum(dimensions), size


def _relative(error: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    return torch.where(error == 0, 0, error / size).sqrt().nan_to_num(nan=math.inf, posinf=math.inf)


def largest(values: torch.Tensor) -> tuple[float, list[int]]:
    """The largest value, and its first place. Not by torch's `unravel_index`, which takes a second to import."""
    index = int(values.argmax())
    return float(values.flatten()[index]), [int(i) for i in np.unravel_index(index, values.shape or (1,))]


def _between(many: float, one: float, count: int) -> float:
    return many + (one - many) / math.sqrt(count)


def _gate_groups(
    trial: Trial, name: str, squares: _Squares, tolerance: Tolerance, rows: torch.Tensor, dtype: torch.dtype
) -> None:
    batch, count, heads, channels = squares.error.shape
    gates_before = len(trial.gates)

    def gate(group: str, value: float, limit: float, b: int, h: int, detail: str = "") -> None:
        trial.gate(f"{name}: worst {group} error", value, limit, where=f"batch {b}, head {h}{detail}")

    error, size = squares.summed((3,))
    trial.track(name, error, size, dtype)
    whole = float(_relative(error.sum(), size.sum()))
    trial.gate(name + WHOLE_ERROR, whole, _between(tolerance.whole, tolerance.row, batch * count * heads))

    value, (b, h) = largest(_relative(error.sum(1), size.sum(1)))
    gate("head", value, _between(tolerance.local, tolerance.row, count), b, h)

    blocks = max(count // BLOCK_ROWS, 1)  # A ragged tail joins the block before it.
    block_of = (torch.arange(count, device=error.device) // BLOCK_ROWS).clamp_max(blocks - 1)
    by_block = [x.new_zeros(batch, blocks, heads).index_add_(1, block_of, x) for x in (error, size)]
    value, (b, block, h) = largest(_relative(*by_block))
    inside = rows[block_of == block]
    limit = _between(tolerance.local, tolerance.row, min(count, BLOCK_ROWS))
    gate("block", value, limit, b, h, f", rows {int(inside[0])} to {int(inside[-1])}")

    by_row = _relative(error, size)
    value, (b, r, h) = largest(by_row)
    gate("row", value, tolerance.row, b, h, f", row {int(rows[r])}")

    channel_error, channel_size = squares.summed((1,))
    if count >= BLOCK_ROWS:  # Over fewer rows a channel's own size is too much a matter of chance.
        value, (b, h, c) = largest(_relative(channel_error, channel_size))
        gate("channel", value, _between(tolerance.channel, tolerance.element, count), b, h, f", channel {c}")

    element_size = squares.expected.maximum(size[..., None] / channels)
    if squares.scale is not None:
        element_size = element_size.maximum(squares.scale)
    value, (b, r, h, c) = largest(_relative(squares.error, element_size))
    gate("element", value, tolerance.element, b, h, f", row {int(rows[r])}, channel {c}")

    if trial.error_map is None and not all(each.passed for each in trial.gates[gates_before:]):
        trial.error_map = _error_map(by_row.amax(0), rows, tolerance.row)


def _gate_gain(trial: Trial, name: str, error: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> None:
    peak = float(expected.abs().max())
    if peak == 0:
        return
    unit = expected / peak
    energy = float(unit.square().sum())
    effective_values = energy**2 / float(unit.pow(4).sum())
    bias = abs(float((error * unit).sum()) / peak / energy)
    trial.gate(f"{name}: gain error", bias, tolerance.gain + 4 * tolerance.row / math.sqrt(effective_values))


def _error_map(by_row: torch.Tensor, rows: torch.Tensor, limit: float) -> ErrorMap:
    total_rows, heads = int(rows.max()) + 1, by_row.shape[1]
    rows_per_cell, heads_per_cell = -(-total_rows // _MAP_COLUMNS), -(-heads // _MAP_HEADS)
    columns, lines = -(-total_rows // rows_per_cell), -(-heads // heads_per_cell)
    line_of = torch.arange(heads, device=rows.device) // heads_per_cell
    cell_of = line_of[None, :] * columns + rows[:, None] // rows_per_cell
    cells = by_row.new_full((lines * columns,), -1)  # -1: no row of this cell was sampled.
    cells.scatter_reduce_(0, cell_of.flatten(), by_row.flatten().clamp_max(1e6), "amax")
    values = [[float(f"{cell:.3g}") for cell in line] for line in cells.view(lines, columns).tolist()]
    return ErrorMap(rows_per_cell=rows_per_cell, heads_per_cell=heads_per_cell, limit=limit, cells=values)
