"""Functions that go wrong in ways that only a GPU shows."""

import torch
import triton
import triton.language as tl

from kernelwatch.kernels.nvfp4.quantize import quantize_into
from kernelwatch.kernels.sage2.prepare_v import prepare_v


@triton.jit
def _write_far_away(pointer):
    tl.store(pointer + 2**44, 0)


def illegal_access(v):
    if v.shape[1] == 33:
        _write_far_away[(1,)](v)
    return prepare_v(v)


def says_illegal(v):
    if v.shape[1] == 33:
        raise ValueError("illegal length")
    return prepare_v(v)


def ignores_the_stream(v):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return prepare_v(v)


@triton.jit
def _read_just_past(source, sink, count):
    tl.store(sink, tl.load(source + count + 3))


def _reading_past(right):
    """What it reads is never used, so its answer is right and no byte out of bounds changes."""

    def function(x, *rest, **keywords):
        _read_just_past[(1,)](x, x.new_empty(1), x.numel())
        return right(x, *rest, **keywords)

    return function


prepare_v_reading_past, quantize_into_reading_past = map(_reading_past, (prepare_v, quantize_into))


@triton.jit
def _sums_too_much_at_once(source, sink, SIZE: tl.constexpr):
    values = tl.load(source + tl.arange(0, SIZE)).to(tl.float32)
    tl.store(sink + tl.program_id(0), tl.sum(tl.exp(values - tl.max(values)) * values))


def _summing_first(size):
    def function(v):
        _sums_too_much_at_once[(2048,)](v, v.new_empty(2048, dtype=torch.float32), size, num_warps=1)
        return prepare_v(v)

    return function


fits, spills = map(_summing_first, (2**10, 2**14))


@triton.jit
def _spin(flag):
    while tl.atomic_add(flag, 0) == 0:
        pass


def never_ends(v):
    _spin[(1,)](torch.zeros(1, dtype=torch.int32, device=v.device))
    return prepare_v(v.cpu().cuda())


def noisy_when_long(q, k, v, **keywords):
    """As in SageAttention's issue 388."""
    from sageattention import sageattn

    out = sageattn(q, k, v, **keywords)
    by_token = out.transpose(1, 2) if keywords["tensor_layout"] == "HND" else out
    by_token[:, 167_000:].normal_(0, float(out.float().std()))
    return out
