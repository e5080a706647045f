"""Sage2's V preparation as one Triton kernel. Needs only torch and Triton.

A channel's scale depends on all of its tokens, so V is read twice. Some programs take maxima, and the others quantize
tiles that were read a moment earlier, and so are still in L2.
"""

import torch
import triton
import triton.language as tl

from kernelwatch.kernels.launching import Launcher, has_fp8

_SCALE_MAX = 2.25
_ONE_PROGRAM_UP_TO_TOKENS = 512
# Half a head of 37,810 tokens is 4.8 MB. Whole heads, with those in flight, no longer fit in an H100's L2.
_STRIP_CHANNELS, _TILE_TOKENS, _SPAN_TILES = 64, 256, 2
_LEAD_SPANS = 220  # How far the maxima run ahead beyond one strip, so that a program seldom has to wait.

# Two channels share a register throughout. Unpacked by Triton, a tile would need twice as many.
_UNPACK_BFLOAT16 = tl.constexpr(
    "{ .reg .b32 x<8>; .reg .b16 h<8>;"
    + "".join(f"shl.b32 x{i}, ${i + 2}, 16; and.b32 x{i + 4}, ${i + 2}, 0xffff0000;" for i in range(4))
)
_UNPACK_FLOAT16 = tl.constexpr(
    "{ .reg .b32 x<8>; .reg .b16 h<8>;"
    + "".join(f"mov.b32 {{h{i}, h{i + 4}}}, ${i + 2};" for i in range(4))
    + "".join(f"cvt.f32.f16 x{i}, h{i};" for i in range(8))
)
_SCALE_AND_PACK = tl.constexpr(
    "".join(f"mul.ftz.f32 x{i}, x{i}, ${6 + i // 4};" for i in range(8))
    + "".join(f"cvt.rn.satfinite.e4m3x2.f32 h{i}, x{2 * i + 1}, x{2 * i};" for i in range(4))
    + "mov.b32 $0, {h0, h1}; mov.b32 $1, {h2, h3}; }"
)


@triton.jit
def _divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # SageAttention is built with fast math, and IEEE division would differ from it in the last bit.
    return tl.inline_asm_elementwise("div.approx.ftz.f32 $0, $1, $2;", "=f,f,f", [a, b], tl.float32, True, 1)


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """In size, and with either sign."""
    kind: tl.constexpr = "bf16x2" if a.dtype == tl.bfloat16 else "f16x2"
    return tl.inline_asm_elementwise("max.xorsign.abs." + kind + " $0, $1, $2;", "=r,r,r", [a, b], a.dtype, True, 2)


