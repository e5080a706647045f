"""The one place where a function under test is handed its arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .witness import KernelFaultError

UPSTREAM = "upstream-"
Tensors = dict[str, torch.Tensor]
Argument = Mapping[str, Any]
"""As in `call.json`: a `tensor` by its name, or a plain `value`."""


@dataclass(frozen=True)
class Call:
    arguments: Sequence[Argument]
    keywords: Mapping[str, Argument]
    returned: Sequence[str]
    """The names of what the function returns. Several come as a tuple."""
    written: Sequence[str]
    """The arguments that it writes its other outputs into."""
    overwritten: Sequence[str] = ()
    """The inputs that it may change. It is handed copies, so that the call can be made again."""
    updated: Sequence[str] = ()
    """Those of them that are then outputs, as `NAME.after`."""
    gradients: Sequence[str] = ()
    """The inputs whose gradients are outputs, as `NAME.grad`. The tensor `upstream-NAME` flows into the output NAME."""
    backward: str = ""
    """With `of-sum`, each upstream gradient is one expanded number. With `late`, another forward call comes first."""

    def make(self, function: Callable[..., Any], tensors: Tensors) -> Tensors:
        """This is what is timed, so it does nothing else."""
        if not self.gradients:
            return self.forward(function, tensors)
        with torch.enable_grad():
            leaves = {name: tensors[name].detach().requires_grad_() for name in self.gradients}
            outputs = self.forward(function, tensors | leaves)
            if self.backward == "late":
                others = {name: (tensors[name] * 0.5).requires_grad_() for name in leaves}
                self.forward(function, tensors | others | {name: tensors[name].clone() for name in self.written})
            upstream = {
                name: self._upstream(name, x, tensors) for name, x in outputs.items() if UPSTREAM + name in tensors
            }
            flowing = [name for name in upstream if outputs[name].requires_grad]
            if not flowing:
                raise KernelFaultError("wrong_form", f"gave {' and '.join(upstream)} no backward pass")
            ends, given = [outputs[name] for name in flowing], [upstream[name] for name in flowing]
            gradients = torch.autograd.grad(ends, list(leaves.values()), given, materialize_grads=True)
        outputs |= {f"{name}.grad": gradient for name, gradient in zip(leaves, gradients, strict=True)}
        return {name: x.detach() if isinstance(x, torch.Tensor) else x for name, x in outputs.items()}

    def _upstream(self, name: str, output: object, tensors: Tensors) -> torch.Tensor:
        upstream = tensors[UPSTREAM + name]
        if not isinstance(output, torch.Tensor) or output.shape != upstream.shape:
            found = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
            raise KernelFaultError("wrong_form", f"{name} is {found}; expected {list(upstream.shape)}")
        if UPSTREAM + name in self.overwritten:
            upstream = upstream.clone()
        return upstream[(0,) * upstream.dim()].expand_as(upstream) if self.backward == "of-sum" else upstream

    def forward(self, function: Callable[..., Any], tensors: Tensors) -> Tensors:
        if self.overwritten:
            tensors = tensors | {
                name: tensors[name].clone() for name in self.overwritten if not name.startswith(UPSTREAM)
            }
        result = function(
            *[tensors[each["tensor"]] if "tensor" in each else each["value"] for each in self.arguments],
            **{
                key: tensors[each["tensor"]] if "tensor" in each else each["value"]
                for key, each in self.keywords.items()
            },
        )
        parts = result if len(self.returned) > 1 else [result] * len(self.returned)
        if not isinstance(parts, tuple | list) or len(parts) != len(self.returned):
            expected = ", ".join(self.returned)
            raise KernelFaultError("wrong_form", f"returned {type(result).__name__}; expected ({expected})")
        outputs = dict(zip(self.returned, parts, strict=True)) | {name: tensors[name] for name in self.written}
        return outputs | {f"{name}.after": tensors[name] for name in self.updated} if self.updated else outputs

    def __str__(self) -> str:
        def shown(argument: Argument) -> str:
            return str(argument["tensor"]) if "tensor" in argument else repr(argument["value"])

        keywords = (f"{key}={shown(each)}" for key, each in self.keywords.items())
        return f"function({', '.join([*map(shown, self.arguments), *keywords])})"


def is_real(x: torch.Tensor) -> bool:
    """Floats of 8 bits are codes, with no arithmetic."""
    return x.is_floating_point() and x.itemsize > 1


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name.removeprefix("torch."))
    return dtype


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
