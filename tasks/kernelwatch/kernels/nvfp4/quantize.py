"""NVFP4 quantization into the caller's buffers, as Triton kernels. Needs only torch and Triton."""

import torch
import triton
import triton.language as tl

from kernelwatch.kernels.nvfp4.layout import E2M1_MAX, E4M3_MAX, GROUP, scales_shape

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_TILE_ROWS, _TILE_COLUMNS = 8, 256  # One warp's worth, which needs no barrier.
_PEAK_ROWS, _PEAK_COLUMNS = 64, 256


# comfy-kitchen is built with fast math, so matching its bits takes its very instructions.
@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("mul.rn.ftz.f32 $0, $1, $2;", "=f,f,f", [a, b], tl.float32, True, 1)


@triton.jit
def _e2m1(value: tl.tensor) -> tl.tensor:
    """The code is min(2a, a + 2, a/2 + 4, 7), rounded to even. Adding 2^23 does the rounding."""
    size = tl.abs(value)
    below_four = tl.minimum(size * 2.0 + 8388608.0, size + 8388610.0)
    code = tl.minimum(below_four, tl.minimum(size * 0.5 + 8388612.0, 8388615.0))
    return code.to(tl.uint32, bitcast=True) & 7 | value.to(tl.uint32, bitcast=True) >> 28 & 8


