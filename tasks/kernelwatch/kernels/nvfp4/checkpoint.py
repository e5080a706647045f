"""Finds a projection's weight in a comfy-format NVFP4 checkpoint."""

import re
from typing import NamedTuple

from kernelwatch.calls.tensor_files import TensorFile
from kernelwatch.support.errors import UsageError


class Layer(NamedTuple):
    weight: str
    """The packed data's key. The block scales are at `_scale` after it, and the global scale at `_scale_2`."""
    features: int


def find_layer(file: TensorFile, block_index: int, linear: str) -> Layer:
    name = f"blocks.{block_index}.{linear.replace('_', '.', 1)}.weight"
    # The token refiner has blocks of the same names.
    pattern = re.compile(rf"(model\.)?(diffusion_model\.)?{re.escape(name)}")
    keys = [key for key in file.entries if pattern.fullmatch(key)]
    if len(keys) != 1:
        raise UsageError(f"{file.path} has {len(keys) or 'no'} tensors named {name}; check block_index")
    shape = file.entry(keys[0], ("U8",)).shape
    scales = file.entry(f"{keys[0]}_scale", ("F8_E4M3", "U8")).shape
    file.entry(f"{keys[0]}_scale_2", ("F32",))
    if len(shape) != 2 or shape[0] % 16 or shape[1] % 16:
        raise UsageError(f"{file.path}: {keys[0]} is {shape}; expected two multiples of 16")
    swizzled = [shape[0] + -shape[0] % 128, shape[1] // 8 + -(shape[1] // 8) % 4]
    if scales != swizzled:
        raise UsageError(f"{file.path}: {keys[0]}_scale is {scales}; comfy's swizzled scales are {swizzled}")
    return Layer(keys[0], 2 * shape[1])
