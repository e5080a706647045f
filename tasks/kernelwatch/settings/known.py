"""Failures that are listed, so that they stay visible without turning every night red."""

import tomllib
from datetime import date
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from kernelwatch.catalog.registry import all_kernels
from kernelwatch.results import Fault
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Section


class KnownFailure(Section):
    cases: list[str] = Field(min_length=1)
    builds: list[str] = Field(min_length=1)
    faults: list[Fault] = Field(min_length=1)
    reason: str = Field(min_length=1)
    expires: date
    link: str | None = Field(default=None, pattern=r"^https?://\S+$")
    devices: list[str] = ["*"]
    max_ratio: float | None = Field(default=None, gt=1)
    max_error: float | None = Field(default=None, gt=0)
    intermittent: bool = False
    """A pass does not then mean that it is fixed."""

    @model_validator(mode="after")
    def _bounds_a_slowdown(self) -> Self:
        if self.max_ratio is None and {Fault.SLOWER, Fault.MEMORY, Fault.LESS_ACCURATE} & set(self.faults):
            raise ValueError("a known slowdown or loss of accuracy needs max_ratio, so that a further one still shows")
        return self


class _ShippedFile(Section):
    known_failures: list[KnownFailure] = []


@cache
def _read_shipped(file: Path) -> list[KnownFailure]:
    try:
        return _ShippedFile.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig"))).known_failures
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the shipped known failures in {file}: {error}") from error


def shipped_known_failures(kernel: str | None = None) -> list[KnownFailure]:
    """Those of one kernel, or of all."""
    files = (each.known_failures for each in all_kernels().values() if kernel in (None, each.name))
    return [entry for file in files if file for entry in _read_shipped(Path(file))]
