"""NVFP4's ops."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.kernels.nvfp4 import cases
from kernelwatch.kernels.nvfp4.specs import HERE, IntoSpec, Nvfp4Options, WholeSpec
from kernelwatch.ops import Axis, Kernel, Op, Option, Tensor, Value
from kernelwatch.ops.kernel import Need
from kernelwatch.ops.parts import FLOAT_TYPES, LENGTHS, LINEAR, PAST_GRID, Capturing

_X = Tensor("rows, columns", exponents=(-60, -10, 14, 60), listed=cases.HARD_VALUES)
_GLOBAL_SCALE = Tensor("", "scale_type")
_SCALE_COLUMNS = "(columns + -columns % 64) // 16"
_ROWS = (*LENGTHS, *range(321, 530))
_OPTIONS = {
    "low-nibble-first": Option({"hi_first": False}),
    "float16": Option({"dtype": "float16"}),
    "float32": Option({"dtype": "float32"}),
    "saturating": Option({"scale_factor": 0.25}, masks_or_scales=True),
    "roomy": Option({"scale_factor": 37.0}, masks_or_scales=True),
}

QUANTIZE = Op(
    "nvfp4.quantize",
    "comfy_kitchen:quantize_nvfp4",
    arguments={"x": _X, "global_scale": _GLOBAL_SCALE},
    keywords={"pad_16x": Value("pad", False, optional=True), "hi_first": Value("hi_first", True, optional=True)},
    outputs={
        "qdata": Tensor("rows + -rows % 16, (columns + -columns % 16) // 2", "uint8"),
        "block_scales": Tensor(f"rows + -rows % 128, {_SCALE_COLUMNS}", "float8_e4m3fn"),
    },
    dtypes=FLOAT_TYPES,
    axes={
        "rows": Axis(70, _ROWS, (48, 240, 400)),
        "columns": Axis(100, (*range(1, 321), *range(16, 1100, 16)), (48, 240, 528)),
    },
    options=_OPTIONS | {"pad": Option({"pad": True})},
    independent={"rows": {}},
    larger={"rows": 272, "columns": 320},
    middle={"rows": 4096, "columns": 5376},
    timed={"launch-bound": {"rows": 16}},
    past_grid={"rows": {"rows": 128 * PAST_GRID, "columns": 16}},
    capturing=Capturing(adapters={LINEAR: f"{HERE}.capturing:from_linear"}),
    spec=WholeSpec,
    subject=f"{HERE}.quantize_subjects:Quantize",
    cases=cases.of_quantize,
)

QUANTIZE_INTO = Op(
    "nvfp4.quantize_into",
    f"{HERE}.quantize:quantize_into",
    arguments={
        "x": replace(_X, strides="contiguous-rows"),
        "global_scale": _GLOBAL_SCALE,
        "qdata": Tensor("capacity, columns // 2", "uint8", written=True),
        "block_scales": Tensor(f"capacity + -capacity % 128, {_SCALE_COLUMNS}", "float8_e4m3fn", written=True),
    },
    keywords={"hi_first": True},
    dtypes=FLOAT_TYPES,
    axes={
        "rows": Axis(70, _ROWS, (3, 7, 9, 33, 255, 257)),
        "columns": Axis(112, (*range(16, 321, 16), *range(16, 1100, 16)), (48, 240, 272, 528)),
    },
    options=_OPTIONS | {"spare-rows": Option({"spare_rows": 256})},
    independent=QUANTIZE.independent,
    larger={"rows": 333, "columns": 320},
    middle=QUANTIZE.middle,
    timed=QUANTIZE.timed,
    past_grid=QUANTIZE.past_grid,
    compiled_for=("columns",),
    least_architecture=89,
    stand_in=f"{HERE}.portable:quantize_into",
    spec=IntoSpec,
    subject=f"{HERE}.quantize_subjects:QuantizeInto",
    cases=cases.of_quantize_into,
)

DEQUANTIZE = Op(
    "nvfp4.dequantize",
    "comfy_kitchen:dequantize_nvfp4",
    f"{HERE}.decoding:decoded",
    arguments={
        "qdata": Tensor("rows, pairs", "uint8", holds="codes"),
        "global_scale": Tensor("", "'bfloat16' if narrow else 'float32'", holds="positives", scale=0.01),
        # Small rows make these subnormal.
        "block_scales": Tensor(
            "rows + -rows % 128, (pairs + -pairs % 32) // 8",
            "float8_e4m3fn",
            holds="positives",
            scale=64,
            exponents=(-13, 2),
        ),
    },
    keywords={"hi_first": Value("hi_first", True, optional=True)},
    outputs={"x": Tensor("rows, 2 * pairs")},
    axes={"rows": Axis(144, range(16, 530, 16)), "pairs": Axis(56, range(8, 550, 8))},
    options={
        "low-nibble-first": Option({"hi_first": False}),
        "bfloat16-scale": Option({"narrow": True}, promised=False),
    },
    middle={"rows": 4096, "pairs": 2688},
)

_FELL_BACK = "comfy-kitchen can fail this without its CUDA back end; see `comfy_kitchen.list_backends()`."

KERNEL = Kernel(
    "nvfp4",
    [QUANTIZE, QUANTIZE_INTO, DEQUANTIZE, Op("nvfp4.gemm", None, cases=cases.of_gemm)],
    Nvfp4Options,
    packages=("comfy_kitchen",),
    totals=cases.totals,
    shown_figures={"gemm": "GEMM", "fp4_gemm": "FP4 GEMM"},
    known_failures=Path(__file__).with_name("known_failures.toml"),
    how_to_get='Install kernelwatch\'s [checks] extra, or set kernels.nvfp4.source to "comfy-kitchen==0.2.44".',
    needs=[Need(f"nvfp4.quantize/{name}", _FELL_BACK) for name in ("shape/16x16", "range/x-zero")],
)
