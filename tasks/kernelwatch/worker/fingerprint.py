"""Digests of tensors that are cheap enough to take of gigabytes on every case."""

import hashlib
import struct
from functools import cache

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.guards import as_bytes

_WORDS = 2**14
_BYTES_AT_ONCE = 2**28
_SUMS = 8


@cache
def _weights(device: torch.device) -> torch.Tensor:
    numbers = struct.unpack(f"<{_WORDS}q", hashlib.shake_128(b"kernelwatch").digest(8 * _WORDS))
    return torch.tensor(numbers, device=device) | 1


def fingerprint(outputs: Tensors) -> str:
    """Each 64 KiB is folded to 64 bits on the device, by odd weights so that no one changed word is lost."""
    digest = hashlib.sha256()
    for name, tensor in sorted(outputs.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        for piece in as_bytes(tensor).split(_BYTES_AT_ONCE):
            padded = torch.cat([piece, piece.new_zeros(-len(piece) % (4 * _WORDS))])
            words = padded.view(torch.int32).view(-1, _WORDS)
            digest.update((words * _weights(tensor.device)).sum(dim=1).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def signed_sums(tensor: torch.Tensor) -> tuple[list[float], int]:
    """Of evenly spread elements, and how many those are. The signs do not depend on torch's generator."""
    taken = tensor.flatten()[:: -(-tensor.numel() // _WORDS) | 1].double().cpu()
    bits = _weights(taken.device)[: len(taken), None] >> torch.arange(1, _SUMS + 1) & 1
    return (taken @ (2.0 * bits - 1).double()).tolist(), len(taken)
