"""Sage2's settings and cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveInt

from kernelwatch.catalog import (
    Argument,
    Case,
    Contract,
    Count,
    DispatchPath,
    Kernel,
    KernelOptions,
    Layout,
    Option,
    Slot,
    Strides,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.catalog.contract import BATCHES, HARD_VALUES, HEADS, LENGTHS, PAST_GRID, Fields
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import SettingsPath
from kernelwatch.workloads.tensor_files import require_qkv_file

_HERE = "kernelwatch.kernels.sage2"
_TIMED_FROM_TOKENS = 1024
FLOAT16_PATHS = ("sm86", "sm80")


class Sage2Options(KernelOptions):
    lengths: list[PositiveInt] = Field(
        default=[1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 37760, 37761, 37810], min_length=1
    )
    tokens: int = Field(default=37810, gt=0)
    heads: int = Field(default=56, gt=0)
    seed: int = Field(default=440420, ge=0, lt=2**62)
    qkv_file: SettingsPath | None = None
    captured_tolerance_factor: float = Field(default=2.5, gt=0)
    fixtures: SettingsPath | None = None

    def check_files(self) -> None:
        if self.qkv_file:
            require_qkv_file(self.qkv_file)
        if self.fixtures and not Path(self.fixtures, "manifest.json").is_file():
            raise UsageError(f"cannot read {self.fixtures}/manifest.json: no such file")


@dataclass(frozen=True)
class AttentionSpec:
    tokens: int
    kv_tokens: int | None = None
    batch: int = 1
    heads: int = 2
    kv_heads: int | None = None
    head_dim: int = 128
    dtype: str = "bfloat16"
    layout: str = "NHD"
    causal: bool = False
    lse: bool = False
    scale: float | None = None
    pointing: float = 0
    """If set, each query is this multiple of one key, so that every key decides some row."""
    file: str | None = None
    masked: bool = False


@dataclass(frozen=True)
class PrepareSpec:
    tokens: int
    batch: int = 1
    heads: int = 3
    head_dim: int = 128
    dtype: str = "bfloat16"
    needs_upstream: bool = False
    file: str | None = None


@dataclass(frozen=True)
class FixtureSpec:
    folder: str | None = None


def _attention_cases(options: Sage2Options) -> Iterator[Case]:
    base = Case("sage2.attention", "", f"{_HERE}.attention:Attention", AttentionSpec(333), options.seed)
    for tokens in (1, 2, 63, 64, 65, 127, 128, 129, 255, 257, 1025):
        yield base.variant(f"length/{tokens}", {"tokens": tokens})
    for tokens, keys in ((1, 333), (333, 1), (65, 257), (257, 65), (128, 1100)):
        yield base.variant(f"length/q{tokens}-kv{keys}", {"tokens": tokens, "kv_tokens": keys})

    by_option: dict[str, dict[str, object]] = {
        "batch": {"batch": 3},
        "hnd": {"layout": "HND", "batch": 2, "heads": 3},
        "grouped-heads": {"heads": 6, "kv_heads": 2},
        "one-kv-head": {"heads": 4, "kv_heads": 1, "layout": "HND"},
        "causal": {"causal": True},
        "causal-hnd-128": {"causal": True, "layout": "HND", "tokens": 128},
        "lse": {"lse": True},
        "lse-causal-grouped": {"lse": True, "causal": True, "layout": "HND", "heads": 4, "kv_heads": 2},
        "scale": {"scale": 0.05, "lse": True},
        "float16": {"dtype": "float16"},
        "head-dim-32": {"head_dim": 32},
        "head-dim-64": {"head_dim": 64},
        "head-dim-96": {"head_dim": 96},
        "head-dim-64-causal-float16": {"head_dim": 64, "causal": True, "dtype": "float16"},
    }
    for name, spec in by_option.items():
        keywords = {"causal": "is_causal", "lse": "return_lse", "scale": "sm_scale"}
        yield base.variant(f"option/{name}", spec, keywords=tuple(keywords[k] for k in spec if k in keywords))

    yield from value_cases(
        base,
        {
            "q": (Values.ZERO_BLOCK, Values.OUTLIERS, Values.SMALL_ROWS),
            "k": (Values.ZERO_CHANNEL, Values.ZERO_BLOCK, Values.COLLINEAR, Values.OFFSET, Values.OUTLIERS),
            "v": (Values.ZERO_CHANNEL, Values.ZERO_BLOCK, Values.OFFSET, Values.OUTLIERS, Values.CHANNEL_RANGE),
        },
    )
    yield base.variant("values/v-huge-float16", {"dtype": "float16"}, values=(("v", Values.HUGE),))
    yield base.variant("values/k-offset-lse", {"lse": True}, values=(("k", Values.OFFSET),), keywords=("return_lse",))
    yield base.variant("values/pointing", {"pointing": 1.5, "tokens": 1100})
    yield base.variant("values/saturated-softmax", {"pointing": 16})
    yield from execution_cases(base)
    yield from view_cases(base)
    yield base.variant("launch-bound", {"tokens": 256}, timed=True)

    full = {"file": options.qkv_file} if options.qkv_file else {"tokens": options.tokens, "heads": options.heads}
    yield base.variant("full", full, timed=True, full_size=True)
    yield from large_offset_cases(base)


def _prepare_cases(options: Sage2Options) -> Iterator[Case]:
    base = Case("sage2.prepare_v", "", f"{_HERE}.prepare_v_subject:PrepareVSubject", PrepareSpec(333), options.seed)
    fused = base.variant("", {"heads": options.heads, "needs_upstream": True}, layout=Layout.FUSED)
    for index, tokens in enumerate(dict.fromkeys(options.lengths)):
        long = tokens >= _TIMED_FROM_TOKENS
        yield fused.variant(
            f"length/{tokens}", {"tokens": tokens}, seed=options.seed + index, timed=long, full_size=long
        )
    if options.qkv_file:
        yield fused.variant("captured", {"file": options.qkv_file}, timed=True, full_size=True)

    # Ours takes another path beyond a few hundred tokens, so each class runs at both sizes.
    long_base = base.variant("", {"tokens": 1100})
    yield long_base.variant("ragged")
    yield base.variant("option/batch", {"batch": 3})
    yield long_base.variant("option/batch-long", {"batch": 2})
    yield long_base.variant("option/float16", {"dtype": "float16"}, values=(("v", Values.HUGE),))
    yield long_base.variant("option/head-dim-64", {"head_dim": 64})
    yield base.variant("values/v-zero-channel-short", values=(("v", Values.ZERO_CHANNEL),))
    yield from value_cases(long_base, {"v": Values})
    yield from execution_cases(long_base)
    yield from view_cases(long_base)
    yield base.variant("launch-bound", {"tokens": 128}, timed=True)
    yield from large_offset_cases(base)


def fixture_cases(folder: str) -> list[Case]:
    spec = FixtureSpec(folder)
    return [
        Case("sage2.fixtures", "stored", f"{_HERE}.fixtures:Stored", spec),
        Case("sage2.fixtures", "replay", f"{_HERE}.fixtures:Replay", spec, needs_gpu=True),
    ]


def capture_case(folder: str | None) -> Case:
    return Case("sage2.fixtures", "capture", f"{_HERE}.fixtures:Capture", FixtureSpec(folder), 73021, needs_gpu=True)


def _cases(options: Sage2Options) -> Iterator[Case]:
    yield from _attention_cases(options)
    yield from _prepare_cases(options)
    yield capture_case(None)
    if options.fixtures:
        yield from fixture_cases(options.fixtures)


def _attention_spec(fields: Fields) -> AttentionSpec:
    """`group` is the most query heads that share one of k and v, and `keys` is 0 if it is the same as `tokens`."""
    fields = dict(fields)
    group, keys, heads = fields.pop("group"), fields.pop("keys"), fields["heads"]
    kv_heads = heads // max(size for size in range(1, group + 1) if heads % size == 0)
    kv_tokens = None if fields.get("causal") else keys or None
    return AttentionSpec(**fields, kv_heads=kv_heads if kv_heads < heads else None, kv_tokens=kv_tokens)


def _contracts(options: Sage2Options) -> Iterator[Contract]:
    past_grid = {name: {"tokens": 1, "batch": 1, "heads": 1} | {name: PAST_GRID} for name in ("batch", "heads")}
    float16 = Option({"dtype": "float16"})
    yield Contract(
        Case("sage2.attention", "", f"{_HERE}.attention:Attention", AttentionSpec(0), options.seed),
        arguments={
            "q": Argument(4, (-10, 3, 7), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "k": Argument(4, (-10, 3, 7), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "v": Argument(4, (-10, 7, 14), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
        },
        counts={
            "tokens": Count(70, (3, 7, 17, 47, 191, 321), LENGTHS),
            "keys": Count(0, (3, 17, 191), (*[0] * len(LENGTHS), *LENGTHS)),
            "heads": Count(2, (1, 3, 7, 17, 33), HEADS),
            "group": Count(1, (), (1, 1, 1, 1, 2, 2, 3, 4, 8, 16)),
            "batch": Count(2, (5, 9), BATCHES),
            "head_dim": Count(128, (8, 40, 72, 127), (*range(8, 129, 8), 63, 65, 100, 127, *[64, 128] * 10, 32, 96)),
        },
        options={
            "hnd": Option({"layout": "HND"}),
            "causal": Option({"causal": True}, ("is_causal",), masks_or_scales=True),
            "scale": Option({"scale": 0.05}, ("sm_scale",), masks_or_scales=True),
            "lse": Option({"lse": True}, ("return_lse",)),
            "float16": float16,
            "grouped": Option({"heads": 6, "group": 3}),
            "head-dim-64": Option({"head_dim": 64}),
            "unequal": Option({"keys": 141}),
            "mask": Option({"masked": True}, ("attn_mask",), masks_or_scales=True, promised=False),
        },
        independent={"batch": {"batch": 3}, "heads": {"heads": 3}},
        aliases={"self-attention": ("q", "k", "v")},
        past_grid=past_grid,
        spec=_attention_spec,
    )
    yield Contract(
        Case("sage2.prepare_v", "", f"{_HERE}.prepare_v_subject:PrepareVSubject", PrepareSpec(0), options.seed),
        arguments={"v": Argument(4, (-60, -10, 14, 60), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION)},
        counts={
            "tokens": Count(70, (3, 7, 17, 47, 191, 511, 513), (*LENGTHS, *range(500, 800, 5))),
            "heads": Count(2, (1, 7, 17, 33), HEADS),
            "batch": Count(2, (5, 9), BATCHES),
        },
        options={"float16": float16, "head-dim-64": Option({"head_dim": 64}), "long": Option({"tokens": 600})},
        independent={"batch": {"batch": 3}, "heads": {"heads": 3}, "channels": {}},
        past_grid=past_grid,
    )


_FP8, _FLOAT16 = "sageattention:sageattn_qk_int8_pv_fp8_cuda", "sageattention:sageattn_qk_int8_pv_fp16_cuda"
# The calls that `sageattn` makes on each card but Hopper. Three use Triton, which upstream avoids on Blackwell.
_PATHS = (
    DispatchPath(
        "sm120", _FP8, {"qk_quant_gran": "per_warp", "pv_accum_dtype": "fp32+fp16"}, range(89, 130), (120, 121)
    ),
    DispatchPath("sm89", _FP8, {"pv_accum_dtype": "fp32+fp16"}, range(89, 100), (89,)),
    DispatchPath("sm86", "sageattention:sageattn_qk_int8_pv_fp16_triton", {}, range(80, 100), (86,)),
    DispatchPath("sm80", _FLOAT16, {"pv_accum_dtype": "fp32"}, range(80, 100), (80,)),
)

KERNEL = Kernel(
    name="sage2",
    slots=(
        Slot("sage2.attention", "sageattention:sageattn", f"{_HERE}.portable:sageattn", 80, _PATHS),
        Slot("sage2.prepare_v", f"{_HERE}.prepare_v:prepare_v", f"{_HERE}.portable:prepare_v", least_architecture=89),
        Slot("sage2.fixtures", f"{_HERE}.fixtures:run_stages", least_architecture=89),
    ),
    options=Sage2Options,
    cases=_cases,
    contracts=_contracts,
    packages=("sageattention",),
    known_failures=Path(__file__).with_name("known_failures.toml"),
)
