"""The cases that a workload's calls of FlashKDA become."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field, FiniteFloat

from kernelwatch.calls.model import Tensor, UnfitError
from kernelwatch.kernels.flashkda.specs import HERE, KdaSpec
from kernelwatch.ops import Calls, Case

_MOST_TOKEN_HEADS_ON_CPU = 2**16


def _forward(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    scale: FiniteFloat = 128**-0.5,
    out: Tensor | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: Annotated[float, Field(ge=-5, le=0)] = -5.0,
    initial_state: Tensor | None = None,
    final_state: Tensor | None = None,
    cu_seqlens: Tensor | list[int] | None = None,
) -> Case:
    """A list of shapes may leave out the tensors whose shapes follow from q's."""
    q.require(["batch", "tokens", "heads", 128])
    batch, tokens, heads, _ = q.shape
    if q.has_values and not all((k, v, g, beta, A_log, dt_bias)):
        raise UnfitError("it lacks one of k, v, g, beta, A_log and dt_bias")
    for tensor, shape, dtype in (
        *((each, q.shape, "bfloat16") for each in (k, v, g, out)),
        (beta, q.shape[:3], "bfloat16"),
        (A_log, [heads], "float32"),
        (dt_bias, [heads, 128], "float32"),
    ):
        if tensor:
            tensor.require(shape, [dtype])

    bounds, bounds_type = _bounds(cu_seqlens, batch, tokens)
    lengths = tuple(end - start for start, end in pairwise(bounds))
    state_in, state_out = (
        each.require([batch * len(lengths), heads, 128, 128], ["bfloat16", "float32"]) if each else None
        for each in (initial_state, final_state)
    )
    padding = tokens - bounds[-1]
    spec = KdaSpec(
        lengths,
        heads,
        batch,
        state_in,
        state_out,
        lower_bound=lower_bound,
        scale=scale,
        padding=padding,
        bounds=bounds_type,
    )
    tensors = filter(None, (q, k, v, g, beta, out, A_log, dt_bias, initial_state, final_state))
    return Case(
        "flashkda.fwd",
        "",
        f"{HERE}.forward:Forward",
        spec,
        needs_gpu=batch * tokens * heads > _MOST_TOKEN_HEADS_ON_CPU,
        promised=not padding and bounds_type != "int32" and all(each.is_contiguous for each in tensors),
    )


def _bounds(cu_seqlens: Tensor | list[int] | None, batch: int, tokens: int) -> tuple[list[int], str | None]:
    if cu_seqlens is None:
        return [0, tokens], None
    if isinstance(cu_seqlens, Tensor):
        dtype, bounds = cu_seqlens.require(["sequences + 1"], ["int64", "int32"]), cu_seqlens.integers
    else:
        dtype, bounds = "int64", cu_seqlens
    if batch != 1 or not bounds or bounds != sorted(bounds) or not bounds[0] == 0 < bounds[-1] <= tokens:
        raise UnfitError("cu_seqlens must be a list that rises from 0 to at most the tokens of a batch of one")
    return bounds, dtype


FORWARD = Calls(_forward, written=("out", "final_state"), narrowed=("q", "k", "v", "g", "beta", "out"))
