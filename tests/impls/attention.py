from functools import partial

import torch

from kernelwatch.kernels.sage2 import portable

_remembered = {}


def exact(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, return_lse=False, bug=None):
    """Attention in float64. Most bugs below ride on `portable`, where quantization noise could hide them."""
    heads_first = (lambda x: x.transpose(1, 2)) if tensor_layout == "NHD" else (lambda x: x)
    dtype, (q, k, v) = q.dtype, (heads_first(x).double() for x in (q, k, v))
    groups = q.shape[1] // k.shape[1]
    k, v = (x.repeat(1, groups, 1, 1) if bug == "groups_tiled" else x.repeat_interleave(groups, 1) for x in (k, v))
    scores = q @ k.mT * (sm_scale or q.shape[-1] ** -0.5)
    if is_causal:
        scores.masked_fill_(
            torch.ones_like(scores, dtype=torch.bool).triu(2 if bug == "causal_sees_next" else 1), -torch.inf
        )
    weights = scores.softmax(-1)
    if bug == "no_max_subtracted":
        weights = scores.float().exp().double() / scores.float().exp().sum(-1, keepdim=True)
    output = heads_first((weights @ v).to(dtype))
    lse = scores.logsumexp(-1).float() * (1.442695 if bug == "lse_in_base_two" else 1)
    return (output, lse) if return_lse else output


def noisy(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, return_lse=False, bug=None):
    rows = 1 if tensor_layout == "NHD" else 2
    keys = k.shape[rows]
    if bug == "scale_two_percent_off":
        sm_scale = 1.02 * (sm_scale or q.shape[-1] ** -0.5)
    if bug == "scale_ignored":
        sm_scale = None
    if bug == "scale_of_padded_head":
        sm_scale = sm_scale or (64 if q.shape[-1] <= 64 else 128) ** -0.5
    if bug == "last_key_dropped_when_long" and keys > 1024:
        k, v = k.narrow(rows, 0, keys - 1), v.narrow(rows, 0, keys - 1)
    if bug == "padding_unmasked" and not is_causal and keys > 256:
        k, v = (torch.cat([x, torch.zeros_like(x.narrow(rows, 0, -keys % 16))], rows) for x in (k, v))
    if bug == "strides_ignored":
        v = v.as_strided(v.shape, v.contiguous().stride())
    if bug == "k_smoothed_in_place":
        k -= k.mean(rows, keepdim=True)
    if bug == "v_cached_by_address":
        v = _remembered.setdefault((v.data_ptr(), v.shape, v.dtype), (v, v.clone()))[1]
    if bug == "first_batch_only":
        k = k[:1].expand_as(k)
    result = portable.sageattn(q, k, v, tensor_layout, is_causal, sm_scale, return_lse)
    output = result[0] if return_lse else result
    by_row = output.movedim(rows, 0)
    match bug:
        case "output_one_percent_large":
            output *= 1.012
        case "one_tile_ten_percent_off":
            by_row[256:320, 0, 1] *= 1.1
        case "one_element_wrong":
            by_row[300:301, 0, 0, 7] += 0.08
        case "last_row_unwritten":
            by_row[-1] = torch.empty_like(by_row[-1])
        case "zero_channel_is_nan":
            output *= (lambda peak: peak / peak)(v.abs().amax(dim=(0, 1, 2)))
        case "offsets_wrap_at_2_31":
            by_row[-(-(2**31) // max(q.stride(rows), 1)) :] = 0
        case "not_repeatable":
            output += torch.randn_like(output) * output.abs() * 0.004
        case "writes_past_its_output":
            fresh = torch.empty(output.shape, dtype=output.dtype).copy_(output)
            if fresh.storage_offset():  # Only where there is something to overwrite.
                fresh.as_strided((fresh.numel() + 8,), (1,))[-8:] = 0
            output = fresh
        case "float32_output":
            output = output.float()
    return (output, result[1]) if return_lse else output


_EXACT_BUGS = ["groups_tiled", "causal_sees_next", "no_max_subtracted", "lse_in_base_two"]
_NOISY_BUGS = """scale_two_percent_off scale_ignored scale_of_padded_head last_key_dropped_when_long padding_unmasked
    strides_ignored k_smoothed_in_place v_cached_by_address first_batch_only output_one_percent_large
    one_tile_ten_percent_off one_element_wrong last_row_unwritten zero_channel_is_nan offsets_wrap_at_2_31
    not_repeatable writes_past_its_output float32_output"""
BUGS = _EXACT_BUGS + _NOISY_BUGS.split()
globals().update({bug: partial(exact if bug in _EXACT_BUGS else noisy, bug=bug) for bug in BUGS})
