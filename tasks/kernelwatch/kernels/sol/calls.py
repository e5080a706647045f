"""The cases that a workload's calls of Sol become."""

from typing import Literal

from pydantic import FiniteFloat, NonNegativeInt

from kernelwatch.calls.model import Tensor, UnfitError
from kernelwatch.kernels.sage2.calls import MOST_SCORES_ON_CPU
from kernelwatch.kernels.sol.specs import SUBJECT, SolSpec
from kernelwatch.ops import Calls, Case

Blocks = tuple[NonNegativeInt, NonNegativeInt] | None


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    tau: FiniteFloat = 1.0,
    scale: FiniteFloat | None = None,
    thresh_type: Literal["diag", "exact"] = "diag",
    int8_qk: bool = False,
    int8_pv: bool = False,
    sink_blocks: Blocks = None,
    sink_q: Blocks = None,
) -> Case:
    q.require(["batch", "tokens", "heads", 128])
    for each in (k, v):
        each.require(q.shape)
    if scale == 0:
        raise UnfitError("its scale is zero")
    batch, tokens, heads, _ = q.shape
    keywords = {"tau": tau, "scale": scale, "thresh_type": thresh_type, "int8_qk": int8_qk, "int8_pv": int8_pv}
    spec = SolSpec(tokens, heads, batch).with_keywords(keywords | {"sink_blocks": sink_blocks, "sink_q": sink_q})
    return Case(
        "sol.attention",
        "",
        SUBJECT,
        spec,
        keywords=tuple(spec.keywords()),
        needs_gpu=batch * heads * tokens**2 > MOST_SCORES_ON_CPU,
        promised=all(x.has_contiguous_rows for x in (q, k, v)),
    )


ATTENTION = Calls(_attention, narrowed=("q", "k", "v"))