@triton.jit(do_not_specialize=["rows", "capacity"])
def _quantize(
    x: tl.tensor,
    global_scale: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    rows: int,
    capacity: int,
    stride: tl.int64,
    WIDTH: tl.constexpr,
    HI_FIRST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    tile, first_column = tl.program_id(0) // across, tl.program_id(0) % across * COLUMNS
    # Rows 32 apart share 16 bytes of scales, so a tile takes them together and writes whole sectors.
    band = (tile // (128 // ROWS)).to(tl.int64)
    line, quarter = tile % (128 // ROWS) * (ROWS // 4) + tl.arange(0, ROWS) // 4, tl.arange(0, ROWS) % 4
    row = (band * 128 + quarter * 32 + line)[:, None]
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    values = tl.load(x + row * stride + column, (row < rows) & (column < WIDTH), 0.0).to(tl.float32)
    groups = tl.reshape(values, (ROWS, COLUMNS // 16, 16))

    whole = tl.load(global_scale)
    wanted = _multiply(_multiply(tl.max(tl.abs(groups), axis=2), 0.16666667163372039795), _reciprocal(whole))
    scale = tl.minimum(wanted, 448.0).to(tl.float8e4nv)
    factor = tl.minimum(_reciprocal(_multiply(scale.to(tl.float32), whole)), 3.4028234663852886e38)
    codes = tl.reshape(_e2m1(_multiply(groups, factor[:, :, None])), (ROWS, COLUMNS // 8, 8))
    shifts = ((tl.arange(0, 8) ^ HI_FIRST) * 4).to(tl.uint32)
    packed = tl.sum(codes << shifts[None, None, :], axis=2).to(tl.int32, bitcast=True)
    word = first_column // 8 + tl.arange(0, COLUMNS // 8)[None, :]
    tl.store(words + row * (WIDTH // 8) + word, packed, (row < capacity) & (word < WIDTH // 8))

    quads: tl.constexpr = (WIDTH + 63) // 64
    group = first_column // 16 + tl.arange(0, COLUMNS // 16)[None, :]
    place = (band * quads + group // 4) * 512 + (line * 16 + quarter * 4)[:, None] + group % 4
    bits = tl.where((row < rows) & (group < WIDTH // 16), scale.to(tl.uint8, bitcast=True), 0)
    tl.store(scales + place, bits, group < quads * 4)


@triton.jit(do_not_specialize=["rows"])
def _peak(
    x: tl.tensor,
    peak: tl.tensor,
    rows: int,
    stride: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    row = ((tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    values = tl.load(x + row * stride + column, (row < rows) & (column < WIDTH), 0.0).to(tl.float32)
    # Without their signs floats order as their bits do, and a NaN comes out on top as in torch.
    tl.atomic_max(peak, tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF), sem="relaxed")


@triton.jit
def _peak_to_scale(peak: tl.tensor, x: tl.tensor, factor: float) -> None:
    tl.store(peak, (tl.load(peak) * factor).to(x.dtype.element_ty).to(tl.float32))


def global_scale(x: torch.Tensor) -> torch.Tensor:
    """The float32 scalar that comfy-kitchen derives from a matrix, in one pass and with no copy."""
    _refuse_unsupported(x)
    rows, columns = x.shape
    scale = torch.zeros((), dtype=torch.float32, device=x.device)
    tiles = triton.cdiv(rows, _PEAK_ROWS) * triton.cdiv(columns, _PEAK_COLUMNS)
    with torch.cuda.device(x.device):
        _peak[(tiles,)](x, scale.view(torch.int32), rows, x.stride(0), columns, _PEAK_ROWS, _PEAK_COLUMNS, num_warps=8)
        _peak_to_scale[(1,)](scale, x, 1 / (E2M1_MAX * E4M3_MAX), num_warps=1)
    return scale


def quantize_into(
    x: torch.Tensor, global_scale: torch.Tensor, qdata: torch.Tensor, block_scales: torch.Tensor, hi_first: bool = True
) -> None:
    """Write the bits of comfy-kitchen's CUDA `quantize_nvfp4`, and allocate nothing.

    `qdata` is uint8 [capacity, columns / 2] and `block_scales` has `scales_shape(capacity, columns)`.
    Rows of both beyond those of `x` become zero. `hi_first` puts even columns in the high nibble.
    """
    _refuse_bad_buffers(x, global_scale, qdata, block_scales)
    _refuse_unsupported(x)
    rows, columns = x.shape
    tiles = len(block_scales) // _TILE_ROWS * triton.cdiv(columns, _TILE_COLUMNS)
    with torch.cuda.device(x.device):
        _quantize[(tiles,)](
            *(x, global_scale, qdata.view(torch.int32), block_scales.view(torch.uint8)),
            *(rows, len(qdata), x.stride(0), columns, int(hi_first), _TILE_ROWS, _TILE_COLUMNS),
            num_warps=1,
        )


def _refuse_bad_matrix(x: torch.Tensor) -> None:
    if x.dim() != 2 or not x.numel() or x.shape[1] % GROUP or x.stride(1) != 1:
        raise ValueError(f"x must be a non-empty matrix of contiguous rows, a multiple of 16 wide, not {list(x.shape)}")
    if x.dtype not in _DTYPES:
        raise TypeError(f"x must be bfloat16, float16 or float32, not {x.dtype}")


def _refuse_unsupported(x: torch.Tensor) -> None:
    _refuse_bad_matrix(x)
    if not x.is_cuda or torch.cuda.get_device_capability(x.device) < (8, 9):
        raise ValueError(f"x must be on a CUDA device with fp8 (sm_89 or later), not {x.device}")


def _refuse_bad_buffers(x: torch.Tensor, scale: torch.Tensor, qdata: torch.Tensor, block_scales: torch.Tensor) -> None:
    _refuse_bad_matrix(x)
    rows, columns = x.shape
    if scale.dtype != torch.float32 or scale.numel() != 1:
        raise ValueError(f"global_scale must be one float32, not {scale.dtype} {list(scale.shape)}")
    if qdata.dtype != torch.uint8 or qdata.shape[1:] != (columns // 2,) or len(qdata) < rows:
        raise ValueError(
            f"qdata must be uint8 [at least {rows}, {columns // 2}], not {qdata.dtype} {list(qdata.shape)}"
        )
    wanted = scales_shape(len(qdata), columns)
    if block_scales.dtype not in (torch.float8_e4m3fn, torch.uint8) or block_scales.shape != wanted:
        found = f"{block_scales.dtype} {list(block_scales.shape)}"
        raise ValueError(f"block_scales must be float8_e4m3fn {list(wanted)}, not {found}")
    if not (qdata.is_contiguous() and block_scales.is_contiguous()) or qdata.data_ptr() % 4:
        raise ValueError("qdata and block_scales must be contiguous, and qdata aligned to 4 bytes")
    if not x.device == scale.device == qdata.device == block_scales.device:
        raise ValueError("x, global_scale, qdata and block_scales must be on one device")
