"""Failures that are listed, so that they stay visible without turning every night red."""

import tomllib
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Self

from pydantic import Field, model_validator

from kernelwatch.results import Fault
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

    @model_validator(mode="after")
    def _bounds_a_slowdown(self) -> Self:
        if self.max_ratio is None and {Fault.SLOWER, Fault.MEMORY} & set(self.faults):
            raise ValueError("a known slowdown needs max_ratio, so that a further one still shows")
        return self


@cache
def shipped_known_failures() -> list[KnownFailure]:
    text = files(__package__).joinpath("known_failures.toml").read_text(encoding="utf-8")
    return [KnownFailure.model_validate(entry) for entry in tomllib.loads(text)["known_failures"]]
