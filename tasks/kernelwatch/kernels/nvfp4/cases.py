"""The cases of NVFP4 that do not follow from its ops."""

from collections.abc import Iterator, Sequence

from kernelwatch.kernels.nvfp4.specs import FEATURES, HERE, Nvfp4Options, RingSpec
from kernelwatch.ops import Case, Mode, Values
from kernelwatch.ops.cases import WARM, Fill, Form, Given
from kernelwatch.ops.parts import FOR_QUANTIZERS
from kernelwatch.ops.spec import Fields
from kernelwatch.results import CaseResult

HARD_VALUES = [pattern for pattern in FOR_QUANTIZERS if pattern is not Values.COLLINEAR]
_SCALES: dict[str, Fields] = {
    "saturation": {"scale_factor": 0.25},
    "roomy-scale": {"scale_factor": 37.0},
    "ties": {"ties": True},
}


def _small_cases(base: Case) -> Iterator[Case]:
    for rows, columns in ((16, 16), (16, 48), (112, 64), (128, 256), (144, 80), (256, 1040)):
        yield base.variant(f"shape/{rows}x{columns}", {"rows": rows, "columns": columns})
    for name, spec in _SCALES.items():
        yield base.variant(f"values/{name}", spec)
    yield base.variant("options/bfloat16-scale", {"scale_type": "bfloat16"}, promised=False)


def _large_cases(base: Case) -> Iterator[Case]:
    for columns in (5376, 7168):
        yield base.variant(
            f"full/37810x{columns}", {"rows": 37810, "columns": columns, "pad": True}, timed=True, full_size=True
        )
    for name, rows, gib in (("2e31", 400_000, 13), ("2e32", 800_000, 25)):
        yield base.variant(f"large/past-{name}", {"rows": rows, "columns": 5376}, full_size=True, memory_gib=gib)


def of_quantize(base: Case, options: Nvfp4Options) -> Iterator[Case]:
    yield from _small_cases(base)
    for rows, columns in ((1, 16), (127, 40), (129, 100)):
        yield base.variant(f"shape/{rows}x{columns}-padded", {"rows": rows, "columns": columns, "pad": True})
    # Where the CUDA extension cannot load, a GPU gets this code.
    eager = base.variant("", {"backend": "eager"}, needs_gpu=True)
    for pattern in HARD_VALUES:
        yield eager.variant(f"eager/values/x-{pattern}", values=(("x", pattern),))
    for name, spec in _SCALES.items():
        yield eager.variant(f"eager/values/{name}", spec)
    yield eager.variant("eager/range/x-zero", fills=(Fill("x", Form.ZERO),))
    yield from _large_cases(base)


def of_quantize_into(base: Case, options: Nvfp4Options) -> Iterator[Case]:
    yield from _small_cases(base)
    for rows in (1, 127, 129):
        yield base.variant(f"short-chunk/{rows}", {"rows": rows, "spare_rows": 256, "hi_first": rows != 127})
    ring = _small_ring(base, "projections:Projection")
    for rows in (1, 256, 300):
        yield ring.variant(f"ring/{rows}-rows", {"rows": rows})
    yield ring.variant("ring/graph", mode=Mode.GRAPH, needs_gpu=True)
    yield from _large_cases(base)
    yield from _projections(ring, options)


def of_gemm(base: Case, options: Nvfp4Options) -> Iterator[Case]:
    yield _small_ring(base, "gemm_slot:Compiles").variant("compile-sm120")
    yield from _projections(_small_ring(base, "gemm_slot:Sm120Projection"), options)


def _small_ring(base: Case, subject: str) -> Case:
    return Case(base.slot, "", f"{HERE}.{subject}", RingSpec(300, (256, 384), 128), base.seed)


def _projections(ring: Case, options: Nvfp4Options) -> Iterator[Case]:
    file, checkpoint = options.activations_file, options.checkpoint
    for linear in dict.fromkeys(options.linears):
        sizes = {"rows": options.rows, "features": FEATURES[linear], "capacity": options.capacity, "linear": linear}
        files = {
            "activations_file": file,
            "checkpoint": checkpoint,
            "block_index": options.block_index * bool(checkpoint),
        }
        yield ring.variant(
            f"ring/{linear}",
            sizes | files,
            given=Given(file, {"x": linear}) if file else None,
            own_inputs=bool(file or checkpoint),
            timed=True,
            full_size=True,
        )


def totals(results: Sequence[CaseResult]) -> dict[str, float]:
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
