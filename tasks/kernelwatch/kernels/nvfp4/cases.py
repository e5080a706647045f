"""NVFP4's settings and cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from kernelwatch.catalog import (
    Argument,
    Case,
    Contract,
    Count,
    Kernel,
    KernelOptions,
    Mode,
    Option,
    Slot,
    Strides,
    Values,
    execution_cases,
    value_cases,
    view_cases,
)
from kernelwatch.catalog.cases import Fill, Form
from kernelwatch.catalog.contract import HARD_VALUES, LENGTHS, PAST_GRID, Fields
from kernelwatch.kernels.nvfp4.checkpoint import find_layer
from kernelwatch.results import CaseResult
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath
from kernelwatch.workloads.tensor_files import FLOAT_TYPES, TensorFile

_HERE = "kernelwatch.kernels.nvfp4"
Linear = Literal["attn_qkv_proj", "attn_out_proj", "mlp_fc1"]
# MiniMax H3's input and output features.
FEATURES = {"attn_qkv_proj": (5376, 21504), "attn_out_proj": (7168, 5376), "mlp_fc1": (5376, 28672)}


class Nvfp4Options(KernelOptions):
    linears: list[Linear] = Field(default=["attn_qkv_proj", "attn_out_proj", "mlp_fc1"], min_length=1)
    rows: int = Field(default=37810, gt=0)
    capacity: int = Field(default=2048, gt=0, multiple_of=128)
    seed: int = Field(default=440420, ge=0, lt=2**62)
    activations_file: SettingsPath | None = None
    checkpoint: SettingsPath | None = None
    block_index: int = Field(default=24, ge=0)

    def check_files(self) -> None:
        checkpoint = TensorFile(self.checkpoint) if self.checkpoint else None
        activations = TensorFile(self.activations_file) if self.activations_file else None
        for linear in self.linears:
            features = find_layer(checkpoint, self.block_index, linear).features if checkpoint else None
            if activations:
                shape = activations.entry(linear, FLOAT_TYPES).shape
                if len(shape) < 2 or shape[-1] % 32 or features not in (None, shape[-1]):
                    wanted = features or "a multiple of 32"
                    raise UsageError(f"{activations.path}: {linear} is {shape}; expected [rows, {wanted}]")


@dataclass(frozen=True)
class QuantizeSpec:
    rows: int
    columns: int = 320
    dtype: str = "bfloat16"
    hi_first: bool = True
    pad: bool = False
    spare_rows: int = 0
    """Rows that the output buffers have beyond the input's own tiles."""
    scale_factor: float = 1.0
    """The global scale, as a multiple of the one that just fits the largest value."""
    ties: bool = False
    backend: str | None = None
    """The comfy-kitchen back end to ask for, in place of the one that it would pick."""


@dataclass(frozen=True)
class RingSpec:
    rows: int
    features: tuple[int, int]
    capacity: int
    linear: str | None = None
    activations_file: str | None = None
    checkpoint: str | None = None
    block_index: int = 0


def _format_cases(base: Case) -> Iterator[Case]:
    """What both quantizer slots must do."""
    for rows, columns in ((16, 16), (16, 48), (112, 64), (128, 256), (144, 80), (256, 1040)):
        yield base.variant(f"shape/{rows}x{columns}", {"rows": rows, "columns": columns})
    yield base.variant("option/low-nibble-first", {"hi_first": False}, keywords=("hi_first",))
    for dtype in ("float16", "float32"):
        yield base.variant(f"option/{dtype}", {"dtype": dtype})
    yield from value_cases(base, {"x": (pattern for pattern in Values if pattern is not Values.COLLINEAR)})
    yield base.variant("values/saturation", {"scale_factor": 0.25})
    yield base.variant("values/roomy-scale", {"scale_factor": 37.0})
    yield base.variant("values/ties", {"ties": True})
    yield from execution_cases(base)
    yield base.variant("launch-bound", {"rows": 16}, timed=True)
    for columns in (5376, 7168):
        yield base.variant(
            f"full/37810x{columns}", {"rows": 37810, "columns": columns, "pad": True}, timed=True, full_size=True
        )
    for name, rows, gib in (("2e31", 400_000, 20), ("2e32", 800_000, 40)):
        yield base.variant(f"large/past-{name}", {"rows": rows, "columns": 5376}, full_size=True, memory_gib=gib)


