"""A workload is named by its folder, its list of shapes, or `store:workloads/HASH`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import settings_folder
from kernelwatch.workloads.folder import read_folder
from kernelwatch.workloads.model import Workload
from kernelwatch.workloads.shape_list import read_shape_list
from kernelwatch.workloads.stored import STORE_PREFIX, STORED_NAME, read_stored


def absolute_workload(text: str, folder: Path) -> str:
    if STORED_NAME.fullmatch(text.strip()):
        return text.strip()
    if text.startswith(STORE_PREFIX) or "://" in text or not text.strip():
        raise UsageError("a workload is a folder, a .toml file, or the name that `kernelwatch workload push` printed")
    return os.path.normpath(folder / Path(text).expanduser())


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


def _beside_settings(text: str, info: ValidationInfo) -> str:
    try:
        return absolute_workload(text, settings_folder(info))
    except UsageError as error:
        raise ValueError(str(error)) from error


WorkloadText = Annotated[str, AfterValidator(_beside_settings)]
