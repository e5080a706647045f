"""Reads the GPU's state through NVML, without creating a CUDA context. Changes nothing."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_THROTTLE_BITS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


@dataclass(frozen=True)
class GpuState:
    """None stands for a reading that this card or container does not offer."""

    model: str
    architecture: str
    driver: str
    total_bytes: int | None = None
    free_bytes: int | None = None
    used_bytes: int | None = None
    processes: int | None = None
    uncorrected_ecc_errors: int | None = None
    power_limit_watts: int | None = None
    max_sm_clock_mhz: int | None = None
    max_memory_clock_mhz: int | None = None
    uuid: str | None = None
    """`GPU-...`, or `MIG-...` for a slice. It tells cards apart on this machine, and is no part of a result."""


@dataclass(frozen=True)
class Clocks:
    sm_mhz: int | None = None
    memory_mhz: int | None = None
    throttle_reasons: tuple[str, ...] = ()


@cache
def _open() -> tuple[Any, Any] | None:
    """NVML and the card that CUDA calls device 0."""
    try:
        import pynvml
    except ImportError:
        return None
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    try:
        pynvml.nvmlInit()
        if first.isdigit():
            return pynvml, pynvml.nvmlDeviceGetHandleByIndex(int(first))
        return pynvml, pynvml.nvmlDeviceGetHandleByUUID(first)
    except pynvml.NVMLError:
        return None


def _optional(nvml: Any, read: Callable[[], T]) -> T | None:
    try:
        return read()
    except nvml.NVMLError:
        return None


def read_gpu() -> GpuState | None:
    if not (opened := _open()):
        return None
    nvml, card = opened
    capability = _optional(nvml, lambda: nvml.nvmlDeviceGetCudaComputeCapability(card))
    if capability is None:  # The card has fallen off the bus.
        return None
    memory = _optional(nvml, lambda: nvml.nvmlDeviceGetMemoryInfo(card, version=nvml.nvmlMemory_v2))
    uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
    return GpuState(
        model=nvml.nvmlDeviceGetName(card),
        architecture="sm_{}{}".format(*capability),
        driver=nvml.nvmlSystemGetDriverVersion(),
        total_bytes=memory.total if memory else None,
        free_bytes=memory.free if memory else None,
        used_bytes=memory.used if memory else None,
        processes=_optional(nvml, lambda: len(nvml.nvmlDeviceGetComputeRunningProcesses(card))),
        uncorrected_ecc_errors=_optional(nvml, lambda: nvml.nvmlDeviceGetTotalEccErrors(card, *uncorrected)),
        power_limit_watts=_optional(nvml, lambda: nvml.nvmlDeviceGetPowerManagementLimit(card) // 1000),
        max_sm_clock_mhz=_optional(nvml, lambda: nvml.nvmlDeviceGetMaxClockInfo(card, nvml.NVML_CLOCK_SM)),
        max_memory_clock_mhz=_optional(nvml, lambda: nvml.nvmlDeviceGetMaxClockInfo(card, nvml.NVML_CLOCK_MEM)),
        uuid=_optional(nvml, lambda: nvml.nvmlDeviceGetUUID(card)),
    )


def read_clocks() -> Clocks:
    if not (opened := _open()):
        return Clocks()
    nvml, card = opened
    bits = _optional(nvml, lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)) or 0
    return Clocks(
        _optional(nvml, lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM)),
        _optional(nvml, lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_MEM)),
        tuple(name for bit, name in _THROTTLE_BITS.items() if bits & bit),
    )
