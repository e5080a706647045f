"""Finds the tensors in whatever a model returns."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.worker.models.loaded import ModelError


def outputs_in(returned: object) -> Tensors:
    """As copies on the CPU, since the next pass may write over them."""
    outputs = {name: x.to("cpu", copy=True) for name, x in _leaves(returned) if isinstance(x, torch.Tensor)}
    if not outputs:
        kinds = sorted({type(each).__name__ for _, each in _leaves(returned)}) or ["nothing"]
        raise ModelError(f"the model must return a tensor or a dict of them, and returned {' and '.join(kinds)}")
    return outputs


def left_out_of(returned: object) -> list[str]:
    return [name for name, each in _leaves(returned) if not isinstance(each, torch.Tensor | None)]


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """A list of like tensors is one output, as a generation's logits and a video's frames are."""
    if isinstance(value, int | float) or hasattr(value, "__array_interface__"):  # A picture of Pillow's has one too.
        array = np.array(value)
        value = torch.as_tensor(array) if array.dtype.kind in "biufc" else value
    if isinstance(value, torch.Tensor):
        padded = value.to_padded_tensor(0) if value.is_nested else value
        yield from [(name or "output", padded.detach())] * bool(padded.numel())
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _leaves(each, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        parts = [leaf for index, each in enumerate(value) for leaf in _leaves(each, f"{name or 'output'}.{index}")]
        tensors = [x for _, x in parts if isinstance(x, torch.Tensor)]
        if len(tensors) == len(parts) == len(value) and len({(x.shape, x.dtype, x.device) for x in tensors}) == 1:
            parts = [(name or "output", torch.stack(tensors))]
        yield from parts
    else:
        yield name or "output", value