def _cases(options: Nvfp4Options) -> Iterator[Case]:
    whole = Case("nvfp4.quantize", "", f"{_HERE}.quantize_subjects:Quantize", QuantizeSpec(272), options.seed)
    for case in _format_cases(whole):
        yield case
        if case.name.startswith("values/"):  # Where the CUDA extension cannot load, a GPU gets this code.
            yield case.variant(f"eager/{case.name}", {"backend": "eager"}, needs_gpu=True)
    yield whole.variant("eager/range/x-zero", {"backend": "eager"}, fills=(Fill("x", Form.ZERO),), needs_gpu=True)
    for rows, columns in ((1, 16), (127, 40), (129, 100)):
        spec = {"rows": rows, "columns": columns, "pad": True}
        yield whole.variant(f"option/pad-{rows}x{columns}", spec, keywords=("pad_16x",))

    into = whole.variant(
        "", {"rows": 333}, slot="nvfp4.quantize_into", subject=f"{_HERE}.quantize_subjects:QuantizeInto"
    )
    yield from _format_cases(into)
    for rows in (1, 127, 129):
        yield into.variant(f"short-chunk/{rows}", {"rows": rows, "spare_rows": 256, "hi_first": rows != 127})
    yield from view_cases(into)

    ring = Case(
        "nvfp4.quantize_into", "", f"{_HERE}.projections:Projection", RingSpec(300, (256, 384), 128), options.seed
    )
    for rows in (1, 256, 300):
        yield ring.variant(f"ring/{rows}-rows", {"rows": rows})
    yield ring.variant("ring/graph", mode=Mode.GRAPH, needs_gpu=True)

    yield ring.variant("compile-sm120", slot="nvfp4.gemm", subject=f"{_HERE}.gemm_slot:Compiles")
    for linear in dict.fromkeys(options.linears):
        full = RingSpec(
            options.rows,
            FEATURES[linear],
            options.capacity,
            linear,
            options.activations_file,
            options.checkpoint,
            options.block_index if options.checkpoint else 0,
        )
        case = Case(ring.slot, f"ring/{linear}", ring.subject, full, options.seed, timed=True, full_size=True)
        yield case
        yield case.variant(case.name, slot="nvfp4.gemm", subject=f"{_HERE}.gemm_slot:Sm120Projection")


def _whole_spec(fields: Fields) -> QuantizeSpec:
    """Only with `pad` may a side be other than a multiple of 16."""
    sides = {} if fields.get("pad") else {side: fields[side] + -fields[side] % 16 for side in ("rows", "columns")}
    return QuantizeSpec(**{**fields, **sides})


def _contracts(options: Nvfp4Options) -> Iterator[Contract]:
    x = Argument(2, (-60, -10, 14, 60), HARD_VALUES)
    shared = {
        "low-nibble-first": Option({"hi_first": False}, ("hi_first",)),
        "float16": Option({"dtype": "float16"}),
        "float32": Option({"dtype": "float32"}),
        "saturating": Option({"scale_factor": 0.25}, masks_or_scales=True),
        "roomy": Option({"scale_factor": 37.0}, masks_or_scales=True),
    }
    past_grid = {"rows": {"rows": 128 * PAST_GRID, "columns": 16}}
    whole = Case("nvfp4.quantize", "", f"{_HERE}.quantize_subjects:Quantize", QuantizeSpec(0), options.seed)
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
        whole.variant("", slot="nvfp4.quantize_into", subject=f"{_HERE}.quantize_subjects:QuantizeInto"),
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


def _totals(results: Sequence[CaseResult]) -> dict[str, float]:
    pairs = [
        (result.timing.median_ms, result.peers["whole_tensor"].median_ms)
        for result in results
        if result.timing and result.id.startswith("nvfp4.quantize_into/ring/") and result.peers
    ]
    if not pairs:
        return {}
    ring, whole = map(sum, zip(*pairs, strict=True))
    return {"ring_total_ms": ring, "whole_tensor_total_ms": whole, "improvement_percent": 100 * (1 - ring / whole)}


KERNEL = Kernel(
    name="nvfp4",
    slots=(
        Slot("nvfp4.quantize", "comfy_kitchen:quantize_nvfp4"),
        Slot(
            "nvfp4.quantize_into",
            f"{_HERE}.quantize:quantize_into",
            f"{_HERE}.portable:quantize_into",
            least_architecture=89,
        ),
        Slot("nvfp4.gemm", None),
    ),
    options=Nvfp4Options,
    cases=_cases,
    contracts=_contracts,
    packages=("comfy_kitchen",),
    totals=_totals,
    shown_figures={"gemm": "GEMM", "fp4_gemm": "FP4 GEMM"},
    known_failures=Path(__file__).with_name("known_failures.toml"),
)
