"""Sage2's V preparation as one Triton kernel. Needs only torch and Triton.

A channel's scale depends on all of its tokens, so V is read twice. Each program takes the maximum of one
tile and then quantizes a tile from about half a head earlier, which is still in L2.
"""

import torch
import triton
import triton.language as tl

_SCALE_MAX = 2.25
_ONE_PROGRAM_UP_TO_TOKENS = 512
# Half a head of 37,810 tokens is 4.8 MB. Whole heads, with those in flight, no longer fit in an H100's L2.
_STRIP_CHANNELS, _TILE_TOKENS = 64, 256
_LEAD_TILES = 32  # How far the maxima run ahead beyond one strip, so that a program seldom has to wait.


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
def _load(columns: tl.tensor, token: tl.tensor, tokens: int, stride: tl.int64, POLICY: tl.constexpr) -> tl.tensor:
    pointers = columns[None, :] + token[:, None].to(tl.int64) * stride
    return tl.load(pointers, (token < tokens)[:, None], 0.0, eviction_policy=POLICY)


@triton.jit
def _tile_peak(columns: tl.tensor, tile: int, tokens: int, stride: tl.int64, TOKENS: tl.constexpr) -> tl.tensor:
    values = _load(columns, tile * TOKENS + tl.arange(0, TOKENS), tokens, stride, "").to(tl.float32)
    return tl.maximum(tl.max(tl.abs(values), axis=0), 0.0)  # Drops NaN, as upstream does.


@triton.jit
def _load_words(columns: tl.tensor, word: tl.tensor, tokens: int, stride: tl.int64) -> "tuple[tl.tensor, ...]":
    """Output word 4g + a holds tokens 16g + 2a + (0, 1, 8, 9), the order that the fp8 matrix unit wants."""
    token = word // 4 * 16 + word % 4 * 2
    return (
        _load(columns, token, tokens, stride, "evict_first"),
        _load(columns, token + 1, tokens, stride, "evict_first"),
        _load(columns, token + 8, tokens, stride, "evict_first"),
        _load(columns, token + 9, tokens, stride, "evict_first"),
    )


@triton.jit
def _store_words(
    rows: tl.tensor, word: tl.tensor, values: "tuple[tl.tensor, ...]", peak: tl.tensor, scale_max: float, tokens: int
) -> None:
    factor = tl.where(peak < 1.1754944e-38, 0.0, _divide(scale_max, peak))
    a, b, c, d = values
    packed = _scaled_fp8x4(a.to(tl.float32), b.to(tl.float32), c.to(tl.float32), d.to(tl.float32), factor[None, :])
    inside = word < tl.cdiv(tokens, 64) * 16
    tl.store(rows[:, None] + word[None, :], tl.trans(packed), inside[None, :], eviction_policy="evict_first")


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
    return v + batch * batch_stride + head * head_stride + channel, output + row * (tl.cdiv(tokens, 64) * 16)


@triton.jit(do_not_specialize=["tokens", "heads"])
def _prepare_short(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    scale_max: float,
    tokens: int,
    heads: int,
    batch_stride: tl.int64,
    stride: tl.int64,
    head_stride: tl.int64,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    strip = tl.program_id(0)
    columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
    peak = tl.zeros((CHANNELS,), tl.float32)
    for tile in range(tl.cdiv(tokens, TOKENS)):
        peak = tl.maximum(peak, _tile_peak(columns, tile, tokens, stride, TOKENS))
    tl.store(scales + strip * CHANNELS + tl.arange(0, CHANNELS), _divide(peak, scale_max))
    for tile in range(tl.cdiv(tokens, TOKENS)):
        word = tile * (TOKENS // 4) + tl.arange(0, TOKENS // 4)
        _store_words(rows, word, _load_words(columns, word, tokens, stride), peak, scale_max, tokens)


@triton.jit(do_not_specialize=["tokens", "heads", "strips", "lag"])
def _prepare_long(
    v: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    scale_max: float,
    tokens: int,
    heads: int,
    batch_stride: tl.int64,
    stride: tl.int64,
    head_stride: tl.int64,
    peaks: tl.tensor,
    strips: int,
    lag: int,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    tiles = tl.cdiv(tokens, TOKENS)
    finished = peaks + strips * CHANNELS  # One counter a strip, each in a cache line of its own.
    # A program waits only for lower tickets, which are already running, so no launch order can deadlock.
    ticket = tl.atomic_add(finished + strips * 32, 1, sem="relaxed")
    if ticket < strips * tiles:
        strip = ticket // tiles
        columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
        peak = _tile_peak(columns, ticket % tiles, tokens, stride, TOKENS)
        # Non-negative floats order as their bits do.
        tl.atomic_max(peaks + strip * CHANNELS + tl.arange(0, CHANNELS), peak.to(tl.int32, bitcast=True), sem="relaxed")
        tl.debug_barrier()
        tl.atomic_add(finished + strip * 32, 1, sem="release")
    if ticket >= lag:
        strip, tile = (ticket - lag) // tiles, (ticket - lag) % tiles
        columns, rows = _locate(v, output, strip, tokens, heads, batch_stride, head_stride, HEAD_DIM, CHANNELS)
        word = tile * (TOKENS // 4) + tl.arange(0, TOKENS // 4)
        values = _load_words(columns, word, tokens, stride)  # Before the wait, which then hides their latency.
        while tl.atomic_add(finished + strip * 32, 0, sem="acquire") < tiles:
            pass
        channel = strip * CHANNELS + tl.arange(0, CHANNELS)
        peak = tl.load(peaks + channel, cache_modifier=".cg").to(tl.float32, bitcast=True)
        if tile == 0:
            tl.store(scales + channel, _divide(peak, scale_max))
        _store_words(rows, word, values, peak, scale_max, tokens)


def prepare_v(v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantize V as `per_channel_fp8(v, "NHD", scale_max=2.25, smooth_v=False)` does, bit for bit.

    Takes [batch, token, head, channel], strided or not. Returns fp8 [batch, channel, head, padded token] and
    float32 scales [batch, head, channel]. An all-zero channel gives zeros, where upstream gives NaN.
    """
    _refuse_unsupported(v)
    batch, tokens, heads, head_dim = v.shape
    fp8 = torch.empty((batch, head_dim, heads, tokens + -tokens % 64), dtype=torch.float8_e4m3fn, device=v.device)
    scales = torch.empty((batch, heads, head_dim), dtype=torch.float32, device=v.device)
    shared = (v, fp8.view(torch.int32), scales, _SCALE_MAX, tokens, heads, *v.stride()[:3])
    with torch.cuda.device(v.device):
        if tokens <= _ONE_PROGRAM_UP_TO_TOKENS:
            _prepare_short[(batch * heads * head_dim // 32,)](*shared, head_dim, 32, 128)
            return fp8, scales
        strips, tiles = batch * heads * head_dim // _STRIP_CHANNELS, triton.cdiv(tokens, _TILE_TOKENS)
        lag = tiles + _LEAD_TILES
        peaks = torch.zeros(strips * (_STRIP_CHANNELS + 32) + 1, dtype=torch.int32, device=v.device)
        _prepare_long[(strips * tiles + lag,)](*shared, peaks, strips, lag, head_dim, _STRIP_CHANNELS, _TILE_TOKENS)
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
