"""The report's plots, as inline SVG that takes its colours from the page."""

import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from markupsafe import Markup

from kernelwatch.history import CheckSummary
from kernelwatch.judging.model import SideBySide, differences
from kernelwatch.ops import Chart
from kernelwatch.report.side_by_side import label_of
from kernelwatch.report.view import VARIES_NIGHTLY, plain
from kernelwatch.results import Race, Status
from kernelwatch.stats.changes import find_changes, median
from kernelwatch.stats.ratios import Change

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Placeholders that become the page's own variables, so that one drawing serves light and dark.
_INK, _MUTED, _ACCENT, _BAD = "#010101", "#020202", "#030303", "#040404"
_VARIABLES = {_INK: "--ink", _MUTED: "--muted", _ACCENT: "--accent", _BAD: "--bad"}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelwatch",
    "text.parse_math": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), _MUTED),
}
_DRAWING = threading.Lock()  # Matplotlib's style is global, and the history page is served from threads.


class Night(NamedTuple):
    check: CheckSummary
    milliseconds: float
    status: Status


@contextmanager
def _axes(height: float, left: float = 0.12) -> Iterator["Axes"]:
    import matplotlib.figure  # It is slow to import, and most pages have no plot.

    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = matplotlib.figure.Figure(figsize=(6.4, height))
        figure.subplots_adjust(left=left, right=0.97, bottom=0.5 / height, top=1 - 0.35 / height)
        yield figure.add_subplot()


def _svg(axes: "Axes") -> Markup:
    text = io.StringIO()
    cast(Any, axes.figure).savefig(
        text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    drawing = text.getvalue()
    for placeholder, variable in _VARIABLES.items():
        drawing = drawing.replace(placeholder, f"var({variable})")
    return Markup(drawing[drawing.index("<svg") :])


def _legend(axes: "Axes") -> None:
    axes.legend(
        loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=5, handletextpad=0.4, columnspacing=1.2, borderaxespad=0
    )


def bumps(nights: Sequence[Night]) -> list[tuple[int, list[str]]]:
    """The nights on which the software changed, and what did."""
    changes = (
        (index, [name for name in differences(a.check.environment, b.check.environment) if name not in VARIES_NIGHTLY])
        for index, (a, b) in enumerate(pairwise(nights), 1)
    )
    return [(index, names) for index, names in changes if names]


def latency(nights: Sequence[Night], limit_ms: float | None = None) -> Markup:
    values = np.array([night.milliseconds for night in nights])
    with _axes(2.5) as axes:
        axes.plot(values, ".-", color=_ACCENT, linewidth=0.8, label="median")
        if slow := [index for index, night in enumerate(nights) if night.status is Status.SLOWER]:
            axes.plot(slow, values[slow], "^", color=_BAD, label="slower")
        steps = find_changes(values)
        bounds = list(pairwise([0, *(step.index for step in steps), len(values)]))
        for step, (start, end) in zip(steps, bounds[1:], strict=True):
            level = median(values[start:end])
            axes.hlines(
                level, start - 0.5, end - 0.5, color=_INK, linewidth=1.2, label="step" if step is steps[0] else ""
            )
            axes.annotate(f"{step.ratio - 1:+.0%} ", (start - 0.5, level), ha="right", va="center", weight="bold")
        for order, (index, _) in enumerate(bumps(nights)):
            axes.axvline(index - 0.5, color=_MUTED, linestyle=":", label=None if order else "software changed")
        if limit_ms and limit_ms < 1.5 * values.max():
            axes.axhline(limit_ms, color=_BAD, linestyle="--", linewidth=0.8, label="limit")
        # Never zoomed in so far that noise looks like a cliff.
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, values.min() * 0.98), max(high, values.max() * 1.02))
        ticks = sorted({round(share * (len(nights) - 1) / 4) for share in range(5)})
        axes.set_xticks(ticks, [f"{nights[index].check.created:%b %d}" for index in ticks])
        axes.set_ylabel("ms")
        _legend(axes)
        return _svg(axes)


def chart(wanted: Chart) -> Markup:
    looks = cycle([("o-", _ACCENT), ("s--", _INK), ("^-.", _BAD)])
    with _axes(3) as axes:
        for (name, points), (style, colour) in zip(wanted.lines.items(), looks, strict=False):
            xs, ys = [point.x for point in points], [point.y for point in points]
            axes.plot(xs, ys, style, color=colour, linewidth=0.9, markersize=4, label=plain(name))
            for point in (point for point in points if point.label):
                axes.annotate(plain(f" {point.label}"), (point.x, point.y), va="bottom")
        for name, x in wanted.x_marks.items():
            axes.axvline(x, color=_MUTED, linestyle=":", label=plain(name))
        axes.margins(0.12)
        axes.set(xlabel=plain(wanted.x_label), ylabel=plain(wanted.y_label))
        if wanted.y_is_share:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        _legend(axes)
        return _svg(axes)


def loss_against_time(table: SideBySide) -> Markup | None:
    points = [(each, each.model_ms, each.loss) for each in table.variants if each.model_ms and each.loss is not None]
    if len(points) < 2:
        return None
    with _axes(3) as axes:
        for (variant, milliseconds, loss), marker in zip(points, cycle("os^Dv<>PX*")):
            colour = _INK if variant.status is None else _BAD if variant.status.is_red else _ACCENT
            axes.plot(
                milliseconds, loss, marker, color=colour, fillstyle="none", markersize=7, label=plain(label_of(variant))
            )
        axes.set(xlabel="ms for the model (left is faster)", ylabel="mean loss (lower is better)")
        axes.set(xlim=(0, 1.1 * max(x for _, x, _ in points)), ylim=(0, 1.15 * max(y for *_, y in points) or 1))
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        # Beside the plot and not on it, since variants of one kernel lie close together.
        axes.figure.subplots_adjust(right=0.72)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.2)
        return _svg(axes)


def base_against_head(races: Sequence[Race]) -> Markup:
    looks = {Change.SLOWER: ("^", _BAD), Change.FASTER: ("v", _ACCENT), Change.UNCHANGED: ("o", _INK)}
    with _axes(0.9 + 0.22 * len(races), left=0.5) as axes:
        for row, ratio in enumerate(race.speed for race in races):
            marker, colour = looks.get(ratio.change, ("x", _MUTED))
            axes.plot([ratio.low, ratio.high], [row, row], "|-", color=colour)
            axes.plot(ratio.value, row, marker, color=colour, markersize=5)
        axes.axvline(1, color=_MUTED, linewidth=0.8)
        axes.set_yticks(range(len(races)), [plain(race.id)[-48:] for race in races], fontsize=8)
        axes.set(xlabel="head's time over base's (right is slower)", ylim=(len(races) - 0.5, -0.5))
        return _svg(axes)
