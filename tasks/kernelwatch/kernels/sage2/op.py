"""Sage2's ops."""

from dataclasses import replace
from pathlib import Path

from kernelwatch.kernels.attention_cases import ADAPTERS
from kernelwatch.kernels.sage2 import cases
from kernelwatch.kernels.sage2.specs import HERE, AttentionSpec, PrepareSpec, Sage2Options
from kernelwatch.ops import Axis, Kernel, NamedImplementation, Op, Option, Tensor, Value
from kernelwatch.ops.parts import BATCHES, FOR_QUANTIZERS, HEADS, LENGTHS, PAST_GRID, Capturing

_PAST_GRID = {name: {"tokens": 1, "batch": 1, "heads": 1} | {name: PAST_GRID} for name in ("batch", "heads")}
_FP8, _FLOAT16 = "sageattention:sageattn_qk_int8_pv_fp8_cuda", "sageattention:sageattn_qk_int8_pv_fp16_cuda"


def _laid_out(tokens: str, heads: str) -> str:
    return f"(batch, {heads}, {tokens}, head_dim) if layout == 'HND' else (batch, {tokens}, {heads}, head_dim)"


def _input(shape: str, exponents: tuple[int, ...], listed: str) -> Tensor:
    return Tensor(shape, strides="contiguous-rows", exponents=exponents, listed=listed.split())


_QUERIES, _KEYS = _laid_out("tokens", "heads"), _laid_out("kv_tokens or tokens", "kv_heads or heads")

ATTENTION = Op(
    "sage2.attention",
    "sageattention:sageattn",
    arguments={
        "q": _input(_QUERIES, (-10, 3, 7), "zero-block outliers small-rows"),
        "k": _input(_KEYS, (-10, 3, 7), "zero-channel zero-block collinear offset outliers"),
        "v": _input(_KEYS, (-10, 7, 14), "zero-channel zero-block offset outliers channel-range"),
    },
    keywords={
        "tensor_layout": Value("layout", "HND"),
        "is_causal": Value("causal", False, optional=True),
        "sm_scale": Value("scale", None, optional=True),
        "return_lse": Value("lse", False, optional=True),
        "attn_mask": Tensor("1, 1, tokens, kv_tokens or tokens", "mask_type", when="masked", optional=True, fixed=True),
    },
    outputs={"output": Tensor(_QUERIES), "lse": Tensor("batch, heads, tokens", "float32", when="lse")},
    dtypes=("bfloat16", "float16"),
    axes={
        "tokens": Axis(70, LENGTHS, (3, 7, 17, 47, 191, 321)),
        "keys": Axis(0, (*[0] * len(LENGTHS), *LENGTHS), (3, 17, 191)),
        "heads": Axis(2, HEADS, (1, 3, 7, 17, 33)),
        "group": Axis(1, (1, 1, 1, 1, 2, 2, 3, 4, 8, 16), (2,)),
        "batch": Axis(2, BATCHES, (5, 9)),
        "head_dim": Axis(128, (*range(8, 129, 8), 63, 65, 100, 127, *[64, 128] * 10, 32, 96), (8, 32, 40, 72, 96, 127)),
    },
    options={
        "hnd": Option({"layout": "HND"}),
        "causal": Option({"causal": True}, masks_or_scales=True),
        "scale": Option({"scale": 0.05}, masks_or_scales=True),
        "lse": Option({"lse": True}),
        "float16": Option({"dtype": "float16"}),
        "grouped": Option({"heads": 6, "group": 3}),
        "head-dim-64": Option({"head_dim": 64}),
        "unequal": Option({"keys": 141}),
        "mask": Option({"masked": True}, masks_or_scales=True, promised=False),
    },
    independent={"batch": {"batch": 3}, "heads": {"heads": 3}},
    aliases={"self-attention": ("q", "k", "v")},
    larger={"tokens": 333, "batch": 1},
    middle={"tokens": 4096, "heads": 16},
    timed={"launch-bound": {"tokens": 256}},
    flops="(2 if causal else 4) * batch * heads * tokens * (kv_tokens or tokens) * head_dim",
    past_grid=_PAST_GRID,
    least_architecture=80,
    stand_in=f"{HERE}.portable:sageattn",
    # The calls that `sageattn` makes on each card but Hopper. Three use Triton, which upstream avoids on Blackwell.
    implementations=(
        NamedImplementation(
            "sm120", _FP8, {"qk_quant_gran": "per_warp", "pv_accum_dtype": "fp32+fp16"}, range(89, 130), (120, 121)
        ),
        NamedImplementation("sm89", _FP8, {"pv_accum_dtype": "fp32+fp16"}, range(89, 100), (89,)),
        NamedImplementation("sm86", "sageattention:sageattn_qk_int8_pv_fp16_triton", {}, range(80, 100), (86,)),
        NamedImplementation("sm80", _FLOAT16, {"pv_accum_dtype": "fp32"}, range(80, 100), (80,)),
    ),
    capturing=Capturing(
        adapters=ADAPTERS,
        mend="kernelwatch.kernels.attention_masks:without_mask",
        exact="kernelwatch.kernels.attention:pytorch_attention",
        ignored=("qk_quant_gran", "pv_accum_dtype", "smooth_k", "smooth_v", "quantization_backend"),
    ),
    spec=AttentionSpec,
    subject=f"{HERE}.attention:Attention",
    cases=cases.of_attention,
)

