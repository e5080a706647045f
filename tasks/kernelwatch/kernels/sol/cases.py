"""Sol-Attn's settings and cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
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
    Option,
    Slot,
    Strides,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.catalog.contract import BATCHES, HARD_VALUES, HEADS, PAST_GRID, Fields
from kernelwatch.kernels.sol.charts import speed_against_error
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath
from kernelwatch.workloads.tensor_files import require_qkv_file

_SUBJECT = "kernelwatch.kernels.sol.attention:SolAttention"
BLOCK = 64
ALL_EXACT = -1e4
Int8Mode = Literal["off", "qk", "qk_pv"]
SinkMode = Literal["off", "exact_kv", "exact_kv_and_rows"]


class SolOptions(KernelOptions):
    taus: list[float] = Field(default=[0.0, 0.4, 0.8, 1.0, 1.3], min_length=1)
    sinks: list[SinkMode] = Field(default=["off", "exact_kv", "exact_kv_and_rows"], min_length=1)
    int8_modes: list[Int8Mode] = Field(default=["off", "qk", "qk_pv"], min_length=1)
    conditioning_tokens: int = Field(default=514, gt=0)
    frames: int = Field(default=37, gt=0)
    frame_height: int = Field(default=24, gt=0)
    frame_width: int = Field(default=42, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: int = Field(default=440420, ge=0, lt=2**62)
    error_budget: float = Field(default=0.15, gt=0)
    qkv_file: SettingsPath | None = None

    def check_files(self) -> None:
        if self.qkv_file and (tokens := require_qkv_file(self.qkv_file)) <= self.conditioning_tokens:
            raise UsageError(f"{self.qkv_file} has {tokens} tokens, no more than kernels.sol.conditioning_tokens")


@dataclass(frozen=True)
class SolSpec:
    tokens: int
    heads: int = 2
    batch: int = 1
    conditioning: int = 130
    frame: tuple[int, int] | None = None
    """Height and width in tokens. Without it the inputs are Gaussian, on which any wrong route is plain."""
    tau: float = 0.5
    threshold: str = "diag"
    int8: Int8Mode | Literal["pv"] = "off"
    sink: SinkMode = "off"
    first_sink_block: int = 0
    scale: float | None = None
    beside_sage2: bool = False
    file: str | None = None

    @property
    def sink_blocks(self) -> tuple[int, int]:
        first = self.first_sink_block
        return (0, 0) if self.sink == "off" else (first, first + -(-self.conditioning // BLOCK))

    @property
    def sink_q(self) -> tuple[int, int]:
        return self.sink_blocks if self.sink == "exact_kv_and_rows" else (0, 0)

    def keywords(self) -> dict[str, object]:
        """Only what differs from the default, so that a build that lacks an option still runs the rest."""
        optional = {
            "scale": self.scale,
            "thresh_type": self.threshold != "diag" and self.threshold,
            "int8_qk": "qk" in self.int8,
            "int8_pv": "pv" in self.int8,
            "sink_blocks": any(self.sink_blocks) and self.sink_blocks,
            "sink_q": any(self.sink_q) and self.sink_q,
        }
        return {"tau": self.tau} | {name: value for name, value in optional.items() if value}


def _small_cases(base: Case, options: SolOptions) -> Iterator[Case]:
    # Upstream compiles anew for each count of blocks, so these lengths share few. It routes 32 at a time.
    for tokens in (1, 63, 64, 65, 127, 2049):
        yield base.variant(f"length/{tokens}", {"tokens": tokens})
    yield base.variant("all-exact", {"tau": ALL_EXACT})
    yield base.variant("option/none-routed", {"tau": 1e4})
    yield base.variant("option/batch", {"batch": 2})
    yield base.variant("option/scale", {"scale": 0.13})
    yield base.variant("option/exact-threshold", {"threshold": "exact", "tau": 1.0})
    yield base.variant("option/sink-keys", {"sink": "exact_kv"})
    yield base.variant("option/sink-rows", {"sink": "exact_kv_and_rows"})
    yield base.variant("option/sink-inside", {"sink": "exact_kv_and_rows", "first_sink_block": 5})
    for mode in ("qk", "qk_pv"):
        yield base.variant(f"option/int8-{mode}", {"int8": mode, "sink": "exact_kv_and_rows"})
        yield base.variant(f"option/int8-{mode}-zero-channel", {"int8": mode}, values=(("v", Values.ZERO_CHANNEL),))
    for tau in dict.fromkeys(options.taus):
        yield base.variant(f"tau/{tau:g}", {"tau": tau})
        yield base.variant(f"video/tau-{tau:g}", {"tau": tau, "frame": (8, 16), "sink": "exact_kv"})
    yield from value_cases(
        base,
        {
            "q": (Values.ZERO_BLOCK, Values.OUTLIERS),
            "k": (Values.ZERO_BLOCK, Values.COLLINEAR, Values.OFFSET, Values.OUTLIERS),
            "v": (Values.ZERO_CHANNEL, Values.OFFSET, Values.CHANNEL_RANGE, Values.HUGE),
        },
    )
    yield from execution_cases(base)
    yield from view_cases(base)
    yield base.variant("launch-bound", {"tokens": 127}, timed=True)


def _full_cases(base: Case, options: SolOptions) -> Iterator[Case]:
    frame = (options.frame_height, options.frame_width)
    spec = {
        "tokens": options.conditioning_tokens + options.frames * frame[0] * frame[1],
        "heads": options.heads,
        "conditioning": options.conditioning_tokens,
        "frame": frame,
        "file": options.qkv_file,
    }
    full = base.variant("", spec, full_size=True)
    for int8 in dict.fromkeys(options.int8_modes):
        yield full.variant(f"full/int8-{int8}/all-exact", {"int8": int8, "tau": ALL_EXACT})
        for sink, tau in product(dict.fromkeys(options.sinks), dict.fromkeys(options.taus)):
            point = {"int8": int8, "sink": sink, "tau": tau, "beside_sage2": True}
            yield full.variant(f"full/int8-{int8}/sink-{sink}/tau-{tau:g}", point, timed=True)
    yield from large_offset_cases(base.variant("", {"tau": 2.0}))


def _cases(options: SolOptions) -> Iterator[Case]:
    base = Case("sol.attention", "", _SUBJECT, SolSpec(770), options.seed)
    for case in (*_small_cases(base, options), *_full_cases(base, options)):
        yield case.variant(case.name, keywords=tuple(case.spec.keywords()))


def _spec(fields: Fields) -> SolSpec:
    """The sinks stay inside the sequence."""
    fields = dict(fields)
    fields["int8"] = "_".join(part for part in ("qk", "pv") if fields.pop(part, False)) or "off"
    conditioning = min(fields["conditioning"], fields["tokens"])
    room = -(-fields["tokens"] // BLOCK) + -conditioning // BLOCK
    return SolSpec(
        **{**fields, "conditioning": conditioning, "first_sink_block": min(fields["first_sink_block"], room)}
    )


def _contracts(options: SolOptions) -> Iterator[Contract]:
    yield Contract(
        Case("sol.attention", "", _SUBJECT, SolSpec(0), options.seed, keywords=("tau",)),
        arguments={
            "q": Argument(4, (-10, 4), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "k": Argument(4, (-10, 4), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "v": Argument(4, (-30, 7, 30), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
        },
        # Upstream compiles for each count of heads and of blocks, so few are listed.
        counts={
            "tokens": Count(270, (3, 17, 47), (*range(1, 65), *range(1, 449), *[64, 128, 192, 256, 320] * 3)),
            "heads": Count(2, (3, 9), HEADS),
            "batch": Count(2, (5,), BATCHES),
            "conditioning": Count(100, (), (64, 100, 130)),
            "first_sink_block": Count(0, (), (0, 0, 1, 2, 3)),
        },
        options={
            "scale": Option({"scale": 0.13}, ("scale",), masks_or_scales=True),
            "low-tau": Option({"tau": -0.5}),
            "high-tau": Option({"tau": 1.3}),
            "exact-threshold": Option({"threshold": "exact"}, ("thresh_type",)),
            "sink-keys": Option({"sink": "exact_kv"}, ("sink_blocks",), masks_or_scales=True),
            "sink-rows": Option({"sink": "exact_kv_and_rows"}, ("sink_blocks", "sink_q")),
            # These two allow a loss, and so need not change the output.
            "int8-qk": Option({"qk": True}, ("int8_qk",)),
            "int8-pv": Option({"pv": True}, ("int8_pv",)),
        },
        independent={"batch": {"batch": 3}, "heads": {}},
        aliases={"self-attention": ("q", "k", "v")},
        past_grid={"batch": {"tokens": 1, "batch": PAST_GRID}},
        compiled_for=("tokens", "heads"),
        spec=_spec,
    )


KERNEL = Kernel(
    name="sol",
    slots=(Slot("sol.attention", "sol_kernel:sol_attn", "comfy_kitchen:sol_attn", least_architecture=86),),
    options=SolOptions,
    cases=_cases,
    contracts=_contracts,
    packages=("sol_kernel",),
    peers=("sage2",),
    charts=speed_against_error,
    known_failures=Path(__file__).with_name("known_failures.toml"),
)
