"""Memory in which an unwritten, overwritten or wrongly addressed element shows."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from kernelwatch.calls.making.closeness import as_integers
from kernelwatch.calls.making.guards import POISON, Guarded
from kernelwatch.ops import Layout
from kernelwatch.worker.trial import Tensors

_MAP_NORESERVE = 0x4000


def usable_gib(device: torch.device) -> float:
    """The card's size, or torch's cap on this process. Not what is free now, which a display changes every night."""
    total = torch.cuda.get_device_properties(device).total_memory
    return float(total * torch.cuda.get_per_process_memory_fraction(device) / 2**30)


def row_dimension(tensor: torch.Tensor) -> int:
    return 0 if tensor.dim() == 2 else 1


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def without_repeats(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Only the first member of each dimension that has a stride of zero."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]


def write_into(target: torch.Tensor, values: torch.Tensor) -> None:
    """`copy_` refuses a tensor that was expanded."""
    without_repeats(target, target.stride()).copy_(without_repeats(values, target.stride()))


def allocate_strided(
    guarded: Guarded, name: str, like: torch.Tensor, strides: Sequence[int], offset: int
) -> torch.Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(like.shape, strides, strict=True))
    return guarded.allocate(name, (span,), like, offset=offset).as_strided(like.shape, tuple(strides))


def poison(tensor: torch.Tensor) -> None:
    as_integers(tensor).fill_(POISON if tensor.element_size() == 1 else -1)


@contextmanager
def poisoned_allocator() -> Iterator[None]:
    """Make every `torch.empty`, from C++ too, return NaN instead of some earlier right answer."""
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def place(
    inputs: Tensors,
    views: Sequence[str],
    layout: Layout,
    guarded: Guarded,
    allocate: Callable[[str, torch.Tensor], torch.Tensor] | None = None,
) -> Tensors:
    """Copies of the inputs, with those named in `views` laid out as asked. `allocate` places the rest."""
    placed = {} if layout in (Layout.CONTIGUOUS, Layout.SAVED) else _views(inputs, views, layout, guarded)
    for name, tensor in inputs.items():
        if name not in placed:
            placed[name] = allocate(name, tensor) if allocate else guarded.allocate(name, tensor.shape, tensor)
        write_into(placed[name], tensor)
    return placed


def _views(inputs: Tensors, names: Sequence[str], layout: Layout, guarded: Guarded) -> Tensors:
    """Each row holds three parts, as q, k and v do after one projection. `names` take the last ones."""
    first = inputs[names[0]]
    leading = first.shape[: row_dimension(first) + 1]
    rows = leading.numel()
    width = first.numel() // rows
    if layout is Layout.FUSED:
        buffer = guarded.allocate("the fused buffer", (rows, 3 * width), first)
        if len(names) < 3:
            guarded.watch("between the rows", buffer[:, : (3 - len(names)) * width])
    else:
        reach = 2**31 if layout is Layout.PAST_2_31 else 2**32
        stride = -(-(reach + reach // 16) // (rows * 1024)) * 1024
        buffer = _untouched(rows * stride, first).view(rows, stride)
    parts = buffer[:, : 3 * width].split(width, dim=1)[3 - len(names) :]
    return {name: part.view(first.shape) for name, part in zip(names, parts, strict=True)}


def _untouched(elements: int, like: torch.Tensor) -> torch.Tensor:
    if like.is_cuda:
        return torch.zeros(elements, dtype=like.dtype, device=like.device)
    # Gigabytes of address space, of which only the few rows that we write get memory.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    pages = mmap.mmap(-1, elements * like.element_size(), flags)
    with suppress(OSError):  # A kernel without huge pages refuses the advice.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype)
