"""NVFP4's slots and cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.kernels.nvfp4 import calls
from kernelwatch.kernels.nvfp4.contracts import contracts
from kernelwatch.kernels.nvfp4.specs import FEATURES, HERE, Nvfp4Options, QuantizeSpec, RingSpec
from kernelwatch.ops import Case, Kernel, Mode, Slot, Values, execution_cases, value_cases, view_cases
from kernelwatch.ops.advice import Advice, Need
from kernelwatch.ops.cases import WARM, Fill, Form
from kernelwatch.results import CaseResult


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
    for name, rows, gib in (("2e31", 400_000, 13), ("2e32", 800_000, 25)):
        yield base.variant(f"large/past-{name}", {"rows": rows, "columns": 5376}, full_size=True, memory_gib=gib)


def _cases(options: Nvfp4Options) -> Iterator[Case]:
    whole = Case("nvfp4.quantize", "", f"{HERE}.quantize_subjects:Quantize", QuantizeSpec(272), options.seed)
    for case in _format_cases(whole):
        yield case
        if case.name.startswith("values/"):  # Where the CUDA extension cannot load, a GPU gets this code.
            yield case.variant(f"eager/{case.name}", {"backend": "eager"}, needs_gpu=True)
    yield whole.variant("eager/range/x-zero", {"backend": "eager"}, fills=(Fill("x", Form.ZERO),), needs_gpu=True)
    for rows, columns in ((1, 16), (127, 40), (129, 100)):
        spec = {"rows": rows, "columns": columns, "pad": True}
        yield whole.variant(f"option/pad-{rows}x{columns}", spec, keywords=("pad_16x",))

    into = whole.variant(
        "", {"rows": 333}, slot="nvfp4.quantize_into", subject=f"{HERE}.quantize_subjects:QuantizeInto"
    )
    yield from _format_cases(into)
    for rows in (1, 127, 129):
        yield into.variant(f"short-chunk/{rows}", {"rows": rows, "spare_rows": 256, "hi_first": rows != 127})
    yield from view_cases(into)

    ring = Case(
        "nvfp4.quantize_into", "", f"{HERE}.projections:Projection", RingSpec(300, (256, 384), 128), options.seed
    )
    for rows in (1, 256, 300):
        yield ring.variant(f"ring/{rows}-rows", {"rows": rows})
    yield ring.variant("ring/graph", mode=Mode.GRAPH, needs_gpu=True)

    yield ring.variant("compile-sm120", slot="nvfp4.gemm", subject=f"{HERE}.gemm_slot:Compiles")
    is_own = bool(options.activations_file or options.checkpoint)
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
        case = Case(
            ring.slot, f"ring/{linear}", ring.subject, full, options.seed, timed=True, full_size=True, own_inputs=is_own
        )
        yield case
        yield case.variant(case.name, slot="nvfp4.gemm", subject=f"{HERE}.gemm_slot:Sm120Projection")


def _totals(results: Sequence[CaseResult]) -> dict[str, float]:
    pairs = [
        (result.timing.median_ms, result.peers["whole_tensor"].median_ms)
        for result in results
        if result.timing
        and result.id.startswith("nvfp4.quantize_into/ring/")
        and result.peers
        and not result.id.endswith(WARM)
    ]
    if not pairs:
        return {}
    ring, whole = map(sum, zip(*pairs, strict=True))
    return {"ring_total_ms": ring, "whole_tensor_total_ms": whole, "improvement_percent": 100 * (1 - ring / whole)}


KERNEL = Kernel(
    name="nvfp4",
    slots=(
        Slot("nvfp4.quantize", "comfy_kitchen:quantize_nvfp4", calls=calls.QUANTIZE),
        Slot(
            "nvfp4.quantize_into",
            f"{HERE}.quantize:quantize_into",
            f"{HERE}.portable:quantize_into",
            least_architecture=89,
            calls=calls.QUANTIZE_INTO,
        ),
        Slot("nvfp4.gemm", None),
    ),
    options=Nvfp4Options,
    cases=_cases,
    contracts=contracts,
    packages=("comfy_kitchen",),
    totals=_totals,
    shown_figures={"gemm": "GEMM", "fp4_gemm": "FP4 GEMM"},
    known_failures=Path(__file__).with_name("known_failures.toml"),
)

_FELL_BACK = "comfy-kitchen can fail this without its CUDA back end; see `comfy_kitchen.list_backends()`."
ADVICE = Advice(
    'Install kernelwatch\'s [checks] extra, or set kernels.nvfp4.source to "comfy-kitchen==0.2.44".',
    [Need(f"nvfp4.quantize/{name}", _FELL_BACK) for name in ("shape/16x16", "range/x-zero")],
)
