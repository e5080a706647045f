"""Failures that are listed, so that they stay visible without turning every night red."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from kernelwatch.ops.registry import all_kernels
from kernelwatch.results import Fault
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Record, Section
from kernelwatch.support.toml import parse_toml

USUAL_TERM, _NOTICE = timedelta(days=90), timedelta(days=14)
GROWING = {Fault.SLOWER, Fault.SLOWER_HOST, Fault.MEMORY, Fault.LESS_ACCURATE}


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

    @property
    def scope(self) -> str:
        """What it excuses, for whatever reason and however long."""
        return self.model_dump_json(include={"cases", "builds", "faults", "devices"})

    @model_validator(mode="after")
    def _bounds_a_slowdown(self) -> Self:
        if self.max_ratio is None and GROWING & set(self.faults):
            raise ValueError("a known slowdown or loss of accuracy needs max_ratio, so that a further one still shows")
        return self


def _has_an_end(entry: KnownFailure) -> KnownFailure:
    if entry.expires is None:
        raise ValueError("a known failure needs `expires`, a date such as 2027-03-31")
    return entry


OwnKnownFailure = Annotated[KnownFailure, AfterValidator(_has_an_end)]


class Listed(Record):
    """Entries that are renewed and removed as one: a table of the settings, or what was marked in a store."""

    entries: list[KnownFailure] = Field(min_length=1)
    by: str | None = None
    """Who last marked or renewed it. None if the store has no part in it."""
    at: datetime | None = None
    renews: date | None = None
    """The date in the settings that it replaces. It lapses with that date, or with that table."""

    @property
    def name(self) -> str:
        return hashlib.sha256("".join(entry.scope for entry in self.entries).encode()).hexdigest()[:8]

    @property
    def expires(self) -> date | None:
        return self.entries[0].expires

    def until(self, last_day: date) -> list[KnownFailure]:
        return [entry.model_copy(update={"expires": last_day}) for entry in self.entries]


def in_force(in_settings: Iterable[KnownFailure], in_store: Sequence[Listed]) -> list[Listed]:
    def renewed(table: Listed) -> Listed:
        for each in in_store:
            if each.expires and each.renews == table.expires and each.name == table.name:  # A name is a hash, so last.
                return each.model_copy(update={"entries": table.until(each.expires)})
        return table

    return [*(renewed(Listed(entries=[entry])) for entry in in_settings), *(x for x in in_store if x.renews is None)]


def entries_of(listed: Iterable[Listed]) -> list[KnownFailure]:
    return [entry for each in listed for entry in each.entries]


def expiring_soon(entries: Iterable[KnownFailure], today: date) -> list[str]:
    return [
        f"The known failure of {entry.cases[0]}{' and more' * (len(entry.cases) > 1)} expires after {entry.expires}. "
        "Fix its bug by then, or renew it."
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
