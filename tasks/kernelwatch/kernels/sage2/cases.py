"""The cases of Sage2 that do not follow from its ops."""

from collections.abc import Iterator

from kernelwatch.kernels.attention_cases import large_offset_cases
from kernelwatch.kernels.qkv_files import from_qkv_file
from kernelwatch.kernels.sage2.specs import HERE, FixtureSpec, Sage2Options
from kernelwatch.ops import Case, Layout, Values

_TIMED_FROM_TOKENS = 1024


def of_attention(base: Case, options: Sage2Options) -> Iterator[Case]:
    for tokens in (1, 2, 63, 64, 65, 127, 128, 129, 255, 257, 1025):
        yield base.variant(f"length/{tokens}", {"tokens": tokens})
    for tokens, keys in ((1, 333), (333, 1), (65, 257), (257, 65), (128, 1100)):
        yield base.variant(f"length/q{tokens}-kv{keys}", {"tokens": tokens, "kv_tokens": keys})
    yield base.variant("values/v-huge-float16", {"dtype": "float16"}, values=(("v", Values.HUGE),))
    yield base.variant("values/k-offset-lse", {"lse": True}, values=(("k", Values.OFFSET),))
    yield base.variant("values/pointing", {"pointing": 1.5, "tokens": 1100})
    yield base.variant("values/saturated-softmax", {"pointing": 16})
    yield base.variant("options/additive-mask", {"masked": True, "mask_type": "bfloat16"}, promised=False)
    # The large cases are views, and so may be excused for their offsets.
    yield base.variant("length/200704", {"tokens": 200_704}, full_size=True)
    full = base.variant("full", timed=True, full_size=True)
    sizes = {"tokens": options.tokens, "heads": options.heads}
    yield from_qkv_file(full, options.qkv_file) if options.qkv_file else full.variant("full", sizes)
    yield from large_offset_cases(base)


def of_prepare_v(base: Case, options: Sage2Options) -> Iterator[Case]:
    # Ours takes another path beyond a few hundred tokens, as the larger call has.
    short = base.variant("", {"tokens": 333})
    fused = short.variant("", {"heads": options.heads, "needs_upstream": True}, layout=Layout.FUSED)
    for index, tokens in enumerate(dict.fromkeys(options.lengths)):
        long = tokens >= _TIMED_FROM_TOKENS
        yield fused.variant(
            f"length/{tokens}", {"tokens": tokens}, seed=options.seed + index, timed=long, full_size=long
        )
    if options.qkv_file:
        yield from_qkv_file(fused.variant("captured", timed=True, full_size=True), options.qkv_file)
    yield base.variant("ragged")
    yield base.variant("values/v-huge-float16", {"dtype": "float16"}, values=(("v", Values.HUGE),))
    yield short.variant("values/v-zero-channel-short", values=(("v", Values.ZERO_CHANNEL),))
    yield from large_offset_cases(base, memory_gib=(12, 21))  # It has one input, and attention three.


def fixture_cases(folder: str) -> list[Case]:
    spec = FixtureSpec(folder)
    return [
        Case("sage2.fixtures", "stored", f"{HERE}.fixtures:Stored", spec),
        Case("sage2.fixtures", "replay", f"{HERE}.fixtures:Replay", spec, needs_gpu=True),
    ]


def capture_case(folder: str | None) -> Case:
    return Case("sage2.fixtures", "capture", f"{HERE}.fixtures:Capture", FixtureSpec(folder), 73021, needs_gpu=True)


def of_fixtures(base: Case, options: Sage2Options) -> list[Case]:
    return [capture_case(None), *(fixture_cases(options.fixtures) if options.fixtures else ())]
