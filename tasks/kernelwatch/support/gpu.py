"""Reads the GPU's state through NVML, without creating a CUDA context. Changes nothing."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kernelwatch.support.cuda_device import NoGpuError, first_device_uuid, visibility

T = TypeVar("T")

# Orin, Thor and GB10 have no memory but the host's, and NVML reports none.
_UNIFIED_MEMORY = ((8, 7), (11, 0), (12, 1))
_HOST_MEMORY = Path("/proc/meminfo")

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
    """Those that compute. One that only draws is not among them."""
    uncorrected_ecc_errors: int | None = None
    power_limit_watts: int | None = None
    max_sm_clock_mhz: int | None = None
    max_memory_clock_mhz: int | None = None
    uuid: str | None = None
    """`GPU-...`, or `MIG-...` for a slice. It tells cards apart on this machine, and is no part of a result."""
    cuda: str | None = None
    """The newest CUDA that the driver runs."""
    graphics_bytes: int | None = None
    """The part of `used_bytes` that belongs to processes that draw."""
    drives_display: bool = False
    utilization_percent: int | None = None
    takes_one_process: bool = False
    """Its compute mode is exclusive."""


@dataclass(frozen=True)
class Clocks:
    sm_mhz: int | None = None
    memory_mhz: int | None = None
    throttle_reasons: tuple[str, ...] = ()


class _Device(NamedTuple):
    nvml: Any
    own: Any
    card: Any
    """The parent of a MIG slice, and otherwise the same handle."""

    def ask_own(self, read: Callable[[Any], T]) -> T | None:
        """For memory and processes, of which a slice's parent would count the neighbours' too."""
        return _optional(self.nvml, lambda: read(self.own))

    def ask(self, read: Callable[[Any], T]) -> T | None:
        answer = self.ask_own(read)
        return _optional(self.nvml, lambda: read(self.card)) if answer is None else answer


def _optional(nvml: Any, read: Callable[[], T]) -> T | None:
    try:
        return read()
    except nvml.NVMLError:
        return None


@cache
def _open(visible: str | None, order: str | None) -> _Device:
    """CUDA's device 0. A failure is not kept, since a driver may come up after we do."""
    if visible == "":
        raise NoGpuError("CUDA_VISIBLE_DEVICES is empty")
    try:
        import pynvml as nvml
    except ImportError:
        raise NoGpuError("nvidia-ml-py is not installed") from None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise NoGpuError(f"NVML sees no GPU ({error})") from None
    uuid = first_device_uuid()
    own = _optional(nvml, lambda: nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
    if own is None and (own := _optional(nvml, lambda: nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}"))) is None:
        raise NoGpuError("NVML does not know CUDA's device 0")
    parent = _optional(nvml, lambda: nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(own))
    return _Device(nvml, own, own if parent is None else parent)


def require_gpu() -> GpuState:
    """Raises `NoGpuError`, which says why there is none."""
    device = _open(*visibility())
    nvml, ask, ask_own = device.nvml, device.ask, device.ask_own
    capability, model = ask(nvml.nvmlDeviceGetCudaComputeCapability), ask(nvml.nvmlDeviceGetName)
    if capability is None or model is None:
        raise NoGpuError("the card no longer answers NVML")
    total, free, used = _host_memory() if tuple(capability) in _UNIFIED_MEMORY else _card_memory(device)
    uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
    cuda = _optional(nvml, nvml.nvmlSystemGetCudaDriverVersion)
    return GpuState(
        model=model if device.own is device.card or "MIG" in model else f"{model} MIG",
        architecture="sm_{}{}".format(*capability),
        driver=nvml.nvmlSystemGetDriverVersion(),
        total_bytes=total,
        free_bytes=free,
        used_bytes=used,
        processes=ask_own(lambda own: len(nvml.nvmlDeviceGetComputeRunningProcesses(own))),
        uncorrected_ecc_errors=ask(lambda each: nvml.nvmlDeviceGetTotalEccErrors(each, *uncorrected)),
        power_limit_watts=ask(lambda each: nvml.nvmlDeviceGetPowerManagementLimit(each) // 1000),
        max_sm_clock_mhz=ask(lambda each: nvml.nvmlDeviceGetMaxClockInfo(each, nvml.NVML_CLOCK_SM)),
        max_memory_clock_mhz=ask(lambda each: nvml.nvmlDeviceGetMaxClockInfo(each, nvml.NVML_CLOCK_MEM)),
        uuid=ask(nvml.nvmlDeviceGetUUID),
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        graphics_bytes=ask_own(lambda own: _bytes_of(nvml.nvmlDeviceGetGraphicsRunningProcesses(own))),
        drives_display=bool(ask_own(nvml.nvmlDeviceGetDisplayActive)),
        utilization_percent=ask_own(lambda own: nvml.nvmlDeviceGetUtilizationRates(own).gpu),
        takes_one_process=bool(ask(nvml.nvmlDeviceGetComputeMode)),
    )


def _card_memory(device: _Device) -> tuple[int | None, ...]:
    nvml = device.nvml
    memory = device.ask_own(lambda own: nvml.nvmlDeviceGetMemoryInfo(own, version=nvml.nvmlMemory_v2))
    memory = memory or device.ask_own(nvml.nvmlDeviceGetMemoryInfo)
    return (memory.total, memory.free, memory.used) if memory else (None, None, None)


def _host_memory() -> tuple[int | None, ...]:
    """What is in use says nothing of the GPU, so it is left out."""
    kibibytes = dict(re.findall(r"(\w+): +(\d+)", _HOST_MEMORY.read_text()))
    return 1024 * int(kibibytes["MemTotal"]), 1024 * int(kibibytes["MemAvailable"]), None


def _bytes_of(processes: Iterable[Any]) -> int:
    """A process may be listed twice, and some drivers do not say what it holds."""
    return sum({each.pid: each.usedGpuMemory or 0 for each in processes}.values())


def read_gpu() -> GpuState | None:
    try:
        return require_gpu()
    except NoGpuError:
        return None


def read_clocks() -> Clocks:
    try:
        device = _open(*visibility())
    except NoGpuError:
        return Clocks()
    nvml = device.nvml
    bits = device.ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
    return Clocks(
        device.ask(lambda each: nvml.nvmlDeviceGetClockInfo(each, nvml.NVML_CLOCK_SM)),
        device.ask(lambda each: nvml.nvmlDeviceGetClockInfo(each, nvml.NVML_CLOCK_MEM)),
        tuple(name for bit, name in _THROTTLE_BITS.items() if bits & bit),
    )
