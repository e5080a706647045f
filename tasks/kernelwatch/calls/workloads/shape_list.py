"""Reads a hand-written list of shapes."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, NonNegativeInt

from kernelwatch.calls.files import blaming, read_text
from kernelwatch.calls.model import MOST_CALLS, Argument, SavedCall, SavedTensor, UnfitError, Workload
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Section
from kernelwatch.support.toml import parse_toml

_MOST_BYTES = 16 * 2**20
_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*calls[ \t]*\]\]", re.MULTILINE)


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
    text = read_text(path, _MOST_BYTES)
    with blaming(path):
        if (count := len(_HEADER.findall(text))) > MOST_CALLS:  # Before the seconds that parsing them would take.
            raise UnfitError(f"it holds {count} calls, and the limit is {MOST_CALLS}")
        try:
            entries = _List.model_validate(parse_toml(text)).calls
        except UsageError as error:
            raise UnfitError(str(error)) from error
    calls: dict[tuple[str, str], SavedCall] = {}
    for number, entry in enumerate(entries, 1):
        with blaming(place := f"{path}, call {number}"):
            call = _call(entry, place)
            if (first := calls.setdefault((call.slot, call.layer), call)) is not call:
                if first.digest != call.digest:
                    raise UnfitError(f"another call is named {call.layer}")
                first.count += call.count
    return Workload(name=path.stem, calls=list(calls.values()))


def _call(entry: _Entry, place: str) -> SavedCall:
    for name in entry.dtypes.keys() - entry.shapes.keys():
        raise UnfitError(f"dtypes names {name}, which has no shape")
    for name in entry.keywords.keys() & entry.shapes.keys():
        raise UnfitError(f"{name} is both a shape and a keyword")
    call = SavedCall(
        name="",
        slot=entry.slot,
        keywords={name: Argument(tensor=name) for name in entry.shapes}
        | {name: Argument(value=value) for name, value in entry.keywords.items()},
        tensors={
            name: SavedTensor(name=name, shape=shape, dtype=entry.dtypes.get(name))
            for name, shape in entry.shapes.items()
        },
        described_in=place,
        count=entry.count,
    )
    sizes = "x".join(map(str, entry.shapes[min(entry.shapes)]))
    call.layer = entry.name or f"{sizes}-{call.digest[:8]}"
    return call.named(call.layer)
