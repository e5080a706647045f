"""Seeded inputs, and the hard values that a case may ask for."""

import math
from collections.abc import Sequence

import torch
from safetensors import safe_open

from kernelwatch.ops import Case, Values
from kernelwatch.ops.cases import Fill, Form
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.memory import row_dimension


class Draw:
    """Draws a case's inputs in order from one generator."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(case.seed)
        self._values = case.values
        self._fills = case.fills
        self._given = case.given
        self.unwritten = case.varied_values
        """The inputs that the case has hard values for, and that have not been drawn."""
        self.data: str | None = None
        """A hash of all that was read from files. Other data starts another history."""

    def normal(self, name: str, shape: Sequence[int], dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        """Gaussian, then given whichever hard values the case lists under `name`."""
        # On a CPU, releases of torch draw halves differently, and two environments must get the same inputs.
        drawn_as = torch.float32 if self.device.type == "cpu" and dtype.itemsize == 2 else dtype
        drawn = torch.randn(tuple(shape), dtype=drawn_as, device=self.device, generator=self.generator)
        return self.harden(name, drawn.to(dtype))

    def uniform(self, shape: Sequence[int]) -> torch.Tensor:
        return torch.rand(tuple(shape), device=self.device, generator=self.generator)

    def permutation(self, length: int) -> torch.Tensor:
        return torch.randperm(length, device=self.device, generator=self.generator)

    def harden(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        self.unwritten.discard(name)
        view = torch.atleast_1d(tensor)
        for pattern in (pattern for target, pattern in self._values if target == name):
            self._write(pattern, view.movedim(row_dimension(view), 0))
        for fill in (fill for fill in self._fills if fill.name == name):
            _fill(fill, view)
        return tensor

    def given(self, name: str, dtype: torch.dtype | None) -> torch.Tensor:
        """An input from a workload or from a file that the settings name. With no type, it is as it was saved."""
        assert self._given
        tensor = self.from_file(self._given.file, self._given.keys[name], dtype)
        return tensor.transpose(1, 2).contiguous() if self._given.is_transposed else tensor

    def from_file(self, path: str, name: str, dtype: torch.dtype | None = None) -> torch.Tensor:
        with safe_open(path, framework="pt") as file:
            tensor: torch.Tensor = file.get_tensor(name).to(self.device, dtype)
        if dtype and tensor.element_size() > 1 and not tensor.isfinite().all():
            raise UsageError(f"{path}: {name} holds NaN or infinity, so no kernel could be judged on it")
        self.data = fingerprint({f"{self.data} {name}": tensor})
        return tensor

    def _write(self, pattern: Values, rows: torch.Tensor) -> None:
        count, channels = rows.shape[0], rows.shape[-1]
        match pattern:
            case Values.ZERO_CHANNEL:
                rows[..., min(5, channels - 1)] = 0
            case Values.ZERO_BLOCK:
                rows[128:256] = 0  # A whole tile of every kernel here.
            case Values.COLLINEAR:
                factors = 2 * self.uniform((count, *[1] * (rows.dim() - 1))) - 1
                rows.copy_(rows[:1] * factors)
            case Values.OFFSET:
                rows += 16 * (self.uniform((channels,)) - 0.5).sign()
            case Values.OUTLIERS:
                rows[self.uniform(rows.shape) < 0.001] *= 10
            case Values.SMALL_ROWS:
                rows[count // 2 :] *= 2.0**-14
            case Values.CHANNEL_RANGE:
                rows *= 2.0 ** torch.linspace(-20, 20, channels, device=self.device).round()
            case Values.HUGE:
                rows *= 2.0**13  # Near the top of float16, and far past where a sigmoid saturates.
            case Values.LARGE_MEAN:
                rows += 100  # A variance that is found in one pass then loses half of float32's digits.
            case Values.MINUS_INFINITY:
                rows[..., : channels * 3 // 4] = -math.inf


def _fill(fill: Fill, tensor: torch.Tensor) -> None:
    match fill.form:
        case Form.ONE_SIGN:
            tensor.abs_()
        case Form.REPEATED:
            tensor.copy_(tensor.narrow(row_dimension(tensor), 0, 1).clone())
        case Form.CONSTANT:
            tensor.fill_(1)
        case Form.ZERO:
            tensor.zero_()
    if fill.peak and (peak := float(tensor.abs().max())):
        # Far enough inside the type's range that the drawn values stay finite, and most of them normal.
        limits = torch.finfo(tensor.dtype)
        wanted = min(max(abs(fill.peak), limits.tiny * 2**8), limits.max / 4)
        tensor.copy_(tensor.float() * math.copysign(2.0 ** math.floor(math.log2(wanted / peak)), fill.peak))
