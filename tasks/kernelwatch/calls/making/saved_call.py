"""Opens a saved call: `call.json` and `tensors.safetensors`. Both are data, and nothing in them is run."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from .call import Argument, Call, Tensors
from .guards import Place
from .stage import Caller, Stage
from .witness import Witness

FORMAT_VERSION = 1
MOST_JSON_BYTES, MOST_FILE_BYTES, MOST_SPAN_BYTES = 2**20, 16 * 2**30, 32 * 2**30
MANNER = ("overwritten", "updated", "gradients", "backward")
"""The fields of a `Call` that most calls leave empty."""
MAIN, DECOYS, MEMBERS = "main", "decoys", "members"


class MalformedError(Exception):
    pass


@contextmanager
def reading(path: Path, most_bytes: int) -> Iterator[None]:
    """Whatever is amiss with this file, or with what it holds, names the file."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        if path.stat().st_size > most_bytes:
            raise ValueError(f"it is larger than the limit of {most_bytes >> 20} MiB")
        yield
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise MalformedError(f"cannot use {path}: {cause}") from error


def read_json(path: Path) -> Any:
    with reading(path, MOST_JSON_BYTES):
        document = json.loads(path.read_bytes())
        if document["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format version is {document['format_version']!r}, not {FORMAT_VERSION}")
        return document


def read_tensors(path: Path) -> Tensors:
    with reading(path, MOST_FILE_BYTES):
        return load_file(path)


def under(prefix: object, tensors: Tensors, device: torch.device) -> Tensors:
    """Those that a file holds as `PREFIX/NAME`."""
    named = ((key.partition("/"), tensor) for key, tensor in tensors.items())
    return {name: tensor.to(device) for (first, _, name), tensor in named if first == str(prefix)}


def _place(values: torch.Tensor, strides: list[int], offset: int) -> Place:
    if len(strides) != values.dim() or not all(type(each) is int and each >= 0 for each in (*strides, offset)):
        raise ValueError(f"strides {strides} and offset {offset} do not suit a tensor of {list(values.shape)}")
    place = Place(strides, offset)
    if (offset + place.span(values.shape)) * values.element_size() > MOST_SPAN_BYTES:
        raise ValueError(f"strides {strides} span more than the limit of {MOST_SPAN_BYTES >> 30} GiB")
    return place


def _as_passed(argument: Argument) -> Argument:
    """JSON has no tuples, and a check passes no lists."""
    return {"value": tuple(argument["value"])} if isinstance(argument.get("value"), list) else argument


class SavedCall:
    """The main call, and any others that its way of calling makes."""

    def __init__(self, folder: Path) -> None:
        document, self.values = read_json(folder / "call.json"), read_tensors(folder / "tensors.safetensors")
        with reading(folder / "call.json", MOST_JSON_BYTES):
            self.device = torch.device(document["device"])
            self.aliases: list[str] = document.get("aliases", [])
            self.axis: str | None = document.get("axis")
            self.written: list[str] = list(document["written"])
            self.manners: dict[str, dict[str, Any]] = {}
            self.may_vary: bool = document.get("may_vary", False)
            self.places: dict[str, dict[str, Place]] = {}
            self.passed: dict[str, tuple[list[Argument], dict[str, Argument]]] = {}
            for call, places in ({MAIN: document["calls"][MAIN]} | document["calls"]).items():
                for key in {f"{call}/{name}" for name in places} - self.values.keys():
                    raise ValueError(f"it names the tensor {key}, which tensors.safetensors lacks")
                self.places[call] = {name: _place(self.values[f"{call}/{name}"], **at) for name, at in places.items()}
                passed = document.get("others", {}).get(call, document)
                keywords = {key: _as_passed(each) for key, each in passed["keywords"].items()}
                self.passed[call] = list(map(_as_passed, passed["arguments"])), keywords
                self.manners[call] = {key: passed[key] for key in MANNER if key in passed}


class SavedCaller(Caller):
    def __init__(
        self,
        saved: SavedCall,
        function: Callable[..., Any],
        trial: Witness,
        way: str,
        returned: list[str],
        name: str = MAIN,
    ) -> None:
        self._saved, self._name, self.function, self.trial, self.way = saved, name, function, trial, way
        self.aliases, self.axis, self.may_vary = saved.aliases, saved.axis, saved.may_vary
        self._call = Call(*saved.passed[name], returned, saved.written, **saved.manners[name])

    def stage(self) -> Stage:
        """Made anew each time."""
        return Stage(self, {name: x for name, x in self._under(self._name).items() if name not in self._call.written})

    def call(self, tensors: Tensors) -> Tensors:
        return self._call.make(self.function, tensors)

    def buffers(self) -> Tensors:
        return {name: self._saved.values[f"{self._name}/{name}"].to("meta") for name in self._call.written}

    def place(self, name: str, like: torch.Tensor) -> Place:
        return self._saved.places[self._name][name]

    def own_decoys(self) -> Tensors:
        return self._under(DECOYS)

    def members(self, axis: str) -> Tensors:
        return self._under(MEMBERS)

    def other_calls(self) -> Iterator[Stage]:
        for name in (name for name in self._saved.places if name != MAIN):
            yield SavedCaller(self._saved, self.function, self.trial, self.way, list(self._call.returned), name).stage()

    def _under(self, prefix: str) -> Tensors:
        return under(prefix, self._saved.values, self._saved.device)
