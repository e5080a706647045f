"""How a kernel describes itself: its slots, its settings and its cases."""

from kernelwatch.ops.calls import Calls
from kernelwatch.ops.cases import (
    Case,
    Layout,
    Mode,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.ops.charts import Chart, Point
from kernelwatch.ops.contract import Argument, Contract, Count, Option, Strides
from kernelwatch.ops.kernel import DispatchPath, Kernel, KernelOptions, OptionsT, Slot

__all__ = [
    "Argument",
    "Calls",
    "Case",
    "Chart",
    "Contract",
    "Count",
    "DispatchPath",
    "Kernel",
    "KernelOptions",
    "Layout",
    "Mode",
    "Option",
    "OptionsT",
    "Point",
    "Slot",
    "Strides",
    "Values",
    "execution_cases",
    "large_offset_cases",
    "value_cases",
    "view_cases",
]
