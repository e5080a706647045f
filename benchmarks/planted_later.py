"""Twenty more planted bugs. They are model-written, by a model that had not seen the search space.

Each is a right CPU implementation except when the three conditions in its docstring hold at once.
Importing this module needs tests/ and benchmarks/ on the path.
"""

import torch
from planted import _ATTENTION, _KDA, _PREPARE_V, _matrix_facts, _planted, _token_facts

from impls import nvfp4, sol
from kernelwatch.kernels.nvfp4.layout import swizzle, unswizzle
from kernelwatch.kernels.nvfp4.portable import quantize_into
from kernelwatch.kernels.sage2.portable import sageattn

_SOL = sol.masked, _token_facts
_QUANTIZE = nvfp4.quantize, _matrix_facts
_QUANTIZE_INTO = quantize_into, _matrix_facts


@_planted(*_ATTENTION, lambda c: (c.is_causal, c.heads // c.kv_heads in (3, 5, 6, 7), c.tokens > 128))
def bug_21(c):
    """Causal, 3, 5, 6 or 7 q heads to a kv head, and more than 128 tokens."""
    # Heads are packed by a power of two, so the last of each group repeats its neighbour after the first tile.
    group = c.heads // c.kv_heads
    c.out[:, group - 1 :: group, 128:] = c.out[:, group - 2 :: group, 128:]


@_planted(*_ATTENTION, lambda c: (c.return_lse, c.tensor_layout == "NHD", c.tokens % 32 == 31))
def bug_22(c):
    """The log-sum-exp is returned, the layout is NHD, and the q length is one short of a multiple of 32."""
    c.lse[..., -1] = -torch.inf


@_planted(*_ATTENTION, lambda c: (c.q.dtype == torch.float16, 64 < c.size < 128, c.keys > c.tokens))
def bug_23(c):
    """The type is fp16, the head size is strictly between 64 and 128, and there are more keys than queries."""
    # The last vector of the padded head is never stored.
    c.out[..., (c.size - 1) // 8 * 8 :] = 0


@_planted(*_ATTENTION, lambda c: (c.k.stride(2) != c.v.stride(2), c.batch > 1, c.keys > 64))
def bug_24(c):
    """The token strides of k and v differ, the batch is above 1, and there are more than 64 keys."""
    # After the first tile of keys, the last batch entry reads the values of the one before it.
    v = torch.cat((c.v[-1:, :, :64], c.v[-2:-1, :, 64:]), dim=2)
    c.out[-1:] = sageattn(c.q[-1:], c.k[-1:], v, is_causal=c.is_causal, sm_scale=c.sm_scale)


@_planted(*_ATTENTION, lambda c: (c.tokens <= 16, c.kv_heads < c.heads, c.keys > 192))
def bug_25(c):
    """At most 16 queries, fewer kv heads than q heads, and more than 192 keys."""
    # The decoding path splits the keys, and the last head keeps only the first split.
    first_split = c.k[:, -1:, :128], c.v[:, -1:, :128]
    c.out[:, -1:] = sageattn(c.q[:, -1:], *first_split, sm_scale=c.sm_scale)


@_planted(*_ATTENTION, lambda c: (c.sm_scale is not None, c.size <= 64, 1 <= c.keys % 64 <= 4))
def bug_26(c):
    """A scale is given, the head size is at most 64, and the last tile of 64 keys holds 1 to 4."""
    c.out[:, 0, -1] = torch.nan


@_planted(*_PREPARE_V, lambda c: (c.size == 64, c.heads % 2 == 1, c.tokens % 64 > 48))
def bug_27(c):
    """The head size is 64, the head count is odd, and the last tile of 64 tokens holds 49 to 63."""
    # Small heads go in pairs, and the one left over loses its last 16 tokens.
    c.result[0].view(torch.uint8)[:, :, -1, -16:] = 0


@_planted(*_PREPARE_V, lambda c: (not c.v.is_contiguous(), c.v.dtype == torch.float16, c.batch >= 3))
def bug_28(c):
    """The input is not contiguous, the type is fp16, and the batch is at least 3."""
    c.result[1][2:] = 0


@_planted(
    *_KDA, lambda c: (c.cu_seqlens is not None, c.final_state is not None, any(n and n % 32 == 0 for n in c.lengths))
)
def bug_29(c):
    """Sequences are packed, the final state is wanted, and some length is a positive multiple of 32."""
    # The state is stored by the code for a partial pair of chunks, which never runs.
    c.final_state[[n > 0 and n % 32 == 0 for n in c.lengths]] = 0


@_planted(
    *_KDA,
    lambda c: (
        c.initial_state is not None and c.initial_state.dtype == torch.bfloat16,
        c.heads > 4,
        c.cu_seqlens is None and c.batch > 1,
    ),
)
def bug_30(c):
    """The initial state is bf16, there are more than 4 heads, and the batch is above 1."""
    c.out[c.bounds[-2] :][:16, 4:] = c.out[: min(16, c.tokens), 4:]


@_planted(*_KDA, lambda c: (c.lower_bound < -4.5, c.heads % 3 == 0, any(n % 16 == 15 for n in c.lengths)))
def bug_31(c):
    """The lower bound is below -4.5, the head count is a multiple of 3, and some length is 15 modulo 16."""
    last = next(end for end, n in zip(c.bounds[1:], c.lengths, strict=True) if n % 16 == 15)
    c.out[last - 1, -1] = torch.nan


@_planted(*_KDA, lambda c: (len(c.lengths) >= 4, c.initial_state is None, 0 < c.lengths[-1] < 16))
def bug_32(c):
    """At least 4 sequences, no initial state, and a last sequence of 1 to 15 tokens."""
    c.out[c.bounds[-2] :] = 0


@_planted(
    *_KDA,
    lambda c: (
        c.final_state is not None and c.final_state.dtype == torch.float32,
        c.heads % 4 == 2,
        max(c.lengths) > 128,
    ),
)
def bug_33(c):
    """The final state is fp32, the head count is 2 modulo 4, and some sequence has more than 128 tokens."""
    state = c.final_state[c.lengths.index(max(c.lengths)), -1]
    state.copy_(state.mT.clone())


@_planted(*_SOL, lambda c: (c.int8_pv, not c.int8_qk, 1 <= c.tokens % 64 <= 16))
def bug_34(c):
    """The option int8_pv is on, int8_qk is off, and the last block holds 1 to 16 tokens."""
    c.result[:, c.tokens // 64 * 64 :, :, 64:] = 0


@_planted(
    *_SOL,
    lambda c: (c.thresh_type == "exact", 0 < c.sink_q[0] < c.sink_q[1] and c.sink_q[0] * 64 < c.tokens, c.batch > 1),
)
def bug_35(c):
    """The threshold is exact, the sink rows start after block 0 and inside the sequence, and the batch is above 1."""
    rows = slice(c.sink_q[0] * 64, c.sink_q[0] * 64 + 64)
    c.result[-1, rows] = c.result[0, rows]


@_planted(*_SOL, lambda c: (c.sink_blocks[1] > c.sink_blocks[0], c.heads & (c.heads - 1) != 0, c.tokens > 256))
def bug_36(c):
    """There are sink blocks, the head count is not a power of two, and there are more than 4 blocks."""
    c.result[:, 256:320, -1] = c.result[:, 256:320, 0]


@_planted(*_QUANTIZE, lambda c: (c.rows % 16 != 0, not c.hi_first, c.columns > 64))
def bug_37(c):
    """The rows need padding, the low nibble comes first, and there are more than 64 columns."""
    tail = c.result[0][c.rows // 16 * 16 :, 32:]
    tail.copy_(tail << 4 | tail >> 4)


@_planted(*_QUANTIZE, lambda c: (c.x.dtype == torch.float32, c.rows > 128, -(-c.columns // 16) % 4 == 3))
def bug_38(c):
    """The type is fp32, there are more than 128 rows, and the number of column groups is 3 modulo 4."""
    stored = c.result[1].view(torch.uint8)
    scales = unswizzle(stored).clone()
    scales[128:, (c.columns - 1) // 16] = 0
    stored.copy_(swizzle(scales))


@_planted(*_QUANTIZE_INTO, lambda c: (len(c.qdata) > c.rows, c.rows % 8 != 0, c.columns % 128 == 0))
def bug_39(c):
    """The buffers have spare rows, the row count is not a multiple of 8, and the columns are a multiple of 128."""
    # The wide path clamps its row index instead of masking it, so the first spare row repeats the last real one.
    c.qdata[c.rows] = c.qdata[c.rows - 1]
    stored = c.block_scales.view(torch.uint8)
    scales = unswizzle(stored).clone()
    scales[c.rows] = scales[c.rows - 1]
    stored.copy_(swizzle(scales))


@_planted(*_QUANTIZE_INTO, lambda c: (c.x.stride(0) != c.columns, c.columns % 32 == 16, c.rows > 32))
def bug_40(c):
    """The rows are strided, the number of column groups is odd, and there are more than 32 rows."""
    c.qdata[32 : c.rows, -8:] = c.qdata[31 : c.rows - 1, -8:].clone()


BUGS = {
    "bug_21": "sage2.attention",
    "bug_22": "sage2.attention",
    "bug_23": "sage2.attention",
    "bug_24": "sage2.attention",
    "bug_25": "sage2.attention",
    "bug_26": "sage2.attention",
    "bug_27": "sage2.prepare_v",
    "bug_28": "sage2.prepare_v",
    "bug_29": "flashkda.fwd",
    "bug_30": "flashkda.fwd",
    "bug_31": "flashkda.fwd",
    "bug_32": "flashkda.fwd",
    "bug_33": "flashkda.fwd",
    "bug_34": "sol.attention",
    "bug_35": "sol.attention",
    "bug_36": "sol.attention",
    "bug_37": "nvfp4.quantize",
    "bug_38": "nvfp4.quantize",
    "bug_39": "nvfp4.quantize_into",
    "bug_40": "nvfp4.quantize_into",
}
