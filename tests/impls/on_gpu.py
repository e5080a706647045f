"""`prepare_v`s that go wrong in ways that only a GPU shows."""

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
