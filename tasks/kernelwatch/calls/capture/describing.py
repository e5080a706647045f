"""Describes a live call of an op as a saved one, which is what makes it a case."""

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from kernelwatch.calls.cases import captured_case
from kernelwatch.calls.files import MAIN
from kernelwatch.calls.making.call import Tensors, dtype_named, type_name
from kernelwatch.calls.model import Argument, SavedCall, UnfitError
from kernelwatch.calls.writing import described
from kernelwatch.ops import Op


class LiveCall(NamedTuple):
    op: Op
    tensors: Tensors
    dtypes: dict[str, torch.dtype]
    """Those in which the kernel takes them."""
    plain: dict[str, Any]

    @classmethod
    def of(cls, op: Op, arguments: dict[str, Any]) -> "LiveCall":
        tensors = {name: x for name, x in arguments.items() if isinstance(x, torch.Tensor)}
        if any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta for x in tensors.values()):
            raise UnfitError("its tensors are of a subclass of torch's, or have no values")
        plain = {name: _plain(name, value) for name, value in arguments.items() if name not in tensors}
        return cls(op, tensors, {name: _kept_type(op, name, x) for name, x in tensors.items()}, plain)

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.tensors if not (name in self.op.tensors and self.op.tensors[name].written)]

    def saved(self, with_values: bool = True) -> SavedCall:
        """Raises `UnfitError` on a call that a check would refuse."""
        valued = self.inputs * with_values
        tensors = {name: described(name, x, self.dtypes[name], name in valued) for name, x in self.tensors.items()}
        named = {name: Argument(tensor=name) for name in tensors}
        named |= {name: Argument(value=x) for name, x in self.plain.items()}
        leading = [named.pop(name) for name in list(takewhile(named.__contains__, self.op.arguments))]
        call = SavedCall(name="", slot=self.op.name, arguments=leading, keywords=named, tensors=tensors)
        captured_case(call)
        return call

    def values(self) -> Tensors:
        """On the CPU, by their keys in a saved call's file."""
        found = {f"{MAIN}/{name}": self.tensors[name].detach().to("cpu", self.dtypes[name]) for name in self.inputs}
        require_finite(found)
        return found


def require_finite(tensors: Tensors) -> None:
    if not all(extreme.isfinite() for x in tensors.values() if x.is_floating_point() for extreme in x.aminmax()):
        raise UnfitError("an input holds NaN or infinity")


def _kept_type(op: Op, name: str, tensor: torch.Tensor) -> torch.dtype:
    """A model that runs in float32 would call a kernel that lacks that type in the op's usual one."""
    has_the_calls_type = name in op.tensors and op.tensors[name].dtype is None
    is_too_wide = tensor.dtype in (torch.float32, torch.float64) and type_name(tensor.dtype) not in op.dtypes
    return dtype_named(op.dtypes[0]) if has_the_calls_type and is_too_wide else tensor.dtype


def _plain(name: str, value: object) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(name, each) for each in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    raise UnfitError(f"its argument {name} is a {type(value).__name__}")
