"""Base classes of everything that is stored or configured."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import PydanticSerializationError

from kernelwatch.support.errors import CorruptError, TooNewError, unknown
from kernelwatch.support.version import __version__

ValueT = TypeVar("ValueT")


class UnknownKeyError(ValueError):
    def __init__(self, key: str, choices: Iterable[str]) -> None:
        super().__init__(unknown("key", key, choices))
        self.key = key

    def as_too_new(self, table: str) -> str:
        return (
            f"the plan sets {table}.{self.key}, which kernelwatch {__version__} lacks; upgrade it, or the check image"
        )


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


def encodable(value: ValueT) -> ValueT:
    """With each lone surrogate spelt out. Python gives those for bytes that are not UTF-8, and no file can hold one."""
    found: Any = value
    if type(value) is str:
        found = found.encode(errors="backslashreplace").decode()
    elif isinstance(value, BaseModel):
        found = value.model_copy()
        vars(found).update(encodable(vars(value)))
    elif isinstance(value, dict):
        found = {encodable(key): encodable(each) for key, each in value.items()}
    elif isinstance(value, list | tuple):
        found = getattr(value, "_make", type(value))(map(encodable, value))
    return cast(ValueT, found)


class Document(Record):
    """A record that is a stored object of its own."""

    format_version: Literal[1, 2] = 2

    def to_bytes(self) -> bytes:
        try:
            return self.model_dump_json().encode()
        except (PydanticSerializationError, UnicodeError):
            return encodable(self).model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        try:
            return cls.model_validate_json(data, context={"stored": True})
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"] == ("format_version",) and isinstance(first["input"], int):
                raise TooNewError(
                    f"{origin} has format version {first['input']}; upgrade kernelwatch to read it"
                ) from error
            place = ".".join(map(str, first["loc"]))
            if isinstance(lacking := first.get("ctx", {}).get("error"), UnknownKeyError):
                raise TooNewError(lacking.as_too_new(place)) from error
            detail = f"{place}: {first['msg']}" if place else first["msg"]
            raise CorruptError(f"{origin} is not a valid {cls.__name__} ({detail})") from error


DocumentT = TypeVar("DocumentT", bound=Document)


class Section(BaseModel):
    """A table of the settings file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in table:
                if key not in cls.model_fields:
                    raise UnknownKeyError(key, cls.model_fields)
        return table


def six_digits(value: float) -> float:
    """As many as a stored measurement is worth."""
    return float(f"{value:.6g}")


def settings_folder(info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    return folder


def is_stored(info: ValidationInfo) -> bool:
    """Settings inside a stored plan must open even if a later release would refuse them in a file."""
    return bool(info.context and info.context.get("stored"))


def _beside_settings(path: str, info: ValidationInfo) -> str:
    return str(settings_folder(info) / Path(path).expanduser())


def valid_name(name: str) -> str:
    # A name becomes part of task ids, store keys and Kubernetes labels.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]{0,28}[a-z0-9])?", name):
        raise ValueError(f"{name!r} must be 1 to 30 lower-case letters and digits, with - or _ between them")
    return name


SettingsPath = Annotated[str, AfterValidator(_beside_settings)]
Name = Annotated[str, AfterValidator(valid_name)]
