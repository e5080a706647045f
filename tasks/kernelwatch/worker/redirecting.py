"""Runs a user's plain PyTorch in another type, or on a CPU, whatever it says itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

_FINFO = torch.finfo
_CASTS = {torch.float32: torch.Tensor.float, torch.float16: torch.Tensor.half, torch.bfloat16: torch.Tensor.bfloat16}


class OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = ["cpu" if isinstance(each, str | torch.device) else each for each in args]
        keywords = {
            key: "cpu" if key == "device" and each is not None else each for key, each in (kwargs or {}).items()
        }
        return func(*args, **keywords)


class InPlaceOf(TorchFunctionMode):
    """Casts to one type go to another. A view of the bits as that type stays."""

    def __init__(self, replaced: torch.dtype, dtype: torch.dtype) -> None:
        self._replaced, self._dtype = replaced, dtype

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        def typed(argument: object) -> object:
            return self._dtype if argument is self._replaced and func is not torch.Tensor.view else argument

        if func is _CASTS.get(self._replaced):
            return args[0].to(self._dtype)
        if func in (torch.rms_norm, torch.nn.functional.rms_norm) and [*args[3:], (kwargs or {}).get("eps")][0] is None:
            args, kwargs = args[:3], {**(kwargs or {}), "eps": _FINFO(torch.float32).eps}
        return func(*map(typed, args), **{key: typed(each) for key, each in (kwargs or {}).items()})


@contextmanager
def in_place_of_float32(dtype: torch.dtype) -> Iterator[None]:
    """References often cast up with `.float()`, which would cast float64 down. A cast to another type stays.

    An epsilon that hangs on the type stays float32's, or the reference would be another function.
    """

    def finfo(*asked: Any) -> torch.finfo:
        is_stand_in = dtype is torch.float64 and asked in ((), (dtype,))
        return _FINFO(torch.float32) if is_stand_in else _FINFO(*asked)

    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with InPlaceOf(torch.float32, dtype), patch.object(torch, "finfo", finfo):
            yield
    finally:
        torch.set_default_dtype(before)
