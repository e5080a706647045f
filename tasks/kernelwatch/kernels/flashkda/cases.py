"""The cases of FlashKDA that do not follow from its op."""

from collections.abc import Iterator

from kernelwatch.kernels.flashkda.specs import HERE, FlashKdaOptions, Shape
from kernelwatch.ops import Case
from kernelwatch.ops.classes import execution_cases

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


def listed(base: Case, options: FlashKdaOptions) -> Iterator[Case]:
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

    for name, absent in (("in", "state_out"), ("out", "state_in")):
        states = {"state_in": "float32", "state_out": "float32", absent: None}
        yield base.variant(f"varlen/only-float32-state-{name}", {"lengths": (21, 40), **states})
    repeated = {"lengths": (2048,), "heads": 1, "repeated_key": True, "state_in": None}
    yield base.variant("values/repeated-key", repeated)
    yield from execution_cases(base.variant("", {"lengths": (83, 67)}))
    yield base.variant("identity/carried-state", subject=f"{HERE}.identities:CarriedState")
    yield base.variant("identity/varlen", {"lengths": (33, 1, 70)}, subject=f"{HERE}.identities:SeparateCalls")

    short = {"lengths": (16,) * 1024, "heads": 16}
    yield base.variant("many-short-sequences", short, timed=True, full_size=True)
    large = {"lengths": (100, *[8192] * 22, 200), "heads": 96, "upstream_inputs": True}
    yield base.variant("large/past-2e31", large, full_size=True, memory_gib=70)
