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
from kernelwatch.catalog.kernel import Kernel, KernelOptions, OptionsT, Slot

__all__ = [
    "Case",
    "Kernel",
    "KernelOptions",
    "Layout",
    "Mode",
    "OptionsT",
    "Slot",
    "Values",
    "execution_cases",
    "large_offset_cases",
    "value_cases",
    "view_cases",
]
