"""FlashKDA's op."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.kernels.flashkda import cases
from kernelwatch.kernels.flashkda.specs import HERE, FlashKdaOptions, KdaSpec
from kernelwatch.ops import Axis, Kernel, Op, Option, Tensor
from kernelwatch.ops.kernel import Need
from kernelwatch.ops.parts import BATCHES, HEADS, PAST_GRID

_WIDE = Tensor("batch, total, heads, 128", exponents=(-10, 3, 13))
_GATE = replace(_WIDE, exponents=(-10, 3, 5, 13), listed=["huge"], searched=())
_STATE = "states, heads, 128, 128"
_SMALLEST = {"tokens": 1, "later": 1, "heads": 1, "no-initial-state": True, "no-final-state": True}

FORWARD = Op(
    "flashkda.fwd",
    "flash_kda:fwd",
    arguments={
        "q": replace(_WIDE, listed=["zero-block", "small-rows", "huge"]),
        "k": replace(_WIDE, listed=["zero-channel", "zero-block", "outliers", "huge"]),
        "v": replace(_WIDE, listed=["zero-channel", "offset", "outliers", "huge"]),
        "g": _GATE,
        "beta": replace(_GATE, shape="batch, total, heads"),
        "scale": KdaSpec.scale,
        "out": replace(_WIDE, written=True),
    },
    keywords={
        "A_log": Tensor("heads", "float32", fixed=True),
        "dt_bias": Tensor("heads, 128", "float32", exponents=()),
        "lower_bound": KdaSpec.lower_bound,
        "initial_state": Tensor(_STATE, "state_in", when="state_in", exponents=(-10, 3, 13), listed=(), searched=()),
        "final_state": Tensor(_STATE, "state_out", when="state_out", written=True),
        "cu_seqlens": Tensor("edges", "bounds or 'int64'", when="edges", fixed=True),
    },
    axes={
        "tokens": Axis(21, (*range(1, 33), *range(1, 65), *range(1, 65), *range(65, 321, 5)), (3, 7, 47, 49, 65)),
        "heads": Axis(2, HEADS, (3, 5, 7, 9, 17, 33)),
        "batch": Axis(2, BATCHES, (5, 9)),
        "sequences": Axis(1, (1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7), (2, 7, 33)),
        "later": Axis(47, (0, 0, 0, 1, 16, 32, *range(49)), ()),
    },
    options={
        "packed": Option({"sequences": 3}),
        "no-initial-state": Option({"state_in": None}),
        "no-final-state": Option({"state_out": None}),
        "float32-state": Option({"state": "float32"}),
        "scale": Option({"scale": 0.5}, masks_or_scales=True),
        "lower-bound": Option({"lower_bound": -1.5}, masks_or_scales=True),
        "little-decay": Option({"lower_bound": -0.25}),
        "padded": Option({"padding": 15}, promised=False),
        "int32-bounds": Option({"bounds": "int32"}, promised=False),
    },
    independent={
        "batch": {"batch": 3},
        "sequences": {"sequences": 3},
        "padding": {"padding": 15},
        "heads": {"heads": 3},
    },
    aliases={"state-in-place": ("initial_state", "final_state"), "q-is-k": ("q", "k")},
    larger={"tokens": 150, "batch": 1},
    middle={"tokens": 1024, "later": 500, "heads": 32},
    timed={"launch-bound": {"lengths": (16,), "heads": 1}},
    past_grid={name: _SMALLEST | {name: PAST_GRID} for name in ("batch", "sequences")},
    least_architecture=90,
    stand_in=f"{HERE}.portable:fwd",
    spec=KdaSpec,
    subject=f"{HERE}.forward:Forward",
    cases=cases.listed,
)

KERNEL = Kernel(
    "flashkda",
    [FORWARD],
    FlashKdaOptions,
    packages=("flash_kda", "flash_kda_C"),
    known_failures=Path(__file__).with_name("known_failures.toml"),
    how_to_get="Set kernels.flashkda.source to a build of FlashKDA. The tested one is "
    '"tokenspeed-flashkda==0.0.1.post20260729", a third party\'s, which needs torch 2.11 and CUDA 13. A build from '
    "source takes its cards from FLASH_KDA_CUDA_ARCHS, such as 120a or 121a, and by default from the card at hand.",
    needs=[
        Need(
            "flashkda.fwd/reference/*",
            "Set kernels.flashkda.reference to a checkout of MoonshotAI/FlashKDA at 1ce47ea, which needs nvcc, g++ and "
            'libcublas.so. To do without it, add a [[skip]] for "flashkda.fwd/reference/*".',
            "reference",
        )
    ],
)
