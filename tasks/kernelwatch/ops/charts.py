"""A chart that a kernel adds to the report. It is plain data, and the report draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Point(NamedTuple):
    x: float
    y: float
    label: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Point]]
    """Each line's name, and its points in the order in which they are joined."""
    x_marks: Mapping[str, float] = field(default_factory=dict)
    """Upright lines to compare with, by name."""
    y_is_share: bool = False
    """Show y as a percentage, from zero."""
    explanation: str = ""
    is_log_scatter: bool = False
    """Put x on a logarithmic scale, and join no points."""
