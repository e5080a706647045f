"""The one place where a function under test is handed its arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .witness import KernelFaultError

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

    def make(self, function: Callable[..., Any], tensors: Tensors) -> Tensors:
        """This is what is timed, so it does nothing else."""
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
        return dict(zip(self.returned, parts, strict=True)) | {name: tensors[name] for name in self.written}

    def __str__(self) -> str:
        def shown(argument: Argument) -> str:
            return str(argument["tensor"]) if "tensor" in argument else repr(argument["value"])

        keywords = (f"{key}={shown(each)}" for key, each in self.keywords.items())
        return f"function({', '.join([*map(shown, self.arguments), *keywords])})"


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name.removeprefix("torch."))
    return dtype


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
