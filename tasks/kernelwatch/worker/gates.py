"""Holds outputs to limits, and records each measurement beside its limit."""

import math
from dataclasses import astuple, dataclass

import torch
from pydantic import JsonValue

from kernelwatch.calls.making.closeness import (
    BLOCK_ROWS,
    Closeness,
    measure,
)
from kernelwatch.calls.making.equality import gate_none
from kernelwatch.results import WHOLE_ERROR, ErrorMap, Fault
from kernelwatch.worker.trial import Trial

GROUPS = ("whole", "head", "block", "row", "channel", "element", "gain", "scale")
_NAMES = {"whole": WHOLE_ERROR, "gain": ": gain error", "scale": ": scale error"}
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


def gate_finite(trial: Trial, name: str, actual: torch.Tensor) -> None:
    wrong = (actual == math.inf).logical_or_(actual == -math.inf).logical_or_(actual.isnan())  # `isfinite` copies.
    gate_none(trial, f"{name}: NaN or infinite values", wrong, Fault.NON_FINITE)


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


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    error, size = (float(x.norm(dim=-1).double().norm()) for x in (actual.float() - expected, expected.float()))
    return error / size if size else float(error > 0)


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
    response: torch.Tensor | None = None,
) -> None:
    """Compare tensors of [batch, row, head, channel]. `measure` explains the keywords."""
    if not expected.isfinite().all():
        raise ArithmeticError(f"the reference's {name} is not finite")
    compared = (len(actual), actual.shape[1] if rows is None else len(rows), *actual.shape[2:])
    if actual.dim() != 4 or expected.shape != compared:
        raise ValueError(
            f"the reference's {name} is {list(expected.shape)}; gate_close needs 4 dimensions, here {list(compared)}"
        )
    gate_finite(trial, name, actual)
    is_finite = trial.gates[-1].passed
    trial.expect(actual, name, expected=expected, scale=scale, rows=rows, slack=slack, response=response)
    closeness = measure(actual, expected, scale, rows, slack, response)
    trial.track(name, closeness.squared_errors, closeness.squared_sizes, actual.dtype)
    limits = _limits(closeness, tolerance)
    if trial.is_held_to_emulation:
        # Truncating sums bias a right kernel a little, and no emulation has those.
        rounding = torch.finfo(actual.dtype).eps
        limits = dict.fromkeys(limits, rounding) | {"gain": tolerance.gain, "scale": max(tolerance.gain, rounding)}
        trial.places |= {gate_name(name, group): places for group, places in closeness.places.items()}
    for group, (value, where) in closeness.worst.items():
        trial.gate(gate_name(name, group), value, limits[group], where=where)
    is_wrong_somewhere = any(
        not closeness.worst[group][0] <= limits[group] for group in closeness.worst.keys() - {"gain", "scale"}
    )
    if trial.error_map is None and (is_wrong_somewhere or not is_finite):
        by_row = torch.full(actual.shape[1:3], -1.0)  # -1: the row was not sampled.
        by_row[closeness.rows.cpu()] = closeness.by_row.amax(0).float().cpu()
        if not is_finite:
            by_row[~actual.isfinite().all(-1).all(0).cpu()] = math.inf
        trial.error_map, trial.mapped_gate = _error_map(by_row, limits["row"]), gate_name(name, "row")


def gate_name(output: str, group: str) -> str:
    return output + _NAMES.get(group, f": worst {group} error")


def _limits(closeness: Closeness, tolerance: Tolerance) -> dict[str, float]:
    count = len(closeness.rows)
    return {
        "whole": _between(tolerance.whole, tolerance.row, closeness.squared_errors.numel()),
        "head": _between(tolerance.local, tolerance.row, count),
        "block": _between(tolerance.local, tolerance.row, min(count, BLOCK_ROWS)),
        "row": tolerance.row,
        "channel": _between(tolerance.channel, tolerance.element, count),
        "element": tolerance.element,
        "gain": tolerance.gain + 4 * tolerance.row / math.sqrt(closeness.effective_values or 1),
        "scale": tolerance.whole,
    }


def _between(many: float, one: float, count: int) -> float:
    return many + (one - many) / math.sqrt(count)


def _error_map(by_row: torch.Tensor, limit: float) -> ErrorMap:
    total_rows, heads = by_row.shape
    rows_per_cell, heads_per_cell = -(-total_rows // _MAP_COLUMNS), -(-heads // _MAP_HEADS)
    columns, lines = -(-total_rows // rows_per_cell), -(-heads // heads_per_cell)
    line_of = torch.arange(heads) // heads_per_cell
    cell_of = line_of[None, :] * columns + torch.arange(total_rows)[:, None] // rows_per_cell
    cells = by_row.new_full((lines * columns,), -1)
    cells.scatter_reduce_(0, cell_of.flatten(), by_row.flatten().clamp_max(1e6), "amax")
    values = [[float(f"{cell:.3g}") for cell in line] for line in cells.view(lines, columns).tolist()]
    return ErrorMap(rows_per_cell=rows_per_cell, heads_per_cell=heads_per_cell, limit=limit, cells=values)
