"""Reads a hand-written list of shapes."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, NonNegativeInt

from kernelwatch.support.records import Section
from kernelwatch.workloads.files import blaming, read_text
from kernelwatch.workloads.model import MOST_CALLS, Argument, Call, Tensor, UnfitError, Workload, safe_name


class _Entry(Section):
    slot: str
    shapes: dict[str, list[NonNegativeInt]] = Field(min_length=1)
    name: str | None = None
    dtypes: dict[str, str] = {}
    keywords: dict[str, JsonValue] = {}
    count: float = Field(default=1, gt=0)


class _List(Section):
    format_version: Literal[1] = 1
    calls: list[_Entry] = Field(min_length=1, max_length=MOST_CALLS)


def read_shape_list(path: Path) -> Workload:
    text = read_text(path)
    with blaming(path):
        try:
            entries = _List.model_validate(tomllib.loads(text)).calls
        except tomllib.TOMLDecodeError as error:
            raise UnfitError(f"it is not valid TOML: {error}") from error
    calls: dict[tuple[str, str], Call] = {}
    for number, entry in enumerate(entries, 1):
        with blaming(place := f"{path}, call {number}"):
            call = _call(entry, place)
            if (first := calls.setdefault((call.slot, call.name), call)) is not call:
                if first.digest != call.digest:
                    raise UnfitError(f"another call is named {call.name}")
                first.count += call.count
    return Workload(name=path.stem, calls=list(calls.values()))


def _call(entry: _Entry, place: str) -> Call:
    for name in entry.dtypes.keys() - entry.shapes.keys():
        raise UnfitError(f"dtypes names {name}, which has no shape")
    for name in entry.keywords.keys() & entry.shapes.keys():
        raise UnfitError(f"{name} is both a shape and a keyword")
    call = Call(
        name="",
        slot=entry.slot,
        keywords={name: Argument(tensor=name) for name in entry.shapes}
        | {name: Argument(value=value) for name, value in entry.keywords.items()},
        tensors={
            name: Tensor(name=name, shape=shape, dtype=entry.dtypes.get(name)) for name, shape in entry.shapes.items()
        },
        described_in=place,
        count=entry.count,
    )
    sizes = "x".join(map(str, entry.shapes[min(entry.shapes)]))
    call.name = safe_name(entry.name or f"{sizes}-{call.digest[:8]}")
    call.layer = entry.name or call.name
    return call
