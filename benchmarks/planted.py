"""Twenty planted bugs for scoring the random search. They are model-written, by a model that had not seen its space.

Each is a right CPU implementation except when the three conditions in its docstring hold at once.
Importing this module needs tests/ on the path.
"""

import inspect
from functools import wraps
from itertools import pairwise
from types import SimpleNamespace

import torch

from impls import nvfp4, sol
from kernelwatch.kernels.flashkda.portable import fwd
from kernelwatch.kernels.nvfp4.layout import swizzle, unswizzle
from kernelwatch.kernels.nvfp4.portable import quantize_into
from kernelwatch.kernels.sage2.portable import prepare_v, sageattn


def _planted(right, facts, when):
    """Make a function with the signature of `right` that calls it, then damages the result if all of `when` holds.

    The conditions and the decorated function see one namespace with the arguments, their `facts` and the `result`.
    """
    signature = inspect.signature(right)
    signature = signature.replace(parameters=[p for p in signature.parameters.values() if p.name != "bug"])

    def decorate(damage):
        @wraps(damage)
        def broken(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            c = SimpleNamespace(**bound.arguments, result=right(*args, **kwargs))
            facts(c)
            if all(when(c)):
                damage(c)
            return c.result

        broken.__signature__ = signature
        return broken

    return decorate


def _attention_facts(c):
    output, c.lse = c.result if c.return_lse else (c.result, None)
    # From here on all four are [batch, head, token, channel] views.
    c.q, c.k, c.v, c.out = (x.transpose(1, 2) if c.tensor_layout == "NHD" else x for x in (c.q, c.k, c.v, output))
    c.batch, c.heads, c.tokens, c.size = c.q.shape
    c.kv_heads, c.keys = c.k.shape[1:3]


def _prepare_v_facts(c):
    c.batch, c.tokens, c.heads, c.size = c.v.shape


def _token_facts(c):
    c.batch, c.tokens, c.heads, c.size = c.q.shape


def _kda_facts(c):
    _token_facts(c)
    c.bounds = list(range(0, c.batch * c.tokens + 1, c.tokens)) if c.cu_seqlens is None else c.cu_seqlens.tolist()
    c.lengths = [last - first for first, last in pairwise(c.bounds)]
    c.out = c.out.flatten(0, 1)


def _matrix_facts(c):
    c.rows, c.columns = c.x.shape


_ATTENTION = sageattn, _attention_facts
_PREPARE_V = prepare_v, _prepare_v_facts
_KDA = fwd, _kda_facts
_SOL = sol.masked, _token_facts
_QUANTIZE = nvfp4.quantize, _matrix_facts
_INTO = quantize_into, _matrix_facts


def _uneven(count):
    """Tell whether the count is not a power of two."""
    return count.bit_count() > 1


def _has_gaps(x):
    return 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)) > x.numel()


def _has_dtype(state, dtype):
    return state is not None and state.dtype == dtype


def _set_scales(scales, where, byte):
    plain = unswizzle(scales.view(torch.uint8)).clone()
    plain[where] = byte
    scales.view(torch.uint8).copy_(swizzle(plain))


