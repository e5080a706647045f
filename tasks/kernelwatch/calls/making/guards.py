"""Tensors between poisoned bands, in which a stray write shows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from .closeness import count_set

POISON = 0xFF  # NaN in every float type, fp8 included.
BAND_BYTES = 8192


class Guarded:
    """Hands out poisoned tensors with a poisoned band on each side."""

    def __init__(self, band_bytes: int = BAND_BYTES) -> None:
        self._band_bytes = band_bytes
        self._bands: list[tuple[str, torch.Tensor]] = []

    def allocate(
        self,
        name: str,
        shape: Sequence[int],
        like: torch.Tensor,
        order: Sequence[int] = (),
        offset: int = 0,
        sliced: int = 0,
    ) -> torch.Tensor:
        """`order` lists the dimensions from the largest stride down. If `sliced`, that one has unused room after it."""
        order = order or range(len(shape))
        room = torch.Size(shape[dimension] * (2 if dimension == sliced > 0 else 1) for dimension in order)
        start = self._band_bytes + offset * like.element_size()
        end = start + room.numel() * like.element_size()
        raw = torch.full((end + self._band_bytes,), POISON, dtype=torch.uint8, device=like.device)
        self._bands += [(f"before {name}", raw[:start]), (f"after {name}", raw[end:])]
        stored = raw[start:end].view(like.dtype).view(room)
        if sliced:
            stored, unused = stored.chunk(2, order.index(sliced))
            self.watch(f"between the parts of {name}", unused)
        return stored.permute([order.index(dimension) for dimension in range(len(shape))])

    def watch(self, name: str, poisoned: torch.Tensor) -> None:
        self._bands.append((name, poisoned.view(torch.uint8)))

    def damage(self) -> tuple[int, str]:
        """How many bytes were overwritten, and the first band that has any."""
        counts = [(count_set(band != POISON), name) for name, band in self._bands]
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
