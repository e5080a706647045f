"""Where a case's tensors lie in memory."""

import copy
import itertools
import mmap
from collections.abc import Sequence
from contextlib import suppress

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.guards import Guarded, Place, write_into
from kernelwatch.calls.making.stage import Stage
from kernelwatch.ops.cases import Layout, Placement

_MAP_NORESERVE = 0x4000
_ALIGNMENT_BYTES, _PLACES = 512, 2**12  # As torch's allocator aligns.
_shifts = itertools.count(step=1597)  # Odd, so that every place is met, and large, so that neighbours lie apart.


def usable_gib(device: torch.device) -> float:
    """The card's size, or torch's cap on this process. Not what is free now, which a display changes every night."""
    total = torch.cuda.get_device_properties(device).total_memory
    return float(total * torch.cuda.get_per_process_memory_fraction(device) / 2**30)


def row_dimension(tensor: torch.Tensor) -> int:
    return 0 if tensor.dim() <= 2 else 1


def place_for(placement: Placement, shape: Sequence[int]) -> Place:
    strides, stride = [0] * len(shape), 1
    for dimension in reversed(placement.order or range(len(shape))):
        strides[dimension] = stride
        stride *= shape[dimension] * (2 if dimension == placement.sliced > 0 else 1)
    return Place(strides, placement.offset)


def fused_views(inputs: Tensors, names: Sequence[str], layout: Layout, guarded: Guarded) -> Tensors:
    """Each row holds three parts, as q, k and v do after one projection. `names` take the last ones."""
    first = inputs[names[0]]
    leading = first.shape[: row_dimension(first) + 1]
    rows = leading.numel()
    width = first.numel() // rows
    if layout is Layout.FUSED:
        buffer = guarded.allocate("the fused buffer", first.new_empty(rows, 3 * width, device="meta"))
        if len(names) < 3:
            guarded.watch("between the rows", buffer[:, : (3 - len(names)) * width])
    else:
        reach = 2**31 if layout is Layout.PAST_2_31 else 2**32
        stride = -(-(reach + reach // 16) // (rows * 1024)) * 1024
        buffer = _untouched(rows * stride, first).view(rows, stride)
    parts = buffer[:, : 3 * width].split(width, dim=1)[3 - len(names) :]
    return {name: part.view(first.shape) for name, part in zip(names, parts, strict=True)}


def moved(stage: Stage) -> Stage:
    """The same call on new tensors, as in a model. Whatever a function remembers by address does not help it."""
    other, shift = copy.copy(stage), next(_shifts) % _PLACES * _ALIGNMENT_BYTES
    other.tensors = {name: _shifted(tensor, shift) for name, tensor in stage.tensors.items()}
    stage.trial.synchronize()
    return other


def _shifted(tensor: torch.Tensor, shift_bytes: int) -> torch.Tensor:
    """With the same values, strides and alignment. The allocator alone would hand back the last call's address."""
    start = (tensor.data_ptr() % _ALIGNMENT_BYTES + shift_bytes) // tensor.element_size()
    storage = tensor.new_empty(start + Place(tensor.stride()).span(tensor.shape))
    write_into(shifted := storage.as_strided(tensor.shape, tensor.stride(), start), tensor)
    return shifted


def _untouched(elements: int, like: torch.Tensor) -> torch.Tensor:
    if like.is_cuda:
        return torch.zeros(elements, dtype=like.dtype, device=like.device)
    # Gigabytes of address space, of which only the few rows that we write get memory.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    pages = mmap.mmap(-1, elements * like.element_size(), flags)
    with suppress(OSError):  # A kernel without huge pages refuses the advice.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype)
