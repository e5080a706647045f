"""Sage2's slots and cases."""

from collections.abc import Iterator
from pathlib import Path

from kernelwatch.kernels.sage2 import calls
from kernelwatch.kernels.sage2.contracts import contracts
from kernelwatch.kernels.sage2.specs import HERE, AttentionSpec, FixtureSpec, PrepareSpec, Sage2Options
from kernelwatch.ops import (
    Case,
    DispatchPath,
    Kernel,
    Layout,
    Slot,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.ops.advice import Advice

_TIMED_FROM_TOKENS = 1024


def _attention_cases(options: Sage2Options) -> Iterator[Case]:
    base = Case("sage2.attention", "", f"{HERE}.attention:Attention", AttentionSpec(333), options.seed)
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
    yield base.variant("full", full, timed=True, full_size=True, own_inputs=bool(options.qkv_file))
    yield from large_offset_cases(base)


def _prepare_cases(options: Sage2Options) -> Iterator[Case]:
    base = Case("sage2.prepare_v", "", f"{HERE}.prepare_v_subject:PrepareVSubject", PrepareSpec(333), options.seed)
    fused = base.variant("", {"heads": options.heads, "needs_upstream": True}, layout=Layout.FUSED)
    for index, tokens in enumerate(dict.fromkeys(options.lengths)):
        long = tokens >= _TIMED_FROM_TOKENS
        yield fused.variant(
            f"length/{tokens}", {"tokens": tokens}, seed=options.seed + index, timed=long, full_size=long
        )
    if options.qkv_file:
        yield fused.variant("captured", {"file": options.qkv_file}, timed=True, full_size=True, own_inputs=True)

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
    for case, gib in zip(large_offset_cases(base), (12, 21), strict=True):  # It has one input, and attention three.
        yield case.variant(case.name, memory_gib=gib)


def fixture_cases(folder: str) -> list[Case]:
    spec = FixtureSpec(folder)
    return [
        Case("sage2.fixtures", "stored", f"{HERE}.fixtures:Stored", spec),
        Case("sage2.fixtures", "replay", f"{HERE}.fixtures:Replay", spec, needs_gpu=True),
    ]


def capture_case(folder: str | None) -> Case:
    return Case("sage2.fixtures", "capture", f"{HERE}.fixtures:Capture", FixtureSpec(folder), 73021, needs_gpu=True)


def _cases(options: Sage2Options) -> Iterator[Case]:
    yield from _attention_cases(options)
    yield from _prepare_cases(options)
    yield capture_case(None)
    if options.fixtures:
        yield from fixture_cases(options.fixtures)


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
        Slot("sage2.attention", "sageattention:sageattn", f"{HERE}.portable:sageattn", 80, _PATHS, calls.ATTENTION),
        Slot("sage2.prepare_v", f"{HERE}.prepare_v:prepare_v", f"{HERE}.portable:prepare_v", 89, calls=calls.PREPARE_V),
        Slot("sage2.fixtures", f"{HERE}.fixtures:run_stages", least_architecture=89),
    ),
    options=Sage2Options,
    cases=_cases,
    contracts=contracts,
    packages=("sageattention",),
    known_failures=Path(__file__).with_name("known_failures.toml"),
)

ADVICE = Advice(
    "Set kernels.sage2.source to a wheel of thu-ml/SageAttention 2.2.0 that was built for this torch and this card. "
    "Its build takes the cards from TORCH_CUDA_ARCH_LIST, such as 12.0 or 12.1. PyPI's sageattention is not Sage2."
)
