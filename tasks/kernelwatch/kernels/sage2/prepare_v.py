"""Sage2's V preparation as one Triton kernel. Needs only torch and Triton.

A channel's scale depends on all of its tokens, so V is read twice. Each program takes the maximum of one
tile and then quantizes a tile from about one head earlier, which is still in L2.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

_SCALE_MAX = 2.25
_ONE_PROGRAM_UP_TO_TOKENS = 512


class Tuning(NamedTuple):
    tokens: int = 128
    channels: int = 128
    warps: int = 4
    lead: int = 256
    """How many tiles the maxima run ahead by, beyond one head, so that a program seldom has to wait."""
    hints: int = 1


TUNING = Tuning()


@triton.jit
def _divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # SageAttention is built with fast math, and IEEE division would differ from it in the last bit.
    return tl.inline_asm_elementwise("div.approx.ftz.f32 $0, $1, $2;", "=f,f,f", [a, b], tl.float32, True, 1)


@triton.jit
def _scaled_fp8x4(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        """{
        .reg .f32 a, b, c, d;
        .reg .b16 low, high;
        mul.ftz.f32 a, $1, $5; mul.ftz.f32 b, $2, $5; mul.ftz.f32 c, $3, $5; mul.ftz.f32 d, $4, $5;
        cvt.rn.satfinite.e4m3x2.f32 low, b, a;
        cvt.rn.satfinite.e4m3x2.f32 high, d, c;
        mov.b32 $0, {low, high};
        }""",
        "=r,f,f,f,f,f",
        [a, b, c, d, factor],
        tl.int32,
        True,
        1,
    )


@triton.jit
def _load(columns: tl.tensor, token: tl.tensor, tokens: int, stride: int, POLICY: tl.constexpr) -> tl.tensor:
    pointers = columns[None, :] + token[:, None].to(tl.int64) * stride
    return tl.load(pointers, (token < tokens)[:, None], 0.0, eviction_policy=POLICY).to(tl.float32)


@triton.jit
def _tile_peak(
    columns: tl.tensor, tile: int, tokens: int, stride: int, TOKENS: tl.constexpr, HINTS: tl.constexpr
) -> tl.tensor:
    token = tile * TOKENS + tl.arange(0, TOKENS)
    return tl.max(tl.abs(_load(columns, token, tokens, stride, "evict_last" if HINTS == 2 else "")), axis=0)


@triton.jit
def _quantize_tile(
    columns: tl.tensor,
    output_rows: tl.tensor,
    peak: tl.tensor,
    scale_max: float,
    tile: int,
    tokens: int,
    stride: int,
    TOKENS: tl.constexpr,
    HINTS: tl.constexpr,
) -> None:
    factor = tl.where(peak < 1.1754944e-38, 0.0, _divide(scale_max, peak))
    # Output word 4g + a holds tokens 16g + 2a + (0, 1, 8, 9), the order that the fp8 matrix unit wants.
    word = tile * (TOKENS // 4) + tl.arange(0, TOKENS // 4)
    token = word // 4 * 16 + word % 4 * 2
    LAST_USE: tl.constexpr = "evict_first" if HINTS else ""
    packed = _scaled_fp8x4(
        _load(columns, token, tokens, stride, LAST_USE),
        _load(columns, token + 1, tokens, stride, LAST_USE),
        _load(columns, token + 8, tokens, stride, LAST_USE),
        _load(columns, token + 9, tokens, stride, LAST_USE),
        factor[None, :],
    )
    inside = word < tl.cdiv(tokens, 64) * 16
    tl.store(
        output_rows[:, None] + word[None, :], tl.trans(packed), inside[None, :], eviction_policy=LAST_USE
    )


@triton.jit
def _locate(
    v: tl.tensor,
    output: tl.tensor,
    strip: int,
    tokens: int,
    heads: int,
    batch_stride: int,
    head_stride: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """A strip is CHANNELS channels of one head. Gives their columns in V and their rows in the output."""
    batch_head = tl.cast(strip // (HEAD_DIM // CHANNELS), tl.int64)
    channel = strip % (HEAD_DIM // CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)
    batch, head = batch_head // heads, batch_head % heads
    row = (batch * HEAD_DIM + channel) * heads + head
    return v + batch * batch_stride + head * head_stride + channel, output + row * (tl.cdiv(tokens, 64) * 16)


@triton.jit(do_not_specialize=["tokens", "heads"])
def _prepare_short(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    scale_max: float,
    tokens: int,
    heads: int,
    batch_stride: int,
    stride: int,
    head_stride: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    strip = tl.program_id(0)
    columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
    peak = tl.zeros((CHANNELS,), tl.float32)
    for tile in range(tl.cdiv(tokens, TOKENS)):
        peak = tl.maximum(peak, _tile_peak(columns, tile, tokens, stride, TOKENS, 0))
    tl.store(scales + strip * CHANNELS + tl.arange(0, CHANNELS), _divide(peak, scale_max))
    for tile in range(tl.cdiv(tokens, TOKENS)):
        _quantize_tile(columns, rows, peak, scale_max, tile, tokens, stride, TOKENS, 0)


@triton.jit(do_not_specialize=["tokens", "heads", "strips", "lag"])
def _prepare_long(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    scale_max: float,
    tokens: int,
    heads: int,
    batch_stride: int,
    stride: int,
    head_stride: int,
    peaks: tl.tensor,
    strips: int,
    lag: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
    HINTS: tl.constexpr,
) -> None:
    tiles = tl.cdiv(tokens, TOKENS)
    finished = peaks + strips * CHANNELS  # One counter a strip, each in a cache line of its own.
    # A program waits only for lower tickets, which are already running, so no launch order can deadlock.
    ticket = tl.atomic_add(finished + strips * 32, 1, sem="relaxed")
    if ticket < strips * tiles:
        strip = ticket // tiles
        columns, rows = _locate(
            v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS
        )
        peak = tl.maximum(_tile_peak(columns, ticket % tiles, tokens, stride, TOKENS, HINTS), 0.0)
        # Non-negative floats order as their bits do.
        tl.atomic_max(
            peaks + strip * CHANNELS + tl.arange(0, CHANNELS), peak.to(tl.int32, bitcast=True), sem="relaxed"
        )
        tl.debug_barrier()
        tl.atomic_add(finished + strip * 32, 1, sem="release")
    if ticket >= lag:
        strip, tile = (ticket - lag) // tiles, (ticket - lag) % tiles
        while tl.atomic_add(finished + strip * 32, 0, sem="acquire") < tiles:
            pass
        columns, rows = _locate(
            v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS
        )
        channel = strip * CHANNELS + tl.arange(0, CHANNELS)
        peak = tl.load(peaks + channel, cache_modifier=".cg").to(tl.float32, bitcast=True)
        if tile == 0:
            tl.store(scales + channel, _divide(peak, scale_max))
        _quantize_tile(columns, rows, peak, scale_max, tile, tokens, stride, TOKENS, HINTS)


def prepare_v(v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantize V as `per_channel_fp8(v, "NHD", scale_max=2.25, smooth_v=False)` does, bit for bit.

    Takes [batch, token, head, channel], strided or not. Returns fp8 [batch, channel, head, padded token] and
    float32 scales [batch, head, channel]. An all-zero channel gives zeros, where upstream gives NaN.
    """
    _refuse_unsupported(v)
    batch, tokens, heads, head_dim = v.shape
    fp8 = torch.empty(
        (batch, head_dim, heads, tokens + -tokens % 64), dtype=torch.float8_e4m3fn, device=v.device
    )
    scales = torch.empty((batch, heads, head_dim), dtype=torch.float32, device=v.device)
    shared = (v, fp8.view(torch.int32), scales, _SCALE_MAX, tokens, heads, *v.stride()[:3])
    with torch.cuda.device(v.device):
        if tokens <= _ONE_PROGRAM_UP_TO_TOKENS:
            _prepare_short[(batch * heads * head_dim // 32,)](*shared, head_dim, 32, 128)
            return fp8, scales
        channels = min(TUNING.channels, head_dim)
        strips, tiles = batch * heads * head_dim // channels, triton.cdiv(tokens, TUNING.tokens)
        lag = tiles + TUNING.lead
        peaks = torch.zeros(strips * (channels + 32) + 1, dtype=torch.int32, device=v.device)
        _prepare_long[(strips * tiles + lag,)](
            *shared,
            peaks,
            strips,
            lag,
            head_dim,
            channels,
            TUNING.tokens,
            TUNING.hints,
            num_warps=TUNING.warps,
        )
    return fp8, scales


def _refuse_unsupported(v: torch.Tensor) -> None:
    if v.dim() != 4 or v.shape[-1] not in (64, 128) or not v.numel():
        raise ValueError(f"v must be a non-empty [batch, token, head, 64 or 128], not {list(v.shape)}")
    if v.dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"v must be bfloat16 or float16, not {v.dtype}")
    if v.stride(-1) != 1:
        raise ValueError("v's channels must be contiguous")
    if not v.is_cuda or torch.cuda.get_device_capability(v.device) < (8, 9):
        raise ValueError(f"v must be on a CUDA device with fp8 (sm_89 or later), not {v.device}")
