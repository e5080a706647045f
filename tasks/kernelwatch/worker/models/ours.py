"""Keeps a model's settings of torch out of our own arithmetic, and that arithmetic out of the model's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_ON_GPU, _ON_CPU = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


@contextmanager
def as_ours(device: torch.device) -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(torch.autocast(device.type, enabled=False))
        undo.enter_context(torch.random.fork_rng([device] * (device.type == "cuda")))
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.callback(_set_precisions, _ON_GPU.fp32_precision, _ON_CPU.fp32_precision)
        torch.set_float32_matmul_precision("highest")
        yield


def _set_precisions(of_cuda: str, of_cpu: str) -> None:
    """torch has an old and a new switch for this, and raises if they disagree."""
    torch.set_float32_matmul_precision("medium" if of_cpu == "bf16" else "high" if of_cuda == "tf32" else "highest")
    _ON_GPU.fp32_precision, _ON_CPU.fp32_precision = of_cuda, of_cpu
