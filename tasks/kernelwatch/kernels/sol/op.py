"""Sol-Attn's op."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.kernels.attention_cases import ADAPTERS
from kernelwatch.kernels.sol import cases
from kernelwatch.kernels.sol.charts import speed_against_error
from kernelwatch.kernels.sol.specs import BY_POINTERS, SolOptions, SolSpec
from kernelwatch.ops import Axis, Kernel, NamedImplementation, Op, Option, Tensor, Value
from kernelwatch.ops.parts import BATCHES, HEADS, PAST_GRID, Capturing

_SOL, _CAPTURING = "sol_kernel:sol_attn", "kernelwatch.kernels.sol.capturing"
_INPUT = Tensor("batch, tokens, heads, 128", strides="contiguous-rows", exponents=(-10, 4))

ATTENTION = Op(
    "sol.attention",
    _SOL,
    arguments={
        "q": replace(_INPUT, listed=["zero-block", "outliers"]),
        "k": replace(_INPUT, listed=["zero-block", "collinear", "offset", "outliers"]),
        "v": replace(_INPUT, listed=["zero-channel", "offset", "channel-range", "huge"], exponents=(-30, 7, 30)),
    },
    keywords={
        "tau": 1.0,
        "scale": Value("scale", None, optional=True),
        "thresh_type": Value("threshold", "diag", optional=True),
        "int8_qk": Value("'qk' in int8", False, optional=True),
        "int8_pv": Value("'pv' in int8", False, optional=True),
        "sink_blocks": Value("sink_blocks", (0, 0), optional=True),
        "sink_q": Value("sink_q", (0, 0), optional=True),
    },
    outputs={"output": Tensor(_INPUT.shape)},
    # Upstream compiles for each count of heads and of blocks, so few are listed.
    axes={
        "tokens": Axis(270, (*range(1, 65), *range(1, 449), *[64, 128, 192, 256, 320] * 3), (3, 17, 47)),
        "heads": Axis(2, HEADS, (3, 9)),
        "batch": Axis(2, BATCHES, (5,)),
        "conditioning": Axis(100, (64, 100, 130), ()),
        "first_sink_block": Axis(0, (0, 0, 1, 2, 3), ()),
    },
    options={
        "scale": Option({"scale": 0.13}, masks_or_scales=True),
        "low-tau": Option({"tau": -0.5}),
        "high-tau": Option({"tau": 1.3}),
        "exact-threshold": Option({"threshold": "exact"}),
        "sink-keys": Option({"sink": "exact_kv"}, masks_or_scales=True),
        "sink-rows": Option({"sink": "exact_kv_and_rows"}),
        # These two allow a loss, and so need not change the output.
        "int8-qk": Option({"qk": True}),
        "int8-pv": Option({"pv": True}),
    },
    independent={"batch": {"batch": 3}, "heads": {}},
    aliases={"self-attention": ("q", "k", "v")},
    larger={"tokens": 770, "batch": 1, "conditioning": 130},
    middle={"tokens": 4096, "heads": 8},
    timed={"launch-bound": {"tokens": 127}},
    past_grid={"batch": {"tokens": 1, "batch": PAST_GRID}},
    compiled_for=("tokens", "heads"),
    least_architecture=86,
    stand_in="comfy_kitchen:sol_attn",
    implementations=[NamedImplementation(BY_POINTERS, _SOL, {}, range(86, 130), (86, 89, 120))],
    capturing=Capturing(ADAPTERS, mend=f"{_CAPTURING}:as_sols", exact=f"{_CAPTURING}:dense"),
    spec=SolSpec,
    subject="kernelwatch.kernels.sol.attention:SolAttention",
    cases=cases.listed,
)

KERNEL = Kernel(
    "sol",
    [ATTENTION],
    SolOptions,
    packages=("sol_kernel",),
    peers=("sage2",),
    charts=speed_against_error,
    known_failures=Path(__file__).with_name("known_failures.toml"),
    how_to_get="Set kernels.sol.source to a checkout of Saganaki22/ComfyUI-sol-attn at 930a4d6: the folder that holds "
    "sol_kernel/.",
)