@triton.jit
def _load_tile(
    columns: tl.tensor, tile: int, tokens: int, stride: tl.int64, TOKENS: tl.constexpr, POLICY: tl.constexpr
) -> "tuple[tl.tensor, ...]":
    """Output word 4g + a holds tokens 16g + 2a + (0, 1, 8, 9), the order that the fp8 matrix unit wants."""
    word, left = tl.arange(0, TOKENS // 4)[:, None], tokens - tile * TOKENS
    token = word // 4 * 16 + word % 4 * 2
    first = columns[None, :] + tile * TOKENS * stride + token * stride
    return (
        tl.load(first, token < left, 0.0, eviction_policy=POLICY),
        tl.load(first + stride, token < left - 1, 0.0, eviction_policy=POLICY),
        tl.load(first + 8 * stride, token < left - 8, 0.0, eviction_policy=POLICY),
        tl.load(first + 9 * stride, token < left - 9, 0.0, eviction_policy=POLICY),
    )


@triton.jit
def _peak(
    columns: tl.tensor, tile: int, tokens: int, stride: tl.int64, TOKENS: tl.constexpr, TILES: tl.constexpr
) -> tl.tensor:
    largest = tl.zeros((TOKENS // 4, columns.shape[0]), columns.dtype.element_ty)
    for later in tl.range(TILES, num_stages=1):  # Unrolled, it would need more registers.
        a, b, c, d = _load_tile(columns, tile + later, tokens, stride, TOKENS, "evict_last")
        largest = _larger(largest, _larger(_larger(a, b), _larger(c, d)))  # Drops NaN, as upstream does.
    return tl.max(tl.abs(largest.to(tl.float32)), axis=0)


@triton.jit
def _store_tile(
    rows: tl.tensor, tile: int, values: "tuple[tl.tensor, ...]", peak: tl.tensor, scale_max: float, tokens: int
) -> None:
    factor = tl.where(peak < 1.1754944e-38, 0.0, _divide(scale_max, peak))[None, :]
    a, b, c, d = values
    code: tl.constexpr = (_UNPACK_BFLOAT16 if a.dtype == tl.bfloat16 else _UNPACK_FLOAT16) + _SCALE_AND_PACK
    packed = tl.inline_asm_elementwise(code, "=r,=r,r,r,r,r,f,f", [a, b, c, d, factor], tl.int32, True, 2)
    word = (tile * a.shape[0] + tl.arange(0, a.shape[0]))[None, :]
    tl.store(rows[:, None] + word, tl.trans(packed), word < tl.cdiv(tokens, 64) * 16, cache_modifier=".cs")


@triton.jit
def _locate(
    v: tl.tensor,
    output: tl.tensor,
    strip: int,
    tokens: int,
    heads: int,
    batch_stride: tl.int64,
    head_stride: tl.int64,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """A strip is CHANNELS channels of one head. Gives their columns in V and their rows in the output."""
    batch_head = tl.cast(strip // (HEAD_DIM // CHANNELS), tl.int64)
    channel = strip % (HEAD_DIM // CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)
    batch, head = batch_head // heads, batch_head % heads
    row = (batch * HEAD_DIM + channel) * heads + head
    words = output.to(tl.pointer_type(tl.int32))
    return v + batch * batch_stride + head * head_stride + channel, words + row * (tl.cdiv(tokens, 64) * 16)


@triton.jit(do_not_specialize=["tokens", "heads"])
def _prepare_short(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    batch_stride: tl.int64,
    stride: tl.int64,
    head_stride: tl.int64,
    scale_max: float,
    tokens: int,
    heads: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    strip = tl.program_id(0)
    columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
    peak = tl.zeros((CHANNELS,), tl.float32)
    for tile in range(tl.cdiv(tokens, TOKENS)):
        peak = tl.maximum(peak, _peak(columns, tile, tokens, stride, TOKENS, 1))
    tl.store(scales + strip * CHANNELS + tl.arange(0, CHANNELS), _divide(peak, scale_max))
    for tile in range(tl.cdiv(tokens, TOKENS)):
        values = _load_tile(columns, tile, tokens, stride, TOKENS, "evict_first")
        _store_tile(rows, tile, values, peak, scale_max, tokens)


@triton.jit(do_not_specialize=["tokens", "heads", "strips", "lag"])
def _prepare_long(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    batch_stride: tl.int64,
    stride: tl.int64,
    head_stride: tl.int64,
    scale_max: float,
    tokens: int,
    heads: int,
    strips: int,
    lag: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """In each step one program takes the maximum of a span of tiles, and one for each tile quantizes an earlier span.

    A program waits only for lower ones. Like CUB's scans, this relies on the GPU starting programs in order.
    """
    step, role, spans = tl.program_id(0) // (SPAN + 1), tl.program_id(0) % (SPAN + 1), tl.cdiv(tokens, TOKENS * SPAN)
    peaks = (scales + strips * CHANNELS).to(tl.pointer_type(tl.int32))
    finished = peaks + strips * CHANNELS  # One counter a strip, each in a cache line of its own.
    if role == 0:
        if step < strips * spans:
            strip = step // spans
            columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
            # Non-negative floats order as their bits do.
            bits = _peak(columns, step % spans * SPAN, tokens, stride, TOKENS, SPAN).to(tl.int32, bitcast=True)
            tl.atomic_max(peaks + strip * CHANNELS + tl.arange(0, CHANNELS), bits, sem="relaxed")
            tl.debug_barrier()
            tl.atomic_add(finished + strip * 32, 1, sem="release")
    elif step >= lag:
        strip, tile = (step - lag) // spans, (step - lag) % spans * SPAN + role - 1
        columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
        values = _load_tile(columns, tile, tokens, stride, TOKENS, "evict_first")  # The wait hides their latency.
        while tl.atomic_add(finished + strip * 32, 0, sem="acquire") < spans:
            pass
        channel = strip * CHANNELS + tl.arange(0, CHANNELS)
        peak = tl.load(peaks + channel, cache_modifier=".cg").to(tl.float32, bitcast=True)
        if tile == 0:
            tl.store(scales + channel, _divide(peak, scale_max))
        _store_tile(rows, tile, values, peak, scale_max, tokens)


_launch_short = Launcher(_prepare_short)
_launch_long = Launcher(_prepare_long, num_warps=4, maxnreg=96)  # Five programs then fit on a multiprocessor.


def prepare_v(v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantize V as `per_channel_fp8(v, "NHD", scale_max=2.25, smooth_v=False)` does, bit for bit.

    Takes [batch, token, head, channel], strided or not. Returns fp8 [batch, channel, head, padded token] and
    float32 scales [batch, head, channel]. An all-zero channel gives zeros, where upstream gives NaN.
    """
    shape, strides, device = v.shape, v.stride(), v.device
    _refuse_unsupported(v, shape, strides)
    batch, tokens, heads, head_dim = shape
    channels, numbers = batch * heads * head_dim, (_SCALE_MAX, tokens, heads)
    fp8 = torch.empty(batch, head_dim, heads, tokens + -tokens % 64, dtype=torch.float8_e4m3fn, device=device)
    if tokens <= _ONE_PROGRAM_UP_TO_TOKENS:
        scales = torch.empty(batch, heads, head_dim, dtype=torch.float32, device=device)
        _launch_short(channels // 32, (v, fp8, scales), strides[:3], numbers, (head_dim, 32, 128))
        return fp8, scales
    strips, spans = channels // _STRIP_CHANNELS, -(-tokens // (_TILE_TOKENS * _SPAN_TILES))
    lag, constants = spans + _LEAD_SPANS, (head_dim, _STRIP_CHANNELS, _TILE_TOKENS, _SPAN_TILES)
    # The maxima and their counters follow the scales, since another allocation would cost the caller 3 µs.
    scales = torch.zeros(2 * channels + 32 * strips, dtype=torch.float32, device=device)
    programs = (strips * spans + lag) * (_SPAN_TILES + 1)
    _launch_long(programs, (v, fp8, scales), strides[:3], (*numbers, strips, lag), constants)
    return fp8, scales.as_strided((batch, heads, head_dim), (heads * head_dim, head_dim, 1))


def _refuse_unsupported(v: torch.Tensor, shape: torch.Size, strides: tuple[int, ...]) -> None:
    if len(shape) != 4 or shape[3] not in (64, 128) or 0 in shape:
        raise ValueError(f"v must be a non-empty [batch, token, head, 64 or 128], not {list(shape)}")
    if v.dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"v must be bfloat16 or float16, not {v.dtype}")
    if strides[3] != 1:
        raise ValueError("v's channels must be contiguous")
    if not has_fp8(v):
        raise ValueError(f"v must be on a CUDA device with fp8 (sm_89 or later), not {v.device}")
