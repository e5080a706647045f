"""Twenty planted bugs, each of which needs three conditions on the call to hold at once.

These are model-written, by a model that had not seen the search space.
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

_NOT_IN_A_SLOT = ("bug", "rounded", "sigmoid")


def _planted(base, conditions):
    """Makes a function that is `base`, except that the decorated body spoils its result when all conditions hold."""
    parameters = inspect.signature(base).parameters.values()
    signature = inspect.Signature([each for each in parameters if each.name not in _NOT_IN_A_SLOT])

    def decorate(spoil):
        @wraps(spoil)
        def broken(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            call = SimpleNamespace(**bound.arguments)
            result = base(**bound.arguments)
            if all(conditions(call)):
                spoil(call, result)
            return result

        broken.__signature__, broken.conditions = signature, conditions
        return broken

    return decorate


def _hnd(c, x):
    """Views an operand or the result of sageattn as [batch, head, token, channel]."""
    x = x[0] if isinstance(x, tuple) else x
    return x.transpose(1, 2) if c.tensor_layout == "NHD" else x


def _heads(c, x):
    return _hnd(c, x).shape[1]


def _tokens(c, x):
    return _hnd(c, x).shape[2]


def _sequences(c):
    """Lists where each sequence of a KDA call starts and ends, counting tokens through the whole batch."""
    batch, tokens = c.q.shape[:2]
    return list(pairwise(range(0, batch * tokens + 1, tokens) if c.cu_seqlens is None else c.cu_seqlens.tolist()))


def _is(state, dtype):
    return state is not None and state.dtype == dtype


@_planted(sageattn, lambda c: (c.is_causal, c.tensor_layout == "NHD", _heads(c, c.q) == 3 * _heads(c, c.k)))
def bug_01(c, result):
    """The call is causal, the layout is NHD, and each kv head serves exactly 3 q heads."""
    _hnd(c, result)[:, 2::3] = 0  # Heads are taken in pairs, so the third of each group is never written.


@_planted(sageattn, lambda c: (c.q.dtype == torch.float16, _tokens(c, c.k) % 64 == 1, c.q.shape[3] > 64))
def bug_02(c, result):
    """The type is fp16, the kv length is 1 modulo 64, and the head size is above 64."""
    _hnd(c, result)[:, :, -1, 64:] = torch.nan  # The upper channels take in the padding of the last key tile.


@_planted(sageattn, lambda c: (c.return_lse, _tokens(c, c.q) > _tokens(c, c.k), len(c.q) >= 3))
def bug_03(c, result):
    """The lse is returned, q is longer than kv, and the batch is at least 3."""
    result[1][2:, :, _tokens(c, c.k) :] = -torch.inf  # These rows keep the value that they started with.


@_planted(sageattn, lambda c: (c.q.shape[3] % 16 == 8, not c.v.is_contiguous(), c.sm_scale is not None))
def bug_04(c, result):
    """The head size is 8 modulo 16, v is not contiguous, and sm_scale is given."""
    _hnd(c, result)[..., -8:] = 0  # The last half of a vector is not loaded from v.


@_planted(sageattn, lambda c: (_heads(c, c.q) == 12, _tokens(c, c.q) % 128 > 64, c.q.dtype == torch.bfloat16))
def bug_05(c, result):
    """There are exactly 12 q heads, the q length is above 64 modulo 128, and the type is bf16."""
    first = _tokens(c, c.q) // 128 * 128 + 64
    _hnd(c, result)[:, 8:, first:] = 0  # The second half of the last tile is lost beyond the first 8 heads.


@_planted(sageattn, lambda c: (_heads(c, c.k) == 1, _tokens(c, c.q) % 32 == 31, len(c.q) > 1))
def bug_06(c, result):
    """There is exactly 1 kv head, the q length is 31 modulo 32, and the batch is above 1."""
    output = _hnd(c, result)
    output[1:, 0, 0] = torch.nan  # One padding row of each batch entry is stored over the start of the next.


@_planted(prepare_v, lambda c: (c.v.shape[3] == 64, c.v.shape[2] % 4 == 3, 1 <= c.v.shape[1] % 64 <= 16))
def bug_07(c, result):
    """The head size is 64, the head count is 3 modulo 4, and the length is 1 to 16 modulo 64."""
    result[0].view(torch.uint8)[:, :, -1, -64:] = 0x7F  # The last tile of the last head holds NaN.


@_planted(prepare_v, lambda c: (c.v.dtype == torch.float16, not c.v.is_contiguous(), len(c.v) == 3))
def bug_08(c, result):
    """The type is fp16, v is not contiguous, and the batch is exactly 3."""
    result[1][2] = 0  # The scales of the last batch entry are never written.


@_planted(
    fwd,
    lambda c: (
        c.cu_seqlens is not None,
        _is(c.final_state, torch.bfloat16),
        any((last - first) % 16 == 1 for first, last in _sequences(c)),
    ),
)
def bug_09(c, _):
    """The call has cu_seqlens, the final state is bf16, and the length of some sequence is 1 modulo 16."""
    for sequence, (first, last) in enumerate(_sequences(c)):
        if (last - first) % 16 == 1:
            c.final_state[sequence, :, 64:] = 0  # Only half of the state is stored after a chunk of one token.


@_planted(fwd, lambda c: (c.q.shape[2] == 6, _is(c.initial_state, torch.float32), len(c.q) > 1))
def bug_10(c, _):
    """There are exactly 6 heads, the initial state is fp32, and the batch is above 1."""
    c.out[1:, :16, 4:] = c.out[:1, :16, 4:]  # The first chunk of the last two heads lacks its batch offset.


@_planted(fwd, lambda c: (c.lower_bound > -1, c.q.shape[1] % 16 >= 9, c.q.shape[2] > 4))
def bug_11(c, _):
    """The lower bound is above -1, the token count is at least 9 modulo 16, and there are more than 4 heads."""
    c.out[:, c.q.shape[1] // 16 * 16 + 8 :, 4:] *= -1  # The second half of the last chunk has the wrong sign.


@_planted(
    fwd,
    lambda c: (len(_sequences(c)) >= 4, c.initial_state is not None and c.final_state is None, c.q.shape[2] % 2 == 1),
)
def bug_12(c, _):
    """There are at least 4 sequences, an initial state comes without a final state, and the head count is odd."""
    first, last = max(reversed(_sequences(c)), key=lambda bounds: bounds[1] - bounds[0])
    c.out.view(-1, *c.out.shape[2:])[first:last, -1] = 0  # The longest sequence loses its unpaired head.


@_planted(fwd, lambda c: (c.q.shape[1] % 64 == 48, c.initial_state is None, c.final_state is not None))
def bug_13(c, _):
    """The token count is 48 modulo 64, there is no initial state, and a final state is asked for."""
    c.final_state[-1, -1, -16:] = torch.nan  # The last tile is stored from a pipeline stage that was never filled.


@_planted(sol.masked, lambda c: (c.int8_pv, c.thresh_type == "exact", 1 <= c.q.shape[1] % 64 <= 8))
def bug_14(c, result):
    """The option int8_pv is on, the threshold type is exact, and the length is 1 to 8 modulo 64."""
    result[:, c.q.shape[1] // 64 * 64 :] *= c.q.shape[1] % 64 / 64  # The tail is normalized as if it were whole.


@_planted(sol.masked, lambda c: (c.q.shape[2] == 5, c.int8_qk, c.sink_blocks[1] > c.sink_blocks[0]))
def bug_15(c, result):
    """There are exactly 5 heads, the option int8_qk is on, and the range sink_blocks is not empty."""
    result[:, :, 4] = result[:, :, 0]  # The head index is masked to two bits.


@_planted(sol.masked, lambda c: (c.sink_q[1] > c.sink_q[0], len(c.q) > 1, (c.q.shape[1] + 63) // 64 == 3))
def bug_16(c, result):
    """The range sink_q is not empty, the batch is above 1, and there are exactly 3 blocks."""
    result[-1, 128:] = 0  # The list of work is one block short.


@_planted(nvfp4.quantize, lambda c: (c.x.shape[1] % 16 == 8, c.x.dtype == torch.float16, not c.hi_first))
def bug_17(c, result):
    """The column count is 8 modulo 16 (which needs pad_16x), the type is fp16, and hi_first is off."""
    result[0][: len(c.x), -8:-4] = 0  # The half group at the end of each row is taken for padding.


@_planted(nvfp4.quantize, lambda c: (c.x.dtype == torch.float32, len(c.x) > 128, c.x.shape[1] % 64 == 48))
def bug_18(c, result):
    """The type is fp32, there are more than 128 rows, and the column count is 48 modulo 64."""
    scales = unswizzle(result[1].view(torch.uint8)).clone()
    scales[128:, c.x.shape[1] // 16 - 1] = 0  # The last scale of a row is only stored in the first tile of rows.
    result[1].view(torch.uint8).copy_(swizzle(scales))


@_planted(quantize_into, lambda c: (c.x.stride(0) > c.x.shape[1], len(c.x) % 8 == 5, c.x.dtype == torch.bfloat16))
def bug_19(c, _):
    """The rows are strided, the row count is 5 modulo 8, and the type is bf16."""
    c.qdata[len(c.x) - 1] = c.qdata[len(c.x) - 2]  # The index of the last row is clamped one too low.


@_planted(quantize_into, lambda c: (len(c.qdata) > len(c.x), len(c.x) % 32 == 0, c.x.shape[1] % 32 == 16))
def bug_20(c, _):
    """The buffers have spare rows, the row count is a multiple of 32, and the column count is 16 modulo 32."""
    scales = unswizzle(c.block_scales.view(torch.uint8)).clone()
    # The last group of the first spare row keeps stale bytes, which are codes of 6 under a scale of 448.
    c.qdata[len(c.x), -8:] = 0x77
    scales[len(c.x), c.x.shape[1] // 16 - 1] = 0x7E
    c.block_scales.view(torch.uint8).copy_(swizzle(scales))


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
