"""The calls that Sage2 must answer."""

from collections.abc import Iterator

from kernelwatch.kernels.sage2.specs import HERE, AttentionSpec, PrepareSpec, Sage2Options
from kernelwatch.ops import Argument, Case, Contract, Count, Option, Strides
from kernelwatch.ops.contract import BATCHES, HARD_VALUES, HEADS, LENGTHS, PAST_GRID, Fields


def _attention_spec(fields: Fields) -> AttentionSpec:
    """`group` is the most query heads that share one of k and v, and `keys` is 0 if it is the same as `tokens`."""
    fields = dict(fields)
    group, keys, heads = fields.pop("group"), fields.pop("keys"), fields["heads"]
    kv_heads = heads // max(size for size in range(1, group + 1) if heads % size == 0)
    kv_tokens = None if fields.get("causal") else keys or None
    return AttentionSpec(**fields, kv_heads=kv_heads if kv_heads < heads else None, kv_tokens=kv_tokens)


def contracts(options: Sage2Options) -> Iterator[Contract]:
    past_grid = {name: {"tokens": 1, "batch": 1, "heads": 1} | {name: PAST_GRID} for name in ("batch", "heads")}
    float16 = Option({"dtype": "float16"})
    yield Contract(
        Case("sage2.attention", "", f"{HERE}.attention:Attention", AttentionSpec(0), options.seed),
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
        Case("sage2.prepare_v", "", f"{HERE}.prepare_v_subject:PrepareVSubject", PrepareSpec(0), options.seed),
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
