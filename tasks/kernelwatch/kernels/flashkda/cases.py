"""FlashKDA's slots and cases."""

from collections.abc import Iterator
from pathlib import Path

from kernelwatch.kernels.flashkda import calls
from kernelwatch.kernels.flashkda.contracts import contracts
from kernelwatch.kernels.flashkda.specs import HERE, FlashKdaOptions, KdaSpec, Shape
from kernelwatch.ops import Case, Kernel, Slot, Values, execution_cases, value_cases
from kernelwatch.ops.advice import Advice, Need

_QUICK_UP_TO_TOKEN_HEADS = 2048


def _shape(shape: Shape) -> dict[str, object]:
    return {"lengths": tuple(shape.lengths), "heads": shape.heads, "upstream_inputs": True}


def _configured_cases(base: Case, options: FlashKdaOptions) -> Iterator[Case]:
    for index, (name, shape) in enumerate(options.exact_shapes.items()):
        large = sum(shape.lengths) * shape.heads > _QUICK_UP_TO_TOKEN_HEADS
        case = base.variant(f"recurrence/{name}", _shape(shape), seed=options.seed + index, full_size=large)
        yield case
        yield case.variant(f"reference/{name}", subject=f"{HERE}.forward:UpstreamBits", needs_gpu=True)
    states = {"bf16_state": "bfloat16", "no_state": None, "fp32_state": "float32"}
    for index, (name, shape) in enumerate(options.timed_shapes.items()):
        for variant, dtype in states.items():
            spec = _shape(shape) | {"state_in": dtype, "state_out": dtype}
            yield base.variant(
                f"shape/{name}/{variant}", spec, seed=options.seed + 100 + index, timed=True, full_size=True
            )


def _cases(options: FlashKdaOptions) -> Iterator[Case]:
    base = Case("flashkda.fwd", "", f"{HERE}.forward:Forward", KdaSpec((150,)), options.seed)
    yield from _configured_cases(base, options)

    for tokens in (1, 2, 15, 16, 17, 31, 33, 64, 257, 1025):
        yield base.variant(f"length/{tokens}", {"lengths": (tokens,)})
    varlen = {
        "ragged": (1, 47, 16, 130, 15),
        "empty-sequences": (0, 17, 0, 0, 31, 0),
        "many": tuple(1 + index * 7 % 5 for index in range(300)),
    }
    for name, lengths in varlen.items():
        yield base.variant(f"varlen/{name}", {"lengths": lengths, "heads": 1 if name == "many" else 2})

    for dtype in ("bfloat16", "float32"):
        for name, state_in, state_out in (("in", dtype, None), ("out", None, dtype), ("both", dtype, dtype)):
            spec = {"state_in": state_in, "state_out": state_out}
            yield base.variant(f"option/state-{name}-{dtype}", spec)
            yield base.variant(f"option/state-{name}-{dtype}-varlen", spec | {"lengths": (21, 40)})
    yield base.variant("option/no-state", {"state_in": None, "state_out": None})
    yield base.variant("option/batch", {"batch": 3, "heads": 3, "lengths": (50,)})
    yield base.variant("option/scale", {"scale": 0.5})
    yield base.variant("option/lower-bound", {"lower_bound": -1.5})

    yield from value_cases(
        base,
        {
            "q": (Values.ZERO_BLOCK, Values.SMALL_ROWS, Values.HUGE),
            "k": (Values.ZERO_CHANNEL, Values.ZERO_BLOCK, Values.OUTLIERS, Values.HUGE),
            "v": (Values.ZERO_CHANNEL, Values.OFFSET, Values.OUTLIERS, Values.HUGE),
            "g": (Values.HUGE,),
            "beta": (Values.HUGE,),
        },
    )
    repeated = {"lengths": (2048,), "heads": 1, "repeated_key": True, "state_in": None}
    yield base.variant("values/repeated-key", repeated)
    yield from execution_cases(base.variant("", {"lengths": (83, 67)}))
    yield base.variant("identity/carried-state", subject=f"{HERE}.identities:CarriedState")
    yield base.variant("identity/varlen", {"lengths": (33, 1, 70)}, subject=f"{HERE}.identities:SeparateCalls")

    yield base.variant("launch-bound", {"lengths": (16,), "heads": 1}, timed=True)
    short = {"lengths": (16,) * 1024, "heads": 16}
    yield base.variant("many-short-sequences", short, timed=True, full_size=True)
    large = {"lengths": (100, *[8192] * 22, 200), "heads": 96, "upstream_inputs": True}
    yield base.variant("large/past-2e31", large, full_size=True, memory_gib=70)


KERNEL = Kernel(
    name="flashkda",
    slots=(Slot("flashkda.fwd", "flash_kda:fwd", f"{HERE}.portable:fwd", 90, calls=calls.FORWARD),),
    options=FlashKdaOptions,
    cases=_cases,
    contracts=contracts,
    packages=("flash_kda", "flash_kda_C"),
    known_failures=Path(__file__).with_name("known_failures.toml"),
)

ADVICE = Advice(
    'Set kernels.flashkda.source to a build of FlashKDA. The tested one is "tokenspeed-flashkda==0.0.1.post20260729", '
    "a third party's, which needs torch 2.11 and CUDA 13. A build from source takes its cards from "
    "FLASH_KDA_CUDA_ARCHS, such as 120a or 121a, and by default from the card at hand.",
    [
        Need(
            "flashkda.fwd/reference/*",
            "Set kernels.flashkda.reference to a checkout of MoonshotAI/FlashKDA at 1ce47ea, which needs nvcc, g++ and "
            'libcublas.so. To do without it, add a [[skip]] for "flashkda.fwd/reference/*".',
            "reference",
        )
    ],
)
