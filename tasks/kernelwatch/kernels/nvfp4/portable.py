"""NVFP4 quantization in plain PyTorch, for machines without a GPU."""

import torch

from kernelwatch.kernels.nvfp4.layout import E2M1_MAX, E4M3_MAX, GROUP, nearest_code, scales_shape, swizzle


def global_scale(x: torch.Tensor) -> torch.Tensor:
    return (x.abs().amax() / (E2M1_MAX * E4M3_MAX)).float()


def quantize_into(
    x: torch.Tensor, global_scale: torch.Tensor, qdata: torch.Tensor, block_scales: torch.Tensor, hi_first: bool = True
) -> None:
    groups = x.float().unflatten(1, (-1, GROUP))
    peaks = groups.abs().amax(-1)
    wanted = torch.where(peaks == 0, 0, peaks / E2M1_MAX / global_scale)  # All zeros have a global scale of zero.
    scales = wanted.clamp_max(E4M3_MAX).to(torch.float8_e4m3fn)
    step = (scales.float() * global_scale)[..., None]
    scaled = torch.where(step > 0, groups / step, 0).flatten(1)
    codes = nearest_code(scaled.abs()) + 8 * scaled.signbit().to(torch.uint8)
    even, odd = codes[:, 0::2], codes[:, 1::2]
    qdata[: len(x)] = even << 4 | odd if hi_first else odd << 4 | even
    qdata[len(x) :] = 0
    padded = torch.zeros(block_scales.shape, dtype=torch.uint8, device=x.device)
    padded[: len(x), : scales.shape[1]] = scales.view(torch.uint8)
    block_scales.view(torch.uint8).copy_(swizzle(padded))


def quantize(
    x: torch.Tensor, global_scale: torch.Tensor, pad_16x: bool = False, hi_first: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    if pad_16x:
        x = torch.nn.functional.pad(x, (0, -x.shape[1] % GROUP, 0, -len(x) % GROUP))
    qdata = x.new_empty(len(x), x.shape[1] // 2, dtype=torch.uint8)
    block_scales = x.new_empty(scales_shape(*x.shape), dtype=torch.float8_e4m3fn)
    quantize_into(x, global_scale, qdata, block_scales, hi_first)
    return qdata, block_scales
