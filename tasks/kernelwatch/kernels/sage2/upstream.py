"""SageAttention's own building blocks, for the cases that compare with them."""

import importlib
from importlib.util import find_spec
from typing import Any

import torch

from kernelwatch.kernels.sage2.portable import SCALE_MAX
from kernelwatch.results import Skip
from kernelwatch.worker.trial import NotRunError


def is_installed() -> bool:
    return find_spec("sageattention") is not None


def core() -> Any:
    if not is_installed():
        raise NotRunError(Skip.NOT_INSTALLED, "sageattention is not installed; name a source for sage2")
    return importlib.import_module("sageattention.core")


def per_channel_fp8(v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    fp8, scale, _ = core().per_channel_fp8(v, tensor_layout="NHD", scale_max=SCALE_MAX, smooth_v=False)
    return fp8, scale
