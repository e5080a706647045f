"""Reads a workload of any kind by its name."""

from collections.abc import Callable
from pathlib import Path

from kernelwatch.calls.model import Workload
from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.calls.workloads.shape_list import read_shape_list
from kernelwatch.calls.workloads.stored import read_stored
from kernelwatch.settings.workloads import STORE_PREFIX
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError


def read_workload(name: str, open_store: Callable[[], Store]) -> Workload:
    path = Path(name)
    if name.startswith(STORE_PREFIX):
        return read_stored(name, open_store())
    if path.is_dir():
        return read_folder(path)
    if path.is_file() and path.suffix.lower() == ".toml":
        return read_shape_list(path)
    cause = "it is neither a folder of saved calls nor a .toml list of shapes" if path.exists() else "it does not exist"
    raise UsageError(f"cannot use the workload {name}: {cause}")
