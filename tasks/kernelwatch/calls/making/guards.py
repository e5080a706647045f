"""Memory in which an unwritten, overwritten or wrongly addressed element shows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from .closeness import as_integers, count_set, read_together

POISON = 0xFF  # NaN in every float type, fp8 included.
BAND_BYTES = 8192
_GAPS_UP_TO_BYTES_ON_CPU = 2**30  # Past that, only the pages that hold an element get memory.
_EMPTY = torch.empty  # As it is before `guarding_allocations` replaces it.


class Place(NamedTuple):
    """Where a tensor lies in its storage."""

    strides: Sequence[int]
    offset: int = 0

    def span(self, shape: Sequence[int]) -> int:
        """In elements, from the first to the last."""
        reach = (max(size - 1, 0) * stride for size, stride in zip(shape, self.strides, strict=True))
        return 1 + sum(reach)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def without_repeats(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Only the first member of each dimension that has a stride of zero."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]


def write_into(target: torch.Tensor, values: torch.Tensor) -> None:
    """`copy_` refuses a tensor that was expanded."""
    without_repeats(target, target.stride()).copy_(without_repeats(values, target.stride()))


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


def _written(memory: torch.Tensor, byte: int) -> torch.Tensor:
    return count_set(memory != byte)


class Guarded:
    """Hands out poisoned tensors, with a poisoned band on each side and poison in any gaps between their elements."""

    def __init__(self, device: torch.device, band_bytes: int = BAND_BYTES) -> None:
        self._device, self._band_bytes = device, band_bytes
        self._counters: list[tuple[str, Callable[[], torch.Tensor]]] = []

    def allocate(self, name: str, like: torch.Tensor, place: Place | None = None, byte: int = POISON) -> torch.Tensor:
        size, elements = like.element_size(), place.span(like.shape) if place else like.numel()
        start = self._band_bytes + (place.offset * size if place else 0)
        end = start + elements * size
        device = self._device if like.is_meta else like.device
        raw = _EMPTY(end + self._band_bytes, dtype=torch.uint8, device=device)
        inner = raw[start:end]
        self.watch(f"before {name}", raw[:start].fill_(byte), byte)
        self.watch(f"after {name}", raw[end:].fill_(byte), byte)
        flat = inner.view(like.dtype)
        tensor = flat.as_strided(like.shape, tuple(place.strides)) if place else flat.view(like.shape)
        own = without_repeats(tensor, tensor.stride())
        has_gaps = 0 < own.numel() < elements
        if has_gaps and not raw.is_cuda and len(inner) > _GAPS_UP_TO_BYTES_ON_CPU:
            poison(own)
            return tensor
        inner.fill_(byte)
        if has_gaps:
            self._counters.append(
                (f"between the parts of {name}", lambda: _written(inner, byte) - _written(as_bytes(own), byte))
            )
        return tensor

    def watch(self, name: str, poisoned: torch.Tensor, byte: int = POISON) -> None:
        self._counters.append((name, lambda: _written(poisoned.view(torch.uint8), byte)))

    def damage(self) -> tuple[int, str]:
        """How many bytes were overwritten, and the first place that has any."""
        counts = read_together([count() for _, count in self._counters])
        return sum(counts), next((name for count, (name, _) in zip(counts, self._counters, strict=True) if count), "")

    @contextmanager
    def guarding_allocations(self) -> Iterator[None]:
        """Put bands round what the function allocates for itself from Python."""

        def wrap(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
            def guarded(*arguments: Any, **keywords: Any) -> torch.Tensor:
                plain = allocate(*arguments, **keywords)
                if not plain.numel() or not plain.is_contiguous() or plain.is_meta or keywords.get("pin_memory"):
                    return plain
                return self.allocate(f"its own {list(plain.shape)} tensor", plain)

            return guarded

        with ExitStack() as patches:
            for name in ("empty", "empty_like"):
                patches.enter_context(patch.object(torch, name, wrap(getattr(torch, name))))
            yield
