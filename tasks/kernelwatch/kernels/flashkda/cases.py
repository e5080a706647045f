"""FlashKDA's settings and cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveInt

from kernelwatch.catalog import (
    Argument,
    Case,
    Contract,
    Count,
    Kernel,
    KernelOptions,
    Option,
    Slot,
    Values,
    execution_cases,
    value_cases,
)
from kernelwatch.catalog.contract import BATCHES, HARD_VALUES, HEADS, PAST_GRID, Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Name, Section, SettingsPath

_HERE = "kernelwatch.kernels.flashkda"
_QUICK_UP_TO_TOKEN_HEADS = 2048


class Shape(Section):
    lengths: list[PositiveInt] = Field(min_length=1)
    heads: PositiveInt


class FlashKdaOptions(KernelOptions):
    reference: SettingsPath | None = None
    seed: int = Field(default=20260729, ge=0, lt=2**62)
    exact_shapes: dict[Name, Shape] = {
        "one_chunk": Shape(lengths=[16], heads=1),
        "partial_tail": Shape(lengths=[17], heads=1),
        "two_chunks": Shape(lengths=[32], heads=1),
        "multi_chunk_multi_head": Shape(lengths=[65], heads=2),
        "k3_head_count": Shape(lengths=[17], heads=96),
        "varlen_partial_chunks": Shape(lengths=[17, 31], heads=2),
    }
    timed_shapes: dict[Name, Shape] = {
        "teaching_scale": Shape(lengths=[512], heads=8),
        "intermediate": Shape(lengths=[2048], heads=32),
        "k3_fixed_shape": Shape(lengths=[8192], heads=96),
        "k3_varlen_shape": Shape(lengths=[1300, 547, 2048, 963, 271, 3063], heads=96),
    }

    def check_files(self) -> None:
        if self.reference and not Path(self.reference, "tests", "torch_ref.py").is_file():
            raise UsageError(f"{self.reference} is not a FlashKDA checkout: it has no tests/torch_ref.py")


@dataclass(frozen=True)
class KdaSpec:
    lengths: tuple[int, ...]
    heads: int = 2
    batch: int = 1
    state_in: str | None = "bfloat16"
    state_out: str | None = "bfloat16"
    upstream_inputs: bool = False
    """Unit q and k with fast decay, as upstream draws them. Otherwise some channels remember for long."""
    repeated_key: bool = False
    lower_bound: float = -5.0
    scale: float = 128**-0.5
    padding: int = 0
    """Tokens past the last bound, which belong to no sequence."""
    bounds: str | None = None
    """The type of `cu_seqlens`. Without it, there is one of int64 if there are several sequences."""


def _shape(shape: Shape) -> dict[str, object]:
    return {"lengths": tuple(shape.lengths), "heads": shape.heads, "upstream_inputs": True}


def _configured_cases(base: Case, options: FlashKdaOptions) -> Iterator[Case]:
    for index, (name, shape) in enumerate(options.exact_shapes.items()):
        large = sum(shape.lengths) * shape.heads > _QUICK_UP_TO_TOKEN_HEADS
        case = base.variant(f"recurrence/{name}", _shape(shape), seed=options.seed + index, full_size=large)
        yield case
        yield case.variant(f"reference/{name}", subject=f"{_HERE}.forward:UpstreamBits", needs_gpu=True)
    states = {"bf16_state": "bfloat16", "no_state": None, "fp32_state": "float32"}
    for index, (name, shape) in enumerate(options.timed_shapes.items()):
        for variant, dtype in states.items():
            spec = _shape(shape) | {"state_in": dtype, "state_out": dtype}
            yield base.variant(
                f"shape/{name}/{variant}", spec, seed=options.seed + 100 + index, timed=True, full_size=True
            )


def _cases(options: FlashKdaOptions) -> Iterator[Case]:
    base = Case("flashkda.fwd", "", f"{_HERE}.forward:Forward", KdaSpec((150,)), options.seed)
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
    yield base.variant("identity/carried-state", subject=f"{_HERE}.identities:CarriedState")
    yield base.variant("identity/varlen", {"lengths": (33, 1, 70)}, subject=f"{_HERE}.identities:SeparateCalls")

    yield base.variant("launch-bound", {"lengths": (16,), "heads": 1}, timed=True)
    short = {"lengths": (16,) * 1024, "heads": 16}
    yield base.variant("many-short-sequences", short, timed=True, full_size=True)
    large = {"lengths": (100, *[8192] * 22, 200), "heads": 96, "upstream_inputs": True}
    yield base.variant("large/past-2e31", large, full_size=True, memory_gib=70)


def _spec(fields: Fields) -> KdaSpec:
    """Packed sequences are about `tokens` and `later` long, in turns."""
    fields = dict(fields)
    pair, sequences = (fields.pop("tokens"), fields.pop("later")), fields.pop("sequences")
    dtype = fields.pop("state", "bfloat16")
    if sequences > 1 or fields.get("padding") or fields.get("bounds"):
        fields |= {"batch": 1, "bounds": fields.get("bounds", "int64")}
    lengths = tuple(pair[index % 2] + index // 2 % 3 for index in range(sequences))
    return KdaSpec(lengths, **({"state_in": dtype, "state_out": dtype} | fields))


def _contracts(options: FlashKdaOptions) -> Iterator[Contract]:
    wide = Argument(4, (-10, 3, 13), HARD_VALUES)
    yield Contract(
        Case("flashkda.fwd", "", f"{_HERE}.forward:Forward", KdaSpec(()), options.seed),
        arguments={
            **dict.fromkeys("qkv", wide),
            "g": Argument(4, (-10, 3, 5, 13)),
            "beta": Argument(3, (-10, 3, 5, 13)),
            "initial_state": Argument(4, (-10, 3, 13)),
            "out": Argument(4),
            "final_state": Argument(4),
            "dt_bias": Argument(2),
        },
        counts={
            "tokens": Count(21, (3, 7, 47, 49, 65), (*range(1, 33), *range(1, 65), *range(1, 65), *range(65, 321, 5))),
            "heads": Count(2, (3, 5, 7, 9, 17, 33), HEADS),
            "batch": Count(2, (5, 9), BATCHES),
            "sequences": Count(1, (2, 7, 33), (1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7)),
            "later": Count(47, (), (0, 0, 0, 1, 16, 32, *range(49))),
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
        past_grid={
            name: {
                "tokens": 1,
                "later": 1,
                "heads": 1,
                name: PAST_GRID,
                "no-initial-state": True,
                "no-final-state": True,
            }
            for name in ("batch", "sequences")
        },
        spec=_spec,
    )


KERNEL = Kernel(
    name="flashkda",
    slots=(Slot("flashkda.fwd", "flash_kda:fwd", f"{_HERE}.portable:fwd", least_architecture=90),),
    options=FlashKdaOptions,
    cases=_cases,
    contracts=_contracts,
    packages=("flash_kda", "flash_kda_C"),
    known_failures=Path(__file__).with_name("known_failures.toml"),
)
