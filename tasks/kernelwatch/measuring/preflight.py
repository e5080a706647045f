"""Finds faults of the machine and the settings before they can be mistaken for a kernel's."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from kernelwatch.ops.registry import get_kernel
from kernelwatch.results import Cause, Problem
from kernelwatch.settings import Settings
from kernelwatch.settings.targets import Target
from kernelwatch.sources import Source
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.gpu import GpuState

# From inside a container NVML may not list other processes, but it still counts their memory.
_IDLE_BYTES = 256 * 2**20
# A desktop is then unlisted too. It is told from a computation by holding little, and by leaving the card at rest.
_DESKTOP_BYTES, _DESKTOP_PERCENT = 2 * 2**30, 10


def gpu_problems(gpu: GpuState | None, target: Target) -> list[Problem]:
    if gpu is None:
        return [
            Problem(cause=Cause.GPU_MISSING, detail="CUDA has no device that NVML sees; `kernelwatch doctor` says why")
        ]
    found: list[tuple[Cause, str]] = []
    if target.gpu_model and not fnmatchcase(gpu.model, target.gpu_model):
        found.append((Cause.GPU_WRONG, f"expected {target.gpu_model}, found {gpu.model}"))
    if target.architecture and gpu.architecture != target.architecture:
        found.append((Cause.GPU_WRONG, f"expected {target.architecture}, found {gpu.architecture}"))
    if gpu.uncorrected_ecc_errors:
        found.append((Cause.GPU_ECC, f"{gpu.uncorrected_ecc_errors} uncorrected ECC errors since the last reset"))
    held = max((gpu.used_bytes or 0) - (gpu.graphics_bytes or 0), 0)
    if target.exclusive and (gpu.processes or held > _idle_bytes(gpu)):
        found.append((Cause.GPU_BUSY, f"another process is using the GPU ({held >> 20} MiB)"))
    if gpu.free_bytes is None and target.min_free_gib:
        found.append((Cause.GPU_MEMORY, f"the driver does not say what is free, {target.min_free_gib:g} GiB needed"))
    if gpu.free_bytes is not None and gpu.free_bytes < target.min_free_gib * 2**30:
        found.append((Cause.GPU_MEMORY, f"{gpu.free_bytes / 2**30:.1f} GiB free, {target.min_free_gib:g} needed"))
    return [Problem(cause=cause, detail=detail) for cause, detail in found]


def _idle_bytes(gpu: GpuState) -> int:
    is_at_rest = gpu.utilization_percent is not None and gpu.utilization_percent <= _DESKTOP_PERCENT
    return _DESKTOP_BYTES if gpu.drives_display and is_at_rest else _IDLE_BYTES


def require_inputs(settings: Settings, kernels: Iterable[str], in_other_python: bool = False) -> None:
    """Raise `UsageError` if this machine lacks something that the settings name."""
    if find_spec("torch") is None:
        raise UsageError("checks need torch: install kernelwatch with its [checks] or [all] extra")
    for kernel in kernels:
        for model in (each for each in settings.models if any(map(each.takes, get_kernel(kernel).ops))):
            _require_function(
                f"the model {model.label}", FunctionName.parse(model.function), is_elsewhere=in_other_python
            )
        options = settings.options(kernel)
        options.check_files()
        settings.shipped_known_failures(kernel)
        if options.source:
            Source.parse(options.source, Path.cwd()).require_present()
        for callee, function in options.own_functions().items():
            name = FunctionName.parse(function)
            if callee in options.impl or name.package not in get_kernel(kernel).packages:
                _require_function(f"{kernel}.{callee}", name, is_elsewhere=in_other_python or bool(options.source))


def files_named(settings: Settings, kernel: str) -> list[str]:
    """Those that hold a function which the kernel's check may call."""
    declared = (each for op in get_kernel(kernel).ops for each in (op.function, op.reference, op.example))
    named = (*declared, *settings.options(kernel).own_functions().values(), *(x.function for x in settings.models))
    return [file for function in named if function and (file := FunctionName.parse(function).file)]


def _require_function(callee: str, name: FunctionName, is_elsewhere: bool) -> None:
    """A source, or another environment, may be what provides the module."""
    package, here = name.package, Path.cwd()
    if name.file:
        if not Path(name.file).is_file():
            raise UsageError(f"{callee}: there is no file {name.file}")
    elif not (
        is_elsewhere or package in sys.modules or find_spec(package) or PathFinder.find_spec(package, [str(here)])
    ):
        raise UsageError(f"{callee}: there is no module {package!r} on the import path or in {here}")
