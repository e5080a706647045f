"""The report's charts, as inline SVG that takes its colours from the page."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import TYPE_CHECKING, Any, cast

from markupsafe import Markup

from kernelwatch.judging.model import SideBySide
from kernelwatch.ops import Chart
from kernelwatch.report.side_by_side import label_of
from kernelwatch.report.view import plain
from kernelwatch.results import Race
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
_LONGEST_LABEL = 42


@contextmanager
def _axes(height: float, left: float = 0.12) -> Iterator["Axes"]:
    import matplotlib.figure  # It is slow to import, and most pages have no plot.

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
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


def chart(wanted: Chart) -> Markup:
    looks = cycle([("o-", _ACCENT), ("s--", _INK), ("^-.", _BAD)])
    with _axes(3) as axes:
        for (name, points), (style, colour) in zip(wanted.lines.items(), looks, strict=False):
            xs, ys = [point.x for point in points], [point.y for point in points]
            style = style[0] if wanted.is_log_scatter else style
            axes.plot(xs, ys, style, color=colour, linewidth=0.9, markersize=4, label=plain(name))
            for point in (point for point in points if point.label):
                axes.annotate(plain(f" {point.label}"), (point.x, point.y), va="bottom")
        for name, x in wanted.x_marks.items():
            axes.axvline(x, color=_MUTED, linestyle=":", label=plain(name))
        if wanted.is_log_scatter:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
            axes.xaxis.set_minor_formatter(lambda *_: "")
        axes.margins(0.12)
        axes.set(xlabel=plain(wanted.x_label), ylabel=plain(wanted.y_label))
        if wanted.y_is_share:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        axes.legend(
            loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=5, handletextpad=0.4, columnspacing=1.2, borderaxespad=0
        )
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


def _end_of(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]


def base_against_head(races: Sequence[Race]) -> Markup:
    looks = {Change.SLOWER: ("^", _BAD), Change.FASTER: ("v", _ACCENT), Change.UNCHANGED: ("o", _INK)}
    with _axes(0.9 + 0.22 * len(races), left=0.5) as axes:
        for row, ratio in enumerate(race.speed for race in races):
            marker, colour = looks.get(ratio.change, ("x", _MUTED))
            axes.plot([ratio.low, ratio.high], [row, row], "|-", color=colour)
            axes.plot(ratio.value, row, marker, color=colour, markersize=5)
        axes.axvline(1, color=_MUTED, linewidth=0.8)
        axes.set_yticks(range(len(races)), [_end_of(plain(race.id)) for race in races], fontsize=8)
        axes.set(xlabel="head's time over base's (right is slower)", ylim=(len(races) - 0.5, -0.5))
        return _svg(axes)
