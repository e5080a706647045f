"""How a kernel describes itself: its slots, its settings and its cases."""

from kernelwatch.catalog.cases import (
    Case,
    Layout,
    Mode,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.catalog.charts import Chart, Point
from kernelwatch.catalog.kernel import Kernel, KernelOptions, OptionsT, Slot

__all__ = [
    "Case",
    "Chart",
    "Kernel",
    "KernelOptions",
    "Layout",
    "Mode",
    "OptionsT",
    "Point",
    "Slot",
    "Values",
    "execution_cases",
    "large_offset_cases",
    "value_cases",
    "view_cases",
]
