"""The calls that NVFP4 must answer."""

from collections.abc import Iterator
from dataclasses import replace

from kernelwatch.kernels.nvfp4.specs import HERE, Nvfp4Options, QuantizeSpec
from kernelwatch.ops import Argument, Case, Contract, Count, Option, Strides
from kernelwatch.ops.contract import HARD_VALUES, LENGTHS, PAST_GRID, Fields


def _whole_spec(fields: Fields) -> QuantizeSpec:
    """Only with `pad` may a side be other than a multiple of 16."""
    sides = {} if fields.get("pad") else {side: fields[side] + -fields[side] % 16 for side in ("rows", "columns")}
    return QuantizeSpec(**{**fields, **sides})


def contracts(options: Nvfp4Options) -> Iterator[Contract]:
    x = Argument(2, (-60, -10, 14, 60), HARD_VALUES)
    shared = {
        "low-nibble-first": Option({"hi_first": False}, ("hi_first",)),
        "float16": Option({"dtype": "float16"}),
        "float32": Option({"dtype": "float32"}),
        "saturating": Option({"scale_factor": 0.25}, masks_or_scales=True),
        "roomy": Option({"scale_factor": 37.0}, masks_or_scales=True),
    }
    past_grid = {"rows": {"rows": 128 * PAST_GRID, "columns": 16}}
    whole = Case("nvfp4.quantize", "", f"{HERE}.quantize_subjects:Quantize", QuantizeSpec(0), options.seed)
    yield Contract(
        whole,
        arguments={"x": x},
        counts={
            "rows": Count(70, (48, 240, 400), (*LENGTHS, *range(321, 530))),
            "columns": Count(100, (48, 240, 528), (*range(1, 321), *range(16, 1100, 16))),
        },
        options=shared | {"pad": Option({"pad": True}, ("pad_16x",))},
        independent={"rows": {}},
        past_grid=past_grid,
        spec=_whole_spec,
    )
    yield Contract(
        whole.variant("", slot="nvfp4.quantize_into", subject=f"{HERE}.quantize_subjects:QuantizeInto"),
        arguments={
            "x": replace(x, strides=Strides.CONTIGUOUS_LAST_DIMENSION),
            "qdata": Argument(2),
            "block_scales": Argument(2),
        },
        counts={
            "rows": Count(70, (3, 7, 9, 33, 255, 257), (*LENGTHS, *range(321, 530))),
            "columns": Count(112, (48, 240, 272, 528), (*range(16, 321, 16), *range(16, 1100, 16))),
        },
        options=shared | {"spare-rows": Option({"spare_rows": 256})},
        independent={"rows": {}},
        past_grid=past_grid,
        compiled_for=("columns",),
    )
