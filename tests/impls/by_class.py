"""Bugs that only one class of cases can see, for both quantizers. A file named `fixed` mends them all."""

import threading
from functools import wraps
from pathlib import Path

import torch

from kernelwatch.kernels.nvfp4.portable import quantize_into
from kernelwatch.kernels.sage2.portable import prepare_v

_kept, _local, _workspace = [], threading.local(), {}


def _masks_by_multiplying(right, x, *rest, **keywords):
    return right(x + 0 * x.roll(1, 0), *rest, **keywords)


def _keeps_every_input(right, x, *rest, **keywords):
    _kept.append(x.flatten()[:256].clone())
    return right(x, *rest, **keywords)


def _assumes_alignment(right, x, *rest, **keywords):
    if not torch.compiler.is_compiling():
        x = x.as_strided(x.shape, x.stride(), x.storage_offset() // 8 * 8).nan_to_num()
    return right(x, *rest, **keywords)


def _drops_a_ragged_vector(right, x, *rest, **keywords):
    count = x.shape[-2]  # Heads, or rows.
    return right(x.index_fill(-2, torch.tensor([count - 1]), 0) if count == 7 else x, *rest, **keywords)


def _flushes_small_values(right, x, *rest, **keywords):
    return right(x.where(~(x.abs() < 1e-17), 0), *rest, **keywords)


def _mixes_up_two_options(right, x, *rest, **keywords):
    other_option = x.shape[-1] == 64 if x.dim() == 4 else not keywords["hi_first"]
    return right(-x if x.dtype is torch.float16 and other_option else x, *rest, **keywords)


_local.sign = 1


def _is_set_up_for_one_thread(right, x, *rest, **keywords):
    return right(x * getattr(_local, "sign", -1), *rest, **keywords)


def _shares_a_scale(right, x):
    return right(x * (x.abs().amax() > 20).logical_not())


def _never_clears_its_workspace(right, x):
    stale = _workspace.get("longest")
    if stale is None or x.shape[1] > stale.shape[1]:
        _workspace["longest"] = stale = x.clone()
    return right(x + 0 * stale.sum())


def _trusts_the_version_counter(right, x):
    return _workspace.setdefault((x.data_ptr(), x._version), (x, right(x)))[1]


def _reuses_its_output(right, x):
    fp8, scale = right(x)
    return fp8, _workspace.setdefault(scale.shape, scale).copy_(scale)


def _turns_on_tf32_once(right, x):
    if not _workspace:
        torch.backends.cuda.matmul.allow_tf32 = _workspace["done"] = True
    return right(x)


def _turns_off_gradients(right, x):
    torch.set_grad_enabled(False)
    return right(x)


def _keeps_parameters(right, x):
    _kept.append(torch.nn.Parameter(x.clone()))
    return right(x)


def _compiles_each_length(right, x):
    with torch._dynamo.config.patch(recompile_limit=100):
        return right(torch.compile(_plus_zero, backend="eager", dynamic=False)(x))


def _plus_zero(x):
    return x + 0


def _reads_the_version(right, x):
    return right(x * (x._version >= 0))


def _differs_when_compiled(right, x):
    return right(-x if torch.compiler.is_compiling() else x)


def _is_not_repeatable(right, x):
    fp8, scale = right(x)
    _kept.append(None)
    return fp8, scale.nextafter(2 * scale) if len(_kept) % 2 else scale


def _writes_past_its_output(right, x):
    fp8, scale = right(x)
    fresh = torch.empty(scale.shape).copy_(scale)
    if fresh.storage_offset():
        fresh.as_strided((fresh.numel() + 1,), (1,))[-1] = 0
    return fp8, fresh


def _with(bug, right):
    if Path("fixed").exists():
        return right

    @wraps(right)
    def function(*arguments, **keywords):
        return bug(right, *arguments, **keywords)

    return function


ONLY_CAUGHT_BY = {
    "isolation": _masks_by_multiplying,
    "in-a-row": _keeps_every_input,
    "memory": _assumes_alignment,
    "counts": _drops_a_ragged_vector,
    "range": _flushes_small_values,
    "options": _mixes_up_two_options,
    "callers": _is_set_up_for_one_thread,
}
FAILS = {
    "isolation/batch-nan": (_masks_by_multiplying, "not_isolated"),
    "isolation/heads-others": (_shares_a_scale, "not_isolated"),
    "in-a-row/after-nan-short": (_never_clears_its_workspace, "non_finite"),
    "in-a-row/rewritten": (_trusts_the_version_counter, "mismatch"),
    "in-a-row/kept": (_reuses_its_output, "unrepeatable"),
    "in-a-row/many-calls": (_keeps_every_input, "leak"),
    "in-a-row/torch-state": (_turns_on_tf32_once, "global_state"),
    "in-a-row/many-lengths": (_compiles_each_length, "recompiles"),
    "memory/offset-3": (_assumes_alignment, "mismatch"),
    "callers/thread": (_is_set_up_for_one_thread, "mismatch"),
    "callers/inference": (_reads_the_version, "exception"),
    "callers/compile": (_differs_when_compiled, "mismatch"),
    "execution/repeat": (_is_not_repeatable, "unrepeatable"),
    "execution/guard-bands": (_writes_past_its_output, "out_of_bounds"),
}


def __getattr__(name):
    """`prepare_v_BUG` and `quantize_into_BUG`."""
    for right in (prepare_v, quantize_into):
        if name.startswith(f"{right.__name__}_"):
            return _with(globals()[name.removeprefix(right.__name__)], right)
    raise AttributeError(name)
