"""The cases that a workload's calls of the NVFP4 quantizers become."""

from kernelwatch.calls.model import Tensor, UnfitError
from kernelwatch.kernels.nvfp4.specs import HERE, QuantizeSpec
from kernelwatch.ops import Calls, Case
from kernelwatch.ops.calls import LINEAR

_MOST_ELEMENTS_ON_CPU = 2**26


def _case(slot: str, subject: str, x: Tensor, global_scale: Tensor | None, hi_first: bool) -> Case:
    dtype = x.require(["rows", "columns"], ["bfloat16", "float16", "float32"])
    if global_scale:
        global_scale.require([1] * len(global_scale.shape), ["float32"])
    elif x.has_values:
        raise UnfitError("it has no global scale")
    rows, columns = x.shape
    spec = QuantizeSpec(rows, columns, dtype, hi_first)
    needs_gpu = rows * columns > _MOST_ELEMENTS_ON_CPU
    return Case(slot, "", f"{HERE}.quantize_subjects:{subject}", spec, needs_gpu=needs_gpu)


def _quantize(x: Tensor, global_scale: Tensor | None = None, *, pad_16x: bool = False, hi_first: bool = True) -> Case:
    case = _case("nvfp4.quantize", "Quantize", x, global_scale, hi_first)
    if not pad_16x and any(size % 16 for size in x.shape):
        raise UnfitError("a side of x is no multiple of 16, which needs pad_16x")
    keywords = ("pad_16x",) * pad_16x + ("hi_first",) * (not hi_first)
    return case.variant("", {"pad": pad_16x}, keywords=keywords, promised=x.is_contiguous)


def _quantize_into(
    x: Tensor,
    global_scale: Tensor | None = None,
    qdata: Tensor | None = None,
    block_scales: Tensor | None = None,
    *,
    hi_first: bool = True,
) -> Case:
    case = _case("nvfp4.quantize_into", "QuantizeInto", x, global_scale, hi_first)
    rows, columns = x.shape
    if columns % 16:
        raise UnfitError("the columns of x are no multiple of 16")
    tiles = rows + -rows % 128
    if qdata:
        qdata.require(["capacity", columns // 2], ["uint8"])
        if qdata.shape[0] < rows:
            raise UnfitError("qdata has fewer rows than x")
    spare_rows = max(qdata.shape[0] - tiles, 0) if qdata else 0
    return case.variant("", {"spare_rows": spare_rows}, promised=x.has_contiguous_rows)


QUANTIZE = Calls(_quantize, narrowed=("x",), adapters={LINEAR: f"{HERE}.capturing:from_linear"})
QUANTIZE_INTO = Calls(_quantize_into, written=("qdata", "block_scales"), narrowed=("x",))
