"""Memory in which an unwritten, overwritten or wrongly addressed element shows."""

import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch

from kernelwatch.catalog import Layout
from kernelwatch.catalog.cases import Placement
from kernelwatch.harness.replay.closeness import as_integers
from kernelwatch.harness.trial import Tensors

POISON = 0xFF  # NaN in every float type, fp8 included.
_BAND_BYTES = 8192
_MAP_NORESERVE = 0x4000


def row_dimension(tensor: torch.Tensor) -> int:
    return 0 if tensor.dim() == 2 else 1


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def poison(tensor: torch.Tensor) -> None:
    as_integers(tensor).fill_(POISON if tensor.element_size() == 1 else -1)


class Guarded:
    """Hands out poisoned tensors with a poisoned band on each side."""

    def __init__(self, band_bytes: int = _BAND_BYTES) -> None:
        self._band_bytes = band_bytes
        self._bands: list[tuple[str, torch.Tensor]] = []

    def allocate(
        self, name: str, shape: Sequence[int], like: torch.Tensor, placement: Placement | None = None
    ) -> torch.Tensor:
        order, offset = (placement.order, placement.offset) if placement else ((), 0)
        start = self._band_bytes + offset * like.element_size()
        end = start + torch.Size(shape).numel() * like.element_size()
        raw = torch.full((end + self._band_bytes,), POISON, dtype=torch.uint8, device=like.device)
        self._bands += [(f"before {name}", raw[:start]), (f"after {name}", raw[end:])]
        order = order or tuple(range(len(shape)))
        stored = raw[start:end].view(like.dtype).view([shape[dimension] for dimension in order])
        return stored.permute([order.index(dimension) for dimension in range(len(shape))])

    def watch(self, name: str, poisoned: torch.Tensor) -> None:
        self._bands.append((name, poisoned.view(torch.uint8)))

    def damage(self) -> tuple[int, str]:
        """How many bytes were overwritten, and the first band that has any."""
        counts = [(int((band != POISON).count_nonzero()), name) for name, band in self._bands]
        return sum(count for count, _ in counts), next((name for count, name in counts if count), "")

    @contextmanager
    def guarding_allocations(self) -> Iterator[None]:
        """Put bands round what the function allocates for itself from Python."""

        def wrap(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
            def guarded(*arguments: Any, **keywords: Any) -> torch.Tensor:
                plain = allocate(*arguments, **keywords)
                if not plain.numel() or not plain.is_contiguous() or plain.is_meta or keywords.get("pin_memory"):
                    return plain
                return self.allocate(f"its own {list(plain.shape)} tensor", plain.shape, plain)

            return guarded

        with ExitStack() as patches:
            for name in ("empty", "empty_like"):
                patches.enter_context(patch.object(torch, name, wrap(getattr(torch, name))))
            yield


@contextmanager
def poisoned_allocator() -> Iterator[None]:
    """Make every `torch.empty`, from C++ too, return NaN instead of some earlier right answer."""
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def place(
    inputs: Tensors, views: Sequence[str], layout: Layout, guarded: Guarded, placements: Mapping[str, Placement]
) -> Tensors:
    """Copies of the inputs, with those named in `views` laid out as asked."""
    placed = {} if layout is Layout.CONTIGUOUS else _views(inputs, views, layout, guarded)
    for name, tensor in inputs.items():
        if name not in placed:
            placed[name] = guarded.allocate(name, tensor.shape, tensor, placements.get(name))
        placed[name].copy_(tensor)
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
