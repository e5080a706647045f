"""How a kernel declares its ops, and the cases that follow from them. Nothing here imports torch."""

from kernelwatch.ops.cases import Case, Layout, Values
from kernelwatch.ops.charts import Chart, Point
from kernelwatch.ops.kernel import Kernel, KernelOptions
from kernelwatch.ops.op import Op
from kernelwatch.ops.parts import Axis, NamedImplementation, Option, Tensor, Value
from kernelwatch.ops.spec import Spec
from kernelwatch.ops.ways import Mode

__all__ = [
    "Axis",
    "Case",
    "Chart",
    "Kernel",
    "KernelOptions",
    "Layout",
    "Mode",
    "NamedImplementation",
    "Op",
    "Option",
    "Point",
    "Spec",
    "Tensor",
    "Value",
    "Values",
]
