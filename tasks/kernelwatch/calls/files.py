"""The JSON files in a workload's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from kernelwatch.calls.model import MOST_JSON_BYTES, Argument, LeftOut, Sha256, UnfitError
from kernelwatch.support.errors import CorruptError, UsageError, file_error
from kernelwatch.support.records import Document, DocumentT, Record

CALL_FILE, TENSOR_FILE, TALLIES = "call.json", "tensors.safetensors", "tally-*.json"
MAIN = "main"
_MOST_TALLY_BYTES = 64 * 2**20


class Place(Record):
    strides: list[NonNegativeInt]
    offset: NonNegativeInt


class Form(Record):
    shape: list[NonNegativeInt]
    dtype: str
    integers: list[int] | None = None


class Passed(Record):
    arguments: list[Argument]
    keywords: dict[str, Argument]
    overwritten: list[str] = []
    updated: list[str] = []
    gradients: list[str] = []
    backward: str = ""


class CallFile(Document):
    format_version: Literal[1] = 1
    origin: dict[str, str]
    device: str
    arguments: list[Argument]
    keywords: dict[str, Argument]
    written: list[str]
    calls: dict[str, dict[str, Place]]
    # Without these, its case names the op, and its tensors' file gives their forms.
    slot: str | None = None
    forms: dict[str, Form] | None = None
    sha256: Sha256 | None = None
    # What a failure's way of calling needs.
    others: dict[str, Passed] = {}
    aliases: list[str] = []
    axis: str | None = None
    may_vary: bool = False
    overwritten: list[str] = []
    updated: list[str] = []
    gradients: list[str] = []
    backward: str = ""


class Counted(Record):
    slot: str
    kind: str
    layer: str
    count: PositiveInt


class Tally(Document):
    """What one process of a capture saw."""

    format_version: Literal[1] = 1
    counted: list[Counted] = []
    left_out: list[LeftOut] = []
    remarks: list[str] = []
    finished: bool = False


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    place, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Whatever is amiss is refused with the file and the cause."""
    try:
        yield
    except OSError as error:
        raise file_error(f"cannot use {file}", error) from error
    except ValidationError as error:
        raise UsageError(f"cannot use {file}: {first_problem(error)}") from error
    except UnfitError as error:
        raise UsageError(f"cannot use {file}: {error}") from error
    except CorruptError as error:
        raise UsageError(str(error)) from error


def read_text(path: Path, most_bytes: int = MOST_JSON_BYTES) -> str:
    with blaming(path):
        if path.stat().st_size > most_bytes:
            raise UnfitError(f"it is larger than the limit of {most_bytes >> 20} MiB")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise UnfitError("it is not UTF-8 text") from None


def read_document(path: Path, kind: type[DocumentT]) -> DocumentT:
    text = read_text(path, _MOST_TALLY_BYTES if kind is Tally else MOST_JSON_BYTES)
    with blaming(path):
        return kind.from_bytes(text.encode(), str(path))
