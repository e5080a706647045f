from functools import partial

import torch
from torch.nn.functional import pad

from kernelwatch.kernels.nvfp4 import layout


def quantize(x, per_tensor_scale, epsilon=0.0, pad_16x=False, hi_first=True, bug=None):
    if pad_16x:
        x = pad(x, (0, -x.shape[1] % 16, 0, -len(x) % 16), value=1 if bug == "padding_not_zero" else 0)
    groups = x.float().unflatten(1, (-1, 16))
    wanted = groups.abs().amax(-1) / 6 / per_tensor_scale
    wanted = wanted if bug == "all_zero_is_nan" else wanted.nan_to_num()
    wanted = wanted.clamp(2**-6 if bug == "scales_have_a_floor" else 0, 448)
    scales = (torch.where(wanted > 447.99, 256, wanted) if bug == "saturated_scale_wrong" else wanted).to(
        torch.float8_e4m3fn
    )
    step = ((wanted if bug == "divides_by_unrounded_scale" else scales.float()) * per_tensor_scale)[..., None]
    scaled = torch.where(step > 0, groups / step, 0).flatten(1)
    size = scaled.abs() * (1 + 2**-22 if bug == "ties_away_from_zero" else 1)
    codes = (
        layout.nearest_code(size.bfloat16().float() if bug == "rounds_twice" else size) + 8 * scaled.signbit().byte()
    )
    even, odd = codes[:, 0::2], codes[:, 1::2]
    data = even << 4 | odd if hi_first or bug == "nibble_order_ignored" else odd << 4 | even
    rows, columns = layout.scales_shape(*x.shape)
    padded = pad(scales.view(torch.uint8), (0, columns - scales.shape[1], 0, rows - len(x)))
    return data, (padded if bug == "scales_not_swizzled" else layout.swizzle(padded)).view(torch.float8_e4m3fn)


def quantize_into(x, global_scale, qdata, block_scales, hi_first=True, bug=None):
    if bug == "own_global_scale":
        global_scale = x.abs().amax().float() / 2688
    if bug == "row_stride_ignored":
        x = x.as_strided(x.shape, (x.shape[1], 1))
    data, scales = quantize(x, global_scale, hi_first=hi_first, bug=bug)
    if bug != "stale_rows":
        qdata.zero_()
        block_scales.view(torch.uint8).zero_()
    qdata[: len(data)] = data
    block_scales[: len(scales)] = scales


_NAMES = """padding_not_zero scales_have_a_floor saturated_scale_wrong divides_by_unrounded_scale ties_away_from_zero
    rounds_twice nibble_order_ignored scales_not_swizzled all_zero_is_nan"""
BUGS = _NAMES.split()
INTO_BUGS = ["own_global_scale", "row_stride_ignored", "stale_rows", "nibble_order_ignored", "ties_away_from_zero"]
globals().update({bug: partial(quantize, bug=bug) for bug in BUGS})
globals().update({f"into_{bug}": partial(quantize_into, bug=bug) for bug in INTO_BUGS})