@_planted(*_ATTENTION, lambda c: (c.is_causal, _uneven(c.heads // c.kv_heads), c.tokens > 128))
def bug_01(c):
    """The call is causal, the q heads per kv head are not a power of two, and there are over 128 tokens."""
    c.out[:, -1, 128:] = c.out[:, -2, 128:]


@_planted(*_ATTENTION, lambda c: (c.return_lse, c.tensor_layout == "NHD", c.tokens > c.keys))
def bug_02(c):
    """The lse is asked for, the layout is NHD, and there are more queries than keys."""
    c.lse[..., c.keys :] = 0


@_planted(*_ATTENTION, lambda c: (c.q.dtype == torch.float16, 64 < c.size < 128, c.keys % 64 == 1))
def bug_03(c):
    """The type is fp16, the head size is strictly between 64 and 128, and the kv length is 1 modulo 64."""
    c.out[..., (c.size - 1) // 8 * 8 :] = torch.nan


@_planted(*_ATTENTION, lambda c: (_has_gaps(c.v), c.batch > 1, c.kv_heads == 1))
def bug_04(c):
    """There are gaps in the memory of v, the batch is over 1, and there is a single kv head."""
    c.out[1:] = sageattn(c.q[1:], c.k[1:], c.v[:-1], "HND", c.is_causal, c.sm_scale)


@_planted(*_ATTENTION, lambda c: (c.sm_scale is not None, c.tokens <= 16, c.keys > 128))
def bug_05(c):
    """A scale is given, there are at most 16 queries, and there are over 128 keys."""
    # The keys are split between blocks, and the last split overwrites the others.
    first = (c.keys - 1) // 128 * 128
    c.out[:] = sageattn(c.q, c.k[:, :, first:], c.v[:, :, first:], sm_scale=c.sm_scale)


@_planted(*_ATTENTION, lambda c: (c.size <= 64, c.heads > 8, c.tokens % 32 >= 24))
def bug_06(c):
    """The head size is at most 64, there are over 8 q heads, and the q length is 24 or more modulo 32."""
    c.out[:, 8:, c.tokens // 32 * 32 + 16 :] = 0


@_planted(*_PREPARE_V, lambda c: (c.size == 64, c.heads % 2 == 1, c.tokens % 64 > 48))
def bug_07(c):
    """The head size is 64, the head count is odd, and the length is over 48 modulo 64."""
    c.result[0].view(torch.uint8)[:, :, -1, -16:] = 0


@_planted(*_PREPARE_V, lambda c: (c.v.dtype == torch.float16, not c.v.is_contiguous(), c.batch >= 3))
def bug_08(c):
    """The type is fp16, v is not contiguous, and the batch is at least 3."""
    c.result[1][2:, :, -8:] = 0


@_planted(
    *_KDA,
    lambda c: (
        c.cu_seqlens is not None and any(first % 16 and first < last for first, last in pairwise(c.bounds)),
        _has_dtype(c.initial_state, torch.float32),
        c.heads > 4,
    ),
)
def bug_09(c):
    """A packed sequence starts off a multiple of 16, the initial state is fp32, and there are over 4 heads."""
    for first, last in pairwise(c.bounds):
        c.out[first : min(first + -first % 16, last), 4:] = 0


@_planted(*_KDA, lambda c: (_has_dtype(c.final_state, torch.bfloat16), c.batch > 1, c.tokens % 16 == 0))
def bug_10(c):
    """The final state is bf16, the batch is over 1, and the length is a multiple of 16."""
    c.final_state[1:] = c.final_state[1:].mT.clone()


@_planted(
    *_KDA,
    lambda c: (
        c.initial_state is None and c.final_state is not None,
        _uneven(c.heads),
        any(0 < length < 16 for length in c.lengths),
    ),
)
def bug_11(c):
    """The final state is the only state, the head count is not a power of two, and a sequence has 1 to 15 tokens."""
    c.final_state[[index for index, length in enumerate(c.lengths) if 0 < length < 16], -1] = torch.nan


@_planted(*_KDA, lambda c: (c.lower_bound > -2, max(c.lengths) > 128, c.heads % 4 == 0))
def bug_12(c):
    """The lower bound is above -2, a sequence has over 128 tokens, and the head count is a multiple of 4."""
    for first, last in pairwise(c.bounds):
        c.out[first + 128 : min(first + 144, last), 3::4] = c.out[first + 128 : min(first + 144, last), 2::4]


@_planted(*_KDA, lambda c: (len(c.lengths) >= 3, 1 <= c.lengths[-1] % 16 <= 3, c.initial_state is not None))
def bug_13(c):
    """There are at least 3 sequences, the last one's length is 1 to 3 modulo 16, and an initial state is given."""
    c.out[-(c.lengths[-1] % 16) :] = 0


@_planted(*_SOL, lambda c: (c.int8_pv, 1 <= c.tokens % 64 <= 16, c.batch > 1))
def bug_14(c):
    """The option int8_pv is on, the length is 1 to 16 modulo 64, and the batch is over 1."""
    c.result[:-1, c.tokens // 64 * 64 :] = torch.nan


@_planted(
    *_SOL,
    lambda c: (c.thresh_type == "exact", 0 < c.sink_blocks[0] < c.sink_blocks[1], -(-c.tokens // 64) % 2 == 1),
)
def bug_15(c):
    """The threshold is exact, the sink blocks start after block 0, and the number of blocks is odd."""
    c.result[:, (c.tokens - 1) // 64 * 64 :, :, 64:] = 0


@_planted(*_SOL, lambda c: (c.int8_qk, c.sink_q[0] * 64 < min(c.sink_q[1] * 64, c.tokens), c.heads % 3 == 0))
def bug_16(c):
    """The option int8_qk is on, some queries are sinks, and the head count is a multiple of 3."""
    sinks = c.result[:, c.sink_q[0] * 64 : c.sink_q[1] * 64]
    sinks[:, :, -1] = sinks[:, :, 0]


@_planted(*_QUANTIZE, lambda c: (c.columns % 16 != 0, not c.hi_first, c.rows > 128))
def bug_17(c):
    """The columns need padding, the low nibble comes first, and there are over 128 rows."""
    tail = c.result[0][128:, -8:]
    tail[:] = tail << 4 | tail >> 4


@_planted(*_QUANTIZE, lambda c: (c.x.dtype == torch.float32, -(-c.columns // 16) % 4 == 3, c.rows % 32 == 16))
def bug_18(c):
    """The type is fp32, the number of scales in a row is 3 modulo 4, and the row count is 16 modulo 32."""
    _set_scales(c.result[1], (slice(c.rows - 16, c.rows), (c.columns - 1) // 16), 0)


@_planted(*_INTO, lambda c: (not c.x.is_contiguous(), c.x.dtype == torch.bfloat16, c.rows % 4 == 3))
def bug_19(c):
    """The rows are strided, the type is bf16, and the row count is 3 modulo 4."""
    c.qdata[c.rows - 1] = c.qdata[c.rows - 2]


@_planted(*_INTO, lambda c: (len(c.qdata) > c.rows, c.columns % 64 != 0, c.rows % 128 > 96))
def bug_20(c):
    """The buffers have spare rows, the columns are not a multiple of 64, and the row count is over 96 modulo 128."""
    # The first spare row keeps stale codes and scales in its partial tile.
    c.qdata[c.rows, c.columns // 64 * 32 :] = 0x55
    _set_scales(c.block_scales, (c.rows, slice(c.columns // 64 * 4, c.columns // 16)), 0x70)


BUGS = {
    "bug_01": "sage2.attention",
    "bug_02": "sage2.attention",
    "bug_03": "sage2.attention",
    "bug_04": "sage2.attention",
    "bug_05": "sage2.attention",
    "bug_06": "sage2.attention",
    "bug_07": "sage2.prepare_v",
    "bug_08": "sage2.prepare_v",
    "bug_09": "flashkda.fwd",
    "bug_10": "flashkda.fwd",
    "bug_11": "flashkda.fwd",
    "bug_12": "flashkda.fwd",
    "bug_13": "flashkda.fwd",
    "bug_14": "sol.attention",
    "bug_15": "sol.attention",
    "bug_16": "sol.attention",
    "bug_17": "nvfp4.quantize",
    "bug_18": "nvfp4.quantize",
    "bug_19": "nvfp4.quantize_into",
    "bug_20": "nvfp4.quantize_into",
}
