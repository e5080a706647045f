"""Reads the settings file, and says where it is wrong."""

import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from kernelwatch.ops import Kernel, KernelOptions
from kernelwatch.ops.registry import all_kernels, all_ops
from kernelwatch.settings.model import Settings
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.records import Section
from kernelwatch.support.toml import parse_toml

SETTINGS_VARIABLE = "KERNELWATCH_SETTINGS"
RESOLVED_VARIABLE = "KERNELWATCH_RESOLVED_SETTINGS"
"""How `kernelwatch run` hands its settings, with the command line applied, to the embedded Airflow."""
DEFAULT_FILE = Path("kernelwatch.toml")
_LARGEST_FILE = 2**20

SectionT = TypeVar("SectionT", bound=Section)


def settings_file(named: Path | None = None) -> Path | None:
    """The file that was named, else the variable's, else the one in this folder, if there is one."""
    if named:
        return named.absolute()
    if os.environ.get(SETTINGS_VARIABLE):
        return Path(os.environ[SETTINGS_VARIABLE]).absolute()
    return DEFAULT_FILE.absolute() if DEFAULT_FILE.exists() else None


def settings_file_name(named: Path | None = None) -> str | None:
    """As a plan records it."""
    return str(path) if (path := settings_file(named)) else None


def load_settings(named: Path | None = None) -> Settings:
    path = settings_file(named)
    if path is None:
        return Settings()
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise UsageError("a settings file may be 1 MiB at most")
        return validated(parse_toml(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def resolved_settings(text: str) -> Settings:
    """From the JSON of `Settings.as_written`."""
    settings = Settings.model_validate_json(text)
    settings.load_folders()
    return settings


def validated(document: dict[str, Any], folder: Path) -> Settings:
    for name in document.keys() & all_kernels().keys():
        raise UsageError(f"unknown key {name!r}; did you mean [kernels.{name}]?")
    if "overrides" in document:
        raise UsageError("unknown key 'overrides'")
    settings = _section(Settings, document, folder)
    for name, table in settings.kernels.items():
        if "folder" in table:
            place = _section(KernelOptions, {"folder": table["folder"]}, folder, "kernels", name).folder
            settings = settings.with_options(name, folder=os.path.normpath(place or ""))
    settings.load_folders()
    for name, table in settings.kernels.items():
        if name not in settings.known_kernels:
            raise UsageError(f"kernels: {unknown('kernel', name, settings.known_kernels)}")
        options = _section(all_kernels()[name].options, table, folder, "kernels", name)
        settings = settings.with_options(name, **options.model_dump(mode="json", exclude_unset=True))
        for slot, function in options.impl.items():
            try:
                settings = settings.with_impl(f"{name}.{slot}", function)
            except UsageError as error:
                raise UsageError(f"kernels.{name}.impl: {error}") from error
        _require_slots(all_kernels()[name], options)
    for name in settings.kernels:
        for callee in (each for each in settings.options(name).callees() if settings.function(each) is None):
            raise UsageError(f"kernels.{name}: {callee} is no named implementation")
    for name, target in settings.targets.items():
        for kernel in set(target.kernels or ()) - set(settings.known_kernels):
            raise UsageError(f"targets.{name}.kernels: {unknown('kernel', kernel, settings.known_kernels)}")
    for kernel in settings.enabled_kernels:
        if not any(target.runs(kernel) for target in settings.targets.values()):
            raise UsageError(f"no target lists {kernel}; list it, or set kernels.{kernel}.enabled = false")
    for name in (name for model in settings.models for name in model.ops or ()):
        takers = [op.name for op in all_ops().values() if op.capturing.exact or op.reference]
        if name not in takers:
            raise UsageError(f"models.ops: {unknown('op that can run in a model', name, takers)}")
    if settings.uses_pods and not settings.store.startswith("s3://"):
        raise UsageError("store: pods cannot reach a folder; name s3://bucket/prefix")
    return settings


def _require_slots(kernel: Kernel, options: KernelOptions) -> None:
    slots = {slot.name.partition(".")[2]: slot for slot in kernel.ops}
    for slot, named in options.implementations.items():
        place = f"kernels.{kernel.name}.implementations"
        if slot not in slots:
            raise UsageError(f"{place}: {unknown('slot', slot, slots)}")
        for path in (path for path in slots[slot].implementations if path.name in named):
            raise UsageError(f"{place}.{slot}: {path.name!r} is the name of an implementation that ships with the op")


def _section(kind: type[SectionT], table: dict[str, Any], folder: Path, *place: str) -> SectionT:
    try:
        return kind.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (*place, *problem["loc"]) if part != "[key]")
            message = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{key}: {message}" if key else message)
        raise UsageError("\n  ".join(problems)) from error
