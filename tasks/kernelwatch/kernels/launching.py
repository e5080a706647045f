"""Launches a Triton kernel in a fraction of the host time that `kernel[grid](...)` takes. Needs only torch."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import torch

from kernelwatch.calls.making.internals import direct_launcher


@cache
def _has_fp8(index: int) -> bool:
    return torch.cuda.get_device_capability(index) >= (8, 9)


def has_fp8(tensor: torch.Tensor) -> bool:
    if not tensor.is_cuda:
        return False
    if torch.compiler.is_compiling():
        return torch.cuda.get_device_capability(tensor.device) >= (8, 9)
    return _has_fp8(tensor.get_device())


class Launcher:
    """Triton works out on each call which of its builds fits the arguments. This remembers that for aligned ones.

    The kernel's parameters must be tensors, strides, numbers that it does not specialize on, and constants, in that
    order. Of the tensors, only the first may vary in type.
    """

    def __init__(self, kernel: Any, **options: int) -> None:
        self._kernel, self._options = kernel, options
        self._launches: dict[Hashable, Any] = {}

    def __call__(
        self,
        programs: int,
        tensors: Sequence[torch.Tensor],
        strides: Sequence[int],
        numbers: Sequence[float],
        constants: tuple[int, ...],
    ) -> None:
        first, key, options = tensors[0], None, self._options
        if torch.compiler.is_compiling():  # It would take `maxnreg` for an argument.
            options = {name: value for name, value in options.items() if name != "maxnreg"}
        else:
            device, pointers = first.get_device(), [tensor.data_ptr() for tensor in tensors]
            low_bits = 0
            for value in (*pointers, *strides):
                low_bits |= value
            if not low_bits % 16:
                key = device, first.dtype, constants
                launch = self._launches.get(key)
                if launch and launch(programs, (*pointers, *strides, *numbers, *constants)):
                    return
        with torch.cuda.device(first.device):
            build = self._kernel[(programs,)](*tensors, *strides, *numbers, *constants, **options)
        if key and key not in self._launches:
            self._launches[key] = direct_launcher(build, key[0])
