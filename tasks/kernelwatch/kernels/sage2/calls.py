"""The cases that a workload's calls of Sage2 become."""

import math
from dataclasses import replace
from typing import Literal

from pydantic import FiniteFloat

from kernelwatch.calls.model import Tensor, UnfitError
from kernelwatch.kernels.sage2.specs import HERE, AttentionSpec, PrepareSpec
from kernelwatch.ops import Calls, Case

MOST_SCORES_ON_CPU = 2**28
_MOST_ELEMENTS_ON_CPU = 2**26
_TYPES = ("bfloat16", "float16")
_MOST_IN_GRID = 65_535


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    tensor_layout: Literal["HND", "NHD"] = "HND",
    is_causal: bool = False,
    sm_scale: FiniteFloat | None = None,
    return_lse: bool = False,
) -> Case:
    def laid_out(batch: int | str, heads: int | str, tokens: int | str, channels: int | str) -> list[int | str]:
        return [batch, heads, tokens, channels] if tensor_layout == "HND" else [batch, tokens, heads, channels]

    dtype = q.require(laid_out("batch", "heads", "tokens", "channels"), _TYPES)
    batch, heads, tokens, channels = map(int, laid_out(*q.shape))
    k.require(laid_out(batch, "heads", "tokens", channels), [dtype])
    v.require(k.shape, [dtype])
    _, kv_heads, keys, _ = map(int, laid_out(*k.shape))
    if heads % kv_heads:
        raise UnfitError(f"in the layout {tensor_layout}, q has {heads} heads, which k's {kv_heads} do not divide")
    if sm_scale == 0:
        raise UnfitError("its scale is zero")
    spec = AttentionSpec(
        tokens, keys, batch, heads, kv_heads, channels, dtype, tensor_layout, is_causal, return_lse, sm_scale
    )
    is_usual = sm_scale is None or math.isclose(sm_scale, channels**-0.5, rel_tol=1e-9)
    spec = replace(spec, scale=None) if is_usual else spec
    asked = {"is_causal": is_causal, "sm_scale": spec.scale, "return_lse": return_lse}
    return Case(
        "sage2.attention",
        "",
        f"{HERE}.attention:Attention",
        spec,
        keywords=tuple(name for name, value in asked.items() if value),
        needs_gpu=batch * heads * tokens * keys > MOST_SCORES_ON_CPU,
        promised=8 <= channels <= 128
        and (keys == tokens or not is_causal)
        and max(batch, heads) <= _MOST_IN_GRID
        and all(x.has_contiguous_rows for x in (q, k, v)),
    )


def _prepare_v(v: Tensor) -> Case:
    dtype = v.require(["batch", "tokens", "heads", "channels"], _TYPES)
    batch, tokens, heads, channels = v.shape
    return Case(
        "sage2.prepare_v",
        "",
        f"{HERE}.prepare_v_subject:PrepareVSubject",
        PrepareSpec(tokens, batch, heads, channels, dtype),
        needs_gpu=math.prod(v.shape) > _MOST_ELEMENTS_ON_CPU,
        promised=channels in (64, 128) and v.has_contiguous_rows,
    )


ATTENTION = Calls(
    _attention,
    narrowed=("q", "k", "v"),
    variant_keywords=("qk_quant_gran", "pv_accum_dtype", "smooth_k", "smooth_v", "quantization_backend"),
    adapters={"torch.ops.aten.scaled_dot_product_attention": f"{HERE}.capturing:from_pytorch"},
    mend=f"{HERE}.capturing:without_mask",
)
PREPARE_V = Calls(_prepare_v, narrowed=("v",))