PREPARE_V = Op(
    "sage2.prepare_v",
    f"{HERE}.prepare_v:prepare_v",
    arguments={"v": _input("batch, tokens, heads, head_dim", (-60, -10, 14, 60), " ".join(FOR_QUANTIZERS))},
    outputs={
        "fp8": Tensor("batch, head_dim, heads, tokens + -tokens % 64", "float8_e4m3fn"),
        "scale": Tensor("batch, heads, head_dim", "float32"),
    },
    dtypes=("bfloat16", "float16"),
    axes={
        "tokens": Axis(70, (*LENGTHS, *range(500, 800, 5)), (3, 7, 17, 47, 191, 511, 513)),
        "heads": Axis(2, HEADS, (1, 7, 17, 33)),
        "batch": Axis(2, BATCHES, (5, 9)),
    },
    options={
        "float16": Option({"dtype": "float16"}),
        "head-dim-64": Option({"head_dim": 64}),
        "long": Option({"tokens": 600}),
    },
    independent={"batch": {"batch": 3}, "heads": {"heads": 3}, "channels": {}},
    larger={"tokens": 1100, "batch": 1, "heads": 3},
    middle={"tokens": 4096, "heads": 16},
    timed={"launch-bound": {"tokens": 128}},
    past_grid=_PAST_GRID,
    least_architecture=89,
    stand_in=f"{HERE}.portable:prepare_v",
    spec=PrepareSpec,
    subject=f"{HERE}.prepare_v_subject:PrepareVSubject",
    cases=cases.of_prepare_v,
)

_PACKED = Tensor(
    "keys, heads, head_dim", strides="contiguous-rows", exponents=(-10, 3), listed=("zero-channel", "offset")
)

VARLEN = Op(
    "sage2.varlen",
    "sageattention:sageattn_varlen",
    f"{HERE}.varlen:attend",
    arguments={
        "q": (_PACKED_QUERIES := replace(_PACKED, shape="tokens, heads, head_dim")),
        "k": _PACKED,
        "v": _PACKED,
        "cu_seqlens_q": Tensor("sequences + 1", "int32", holds="bounds", limit="tokens"),
        "cu_seqlens_k": Tensor("sequences + 1", "int32", holds="bounds", limit="keys"),
        "max_seqlen_q": Value("tokens"),
        "max_seqlen_k": Value("keys"),
    },
    keywords={"sm_scale": Value("scale", None, optional=True)},
    outputs={"output": _PACKED_QUERIES},
    loses=0.03,
    axes={
        "tokens": Axis(140),
        "keys": Axis(200),
        "sequences": Axis(3, range(1, 9)),
        "heads": Axis(2, HEADS, (1, 7)),
        "head_dim": Axis(128, (64, 128)),
    },
    options={"scale": Option({"scale": 0.05})},
    middle={"tokens": 4096, "keys": 4096, "heads": 16},
    least_architecture=80,
    stand_in=f"{HERE}.varlen:stand_in",
)

KERNEL = Kernel(
    "sage2",
    [
        ATTENTION,
        PREPARE_V,
        VARLEN,
        Op("sage2.fixtures", f"{HERE}.fixtures:run_stages", least_architecture=89, cases=cases.of_fixtures),
    ],
    Sage2Options,
    packages=("sageattention",),
    known_failures=Path(__file__).with_name("known_failures.toml"),
    how_to_get="Set kernels.sage2.source to a wheel of thu-ml/SageAttention 2.2.0 that was built for this torch and "
    "this card. Its build takes the cards from TORCH_CUDA_ARCH_LIST, such as 12.0 or 12.1. PyPI's sageattention is "
    "not Sage2.",
)
