"""A workload is named by its folder, its list of shapes, or `store:workloads/HASH`."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import settings_folder

STORE_PREFIX = "store:"
_STORED_NAME = re.compile(r"store:workloads/[0-9a-f]{32}")


def absolute_workload(text: str, folder: Path) -> str:
    if _STORED_NAME.fullmatch(text.strip()):
        return text.strip()
    if text.startswith(STORE_PREFIX) or "://" in text or not text.strip():
        raise UsageError("a workload is a folder, a .toml file, or the name that `kernelwatch workload push` printed")
    return os.path.normpath(folder / Path(text).expanduser())


def _beside_settings(text: str, info: ValidationInfo) -> str:
    try:
        return absolute_workload(text, settings_folder(info))
    except UsageError as error:
        raise ValueError(str(error)) from error


WorkloadText = Annotated[str, AfterValidator(_beside_settings)]
