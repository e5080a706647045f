"""The kernels that this installation knows."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name

from kernelwatch.ops.folders import kernel_in
from kernelwatch.ops.kernel import Kernel
from kernelwatch.ops.op import Op
from kernelwatch.support.errors import UsageError, unknown

ENTRY_POINT_GROUP = "kernelwatch.kernels"

_BUILT_IN = (
    "kernelwatch.kernels.sage2.op:KERNEL",
    "kernelwatch.kernels.flashkda.op:KERNEL",
    "kernelwatch.kernels.sol.op:KERNEL",
    "kernelwatch.kernels.nvfp4.op:KERNEL",
)
_from_folders: dict[str, Kernel] = {}


def _load(name: str) -> Kernel:
    """One that does not load stops everything, since leaving it out would make a night green without it."""
    try:
        kernel: Kernel = resolve_name(name)
    except Exception as error:
        raise UsageError(f"the installed kernel {name} does not load: {type(error).__name__}: {error}") from error
    return kernel


@cache
def all_kernels() -> dict[str, Kernel]:
    added = sorted(point.value for point in entry_points(group=ENTRY_POINT_GROUP))
    return {kernel.name: kernel for kernel in map(_load, [*_BUILT_IN, *added])} | _from_folders


def add_folder(name: str, folder: Path) -> None:
    if name in all_kernels() and not is_from_folder(name):
        raise UsageError(f"{name} is installed already; give the kernel in {folder} another name")
    kernel = kernel_in(folder)
    if kernel.name != name:
        raise UsageError(f"the kernel in {folder} is named {kernel.name!r}, so its table is [kernels.{kernel.name}]")
    _from_folders[name] = kernel
    all_kernels.cache_clear()


def is_from_folder(name: str) -> bool:
    """Such a kernel exists only for settings that name its folder."""
    return name in _from_folders


def all_ops() -> dict[str, Op]:
    return {op.name: op for kernel in all_kernels().values() for op in kernel.ops}


def get_kernel(name: str) -> Kernel:
    if name not in all_kernels():
        raise UsageError(unknown("kernel", name, all_kernels()))
    return all_kernels()[name]
