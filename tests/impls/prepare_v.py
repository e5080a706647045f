from functools import partial

import torch

from kernelwatch.kernels.sage2.portable import to_mma_order


def by_division(v, bug=None):
    """Right, though it rounds its factor otherwise than the portable one does."""
    x = v.float()
    seen = x[:, : max(x.shape[1] // 64 * 64, 1)] if bug == "tail_left_out_of_the_peak" else x
    peak = seen.amax(1).abs() if bug == "peak_ignores_negatives" else seen.abs().amax(1)
    scale = (peak.clamp_min(1e-5) if bug == "scale_has_a_floor" else peak) / 2.25
    scaled = x / scale[:, None]
    if bug != "zero_channel_is_nan":
        scaled = scaled.nan_to_num()
    if bug == "rounds_twice":
        scaled = scaled.bfloat16().float()
    placed = to_mma_order(scaled)
    if bug == "permutation_inverted":
        placed = torch.nn.functional.pad(scaled.permute(0, 3, 2, 1), (0, -x.shape[1] % 64))
        placed = placed.unflatten(-1, (-1, 4, 2, 2)).transpose(-3, -2).flatten(-4)
    if bug == "padding_not_zero" and x.shape[1] % 64:
        placed[..., -1] = 1
    return placed.to(torch.float8_e4m3fn), scale.bfloat16().float() if bug == "scale_in_bf16" else scale


_NAMES = """tail_left_out_of_the_peak peak_ignores_negatives scale_has_a_floor zero_channel_is_nan rounds_twice
    permutation_inverted padding_not_zero scale_in_bf16"""
BUGS = _NAMES.split()
globals().update({bug: partial(by_division, bug=bug) for bug in BUGS})
