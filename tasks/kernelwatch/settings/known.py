"""Failures that are listed, so that they stay visible without turning every night red."""

from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from kernelwatch.ops.registry import all_kernels
from kernelwatch.results import Fault
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Section
from kernelwatch.support.toml import parse_toml

_NOTICE = timedelta(days=14)


class KnownFailure(Section):
    cases: list[str] = Field(min_length=1)
    builds: list[str] = Field(min_length=1)
    faults: list[Fault] = Field(min_length=1)
    reason: str = Field(min_length=1)
    expires: date | SkipJsonSchema[None] = None
    """Only an entry that ships with a kernel has none: its bug lasts as long as its build does."""
    link: str | None = Field(default=None, pattern=r"^https?://\S+$")
    devices: list[str] = ["*"]
    max_ratio: float | None = Field(default=None, gt=1)
    max_error: float | None = Field(default=None, gt=0)
    intermittent: bool = False
    """A pass does not then mean that it is fixed."""

    @model_validator(mode="after")
    def _bounds_a_slowdown(self) -> Self:
        growing = {Fault.SLOWER, Fault.SLOWER_HOST, Fault.MEMORY, Fault.LESS_ACCURATE}
        if self.max_ratio is None and growing & set(self.faults):
            raise ValueError("a known slowdown or loss of accuracy needs max_ratio, so that a further one still shows")
        return self


def _has_an_end(entry: KnownFailure) -> KnownFailure:
    if entry.expires is None:
        raise ValueError("a known failure needs `expires`, a date such as 2027-03-31")
    return entry


OwnKnownFailure = Annotated[KnownFailure, AfterValidator(_has_an_end)]


def expiring_soon(entries: Iterable[KnownFailure], today: date) -> list[str]:
    return [
        f"The known failure of {entry.cases[0]}{' and more' * (len(entry.cases) > 1)} expires after {entry.expires}. "
        "Fix its bug by then, or give it a later date."
        for entry in entries
        if entry.expires and today <= entry.expires <= today + _NOTICE
    ]


class _ShippedFile(Section):
    known_failures: list[KnownFailure] = []


@cache
def _read_shipped(file: Path) -> list[KnownFailure]:
    try:
        listed = _ShippedFile.model_validate(parse_toml(file.read_text(encoding="utf-8-sig"))).known_failures
    except (OSError, ValueError, UsageError) as error:
        raise UsageError(f"cannot use the shipped known failures in {file}: {error}") from error
    return [entry.model_copy(update={"expires": None}) for entry in listed]


def shipped_known_failures(kernel: str | None = None) -> list[KnownFailure]:
    """Those of one kernel, or of all."""
    files = (each.known_failures for each in all_kernels().values() if kernel in (None, each.name))
    return [entry for file in files if file for entry in _read_shipped(Path(file))]
