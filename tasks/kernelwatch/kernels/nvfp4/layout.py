"""The NVFP4 format: e2m1 codes two to a byte, and one e4m3 scale for each 16, in cuBLAS's tiled order."""

from itertools import pairwise

import torch

GROUP = 16
E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
E2M1_MAX, E4M3_MAX = 6.0, 448.0


def scales_shape(rows: int, columns: int) -> tuple[int, int]:
    return rows + -rows % 128, columns // GROUP + -(columns // GROUP) % 4


def unswizzle(scales: torch.Tensor) -> torch.Tensor:
    """To one line a row. A tile holds 128 rows by 4 scales, with rows 32 apart next to each other."""
    rows, groups = scales.shape
    return scales.reshape(rows // 128, groups // 4, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(rows, groups)


def swizzle(scales: torch.Tensor) -> torch.Tensor:
    rows, groups = scales.shape
    return scales.reshape(rows // 128, 4, 32, groups // 4, 4).permute(0, 3, 2, 1, 4).reshape(rows, groups)


def unpack_codes(qdata: torch.Tensor, hi_first: bool) -> torch.Tensor:
    high, low = qdata >> 4, qdata & 15
    return torch.stack((high, low) if hi_first else (low, high), dim=-1).flatten(-2)


def decode(codes: torch.Tensor, scales: torch.Tensor, global_scale: torch.Tensor) -> torch.Tensor:
    """Float32 values from unpacked codes and unswizzled scales."""
    table = torch.tensor([*E2M1_VALUES, *(-value for value in E2M1_VALUES)], device=codes.device)
    groups = table[codes.int()].unflatten(-1, (-1, GROUP))
    return (groups * (scales[:, : groups.shape[1], None].float() * global_scale)).flatten(-2)


def nearest_code(magnitudes: torch.Tensor) -> torch.Tensor:
    """The nearest e2m1 code, with ties going to the even one."""
    codes = torch.zeros_like(magnitudes, dtype=torch.uint8)
    for code, (value, above) in enumerate(pairwise(E2M1_VALUES)):
        midpoint = (value + above) / 2
        codes += (magnitudes >= midpoint if code % 2 else magnitudes > midpoint).view(torch.uint8)
    return codes
