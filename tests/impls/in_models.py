"""Sage2 or Sol with a bug that starts at some call, as in `sol_nan_from_7`. On a GPU they are the real kernels."""

import itertools
from functools import partial
from pkgutil import resolve_name

import torch

_calls = itertools.count()
_KERNELS = {
    "sage2": ("sageattention:sageattn", "kernelwatch.kernels.sage2.portable:sageattn", "sm_scale"),
    "sol": ("sol_kernel:sol_attn", "comfy_kitchen:sol_attn", "scale"),
}


def _planted(real, stand_in, scale_name, bug, first, q, k, v, **keywords):
    since = next(_calls) - first
    if bug == "scale" and since >= 0:
        keywords[scale_name] = 1.05 * (keywords.get(scale_name) or q.shape[-1] ** -0.5)
    if bug == "later" and since >= 0:  # The last values are never read.
        v = v.clone()
        by_token = v.movedim(2 if keywords.get("tensor_layout") == "HND" else 1, 0)
        by_token[-len(by_token) // 8 :] = 0
    output = resolve_name(real if q.is_cuda else stand_in)(q, k, v, **keywords)
    rows = output[0, 1] if keywords.get("tensor_layout") == "HND" else output[0, :, 1]
    if bug == "row" and since == 0:
        rows[len(rows) * 2 // 3] = rows[len(rows) * 2 // 3].roll(1)
    if bug == "nan" and since == 0:
        rows[len(rows) // 2, 3] = torch.nan
    return output


def __getattr__(name):
    if "_from_" not in name:
        raise AttributeError(name)
    kernel, bug, _, first = name.split("_")
    return partial(_planted, *_KERNELS[kernel], bug, int(first))
