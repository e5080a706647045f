"""Asks the driver which device CUDA calls 0. NVML numbers cards in another order, and knows no CUDA_VISIBLE_DEVICES.

This file also runs as a script, so it imports only the standard library.
"""

import ctypes
import os
import subprocess
import sys
import uuid
from contextlib import suppress

_DRIVER = "libcuda.so.1"
_START_SECONDS = 120  # With no persistence mode, the driver wakes every card first.


class NoGpuError(Exception):
    """Says why."""


def visibility() -> tuple[str | None, str | None]:
    """What decides which device is 0."""
    return os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")


_VISIBILITY_AT_IMPORT = visibility()


def first_device_uuid() -> str:
    """With no `GPU-` or `MIG-` before it. Never starts CUDA in this process, whose forks could then not use it."""
    # CUDA reads the variables once, so after a change it no longer speaks for the workers that we would start.
    if visibility() == _VISIBILITY_AT_IMPORT:
        with suppress(OSError, NoGpuError):
            return _ask(ctypes.CDLL(_DRIVER, os.RTLD_NOLOAD))
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", __file__], capture_output=True, text=True, timeout=_START_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise NoGpuError(f"CUDA did not start within {_START_SECONDS} s") from None
    if done.returncode:
        raise NoGpuError(done.stderr.strip().rpartition("\n")[2] or "CUDA crashed as it started")
    return done.stdout.strip().rpartition("\n")[2]


def _ask(driver: ctypes.CDLL) -> str:
    device, answer = ctypes.c_int(), ctypes.create_string_buffer(16)
    _require(driver, driver.cuDeviceGet(ctypes.byref(device), 0))
    _require(driver, driver.cuDeviceGetUuid_v2(answer, device))  # The first version names a slice's parent.
    return str(uuid.UUID(bytes=answer.raw))


def _require(driver: ctypes.CDLL, status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise NoGpuError(f"CUDA does not start: {(text.value or b'').decode()} (error {status})")


if __name__ == "__main__":
    try:
        _driver = ctypes.CDLL(_DRIVER)
        _require(_driver, _driver.cuInit(0))
        print(_ask(_driver))
    except (OSError, NoGpuError) as _error:
        sys.exit(str(_error))
