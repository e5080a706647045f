"""Opens a saved call: `call.json` and `tensors.safetensors`. Both are data, and nothing in them is run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from .closeness import as_integers
from .guards import BAND_BYTES, POISON

FORMAT_VERSION = 1
MOST_JSON_BYTES, MOST_FILE_BYTES, MOST_SPAN_BYTES = 2**20, 16 * 2**30, 32 * 2**30
MAIN, DECOYS = "main", "decoys"
_POISONED_UP_TO_BYTES = 2**30

Tensors = dict[str, torch.Tensor]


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


def _span(values: torch.Tensor, strides: list[int], offset: int) -> int:
    """In bytes, from the start of the storage to the end of the last element."""
    if len(strides) != values.dim() or not all(type(each) is int and each >= 0 for each in (*strides, offset)):
        raise ValueError(f"strides {strides} and offset {offset} do not suit a tensor of {list(values.shape)}")
    last = offset + sum(max(size - 1, 0) * stride for size, stride in zip(values.shape, strides, strict=True))
    if (span := (last + 1) * values.element_size()) > MOST_SPAN_BYTES:
        raise ValueError(f"strides {strides} span more than the limit of {MOST_SPAN_BYTES >> 30} GiB")
    return span


class Placed(Tensors):
    """A call's tensors, each with its own strides and between poisoned bands."""

    real: Tensors
    holds_decoys = False

    def __init__(self, values: Tensors, layouts: dict[str, Any], device: torch.device, band: int) -> None:
        self.values_before, self._bands = values, []
        for name, layout in layouts.items():
            like, span = values[name], _span(values[name], **layout)
            raw = torch.empty(span + 2 * band, dtype=torch.uint8, device=device)
            self._bands += [(name, edge.fill_(POISON)) for edge in (raw[:band], raw[band + span :])]
            inner = raw[band : band + span].view(like.dtype)
            if span <= _POISONED_UP_TO_BYTES:
                raw.fill_(POISON)
            self[name] = inner.as_strided(like.shape, layout["strides"], inner.storage_offset() + layout["offset"])
            once = tuple(slice(None) if stride else slice(1) for stride in layout["strides"])  # It may be expanded.
            self[name][once].copy_(like[once])

    def damage(self, written: list[str]) -> Iterator[str]:
        yield from (f"bytes beside {name} were overwritten" for name, band in self._bands if (band != POISON).any())
        for name in () if self.holds_decoys else self.keys() - set(written):
            if not torch.equal(as_integers(self[name]).cpu(), as_integers(self.values_before[name])):
                yield f"the input {name} was changed"


class SavedCall:
    def __init__(self, folder: Path, banded: bool = True) -> None:
        document, self._values = read_json(folder / "call.json"), read_tensors(folder / "tensors.safetensors")
        self._band = BAND_BYTES * banded
        with reading(folder / "call.json", MOST_JSON_BYTES):
            self.device = torch.device(document["device"])
            self.written: list[str] = list(document["written"])
            self._layouts: dict[str, Any] = {MAIN: document["calls"][MAIN]} | document["calls"]
            for call, layouts in self._layouts.items():
                for name, layout in layouts.items():
                    if f"{call}/{name}" not in self._values:
                        raise ValueError(f"it names the tensor {call}/{name}, which tensors.safetensors lacks")
                    _span(self._values[f"{call}/{name}"], **layout)

    def _of(self, call: str) -> Tensors:
        return {key.partition("/")[2]: x for key, x in self._values.items() if key.partition("/")[0] == call}

    def tensors(self, call: str = MAIN) -> Placed:
        """Made anew each time."""
        self._latest = Placed(self._of(call), self._layouts[call], self.device, self._band)
        return self._latest

    def latest_damage(self) -> list[str]:
        return list(self._latest.damage(self.written))

    def other_calls(self) -> Iterator[Placed]:
        return (self.tensors(call) for call in self._layouts if call != MAIN)

    @contextmanager
    def decoys(self, tensors: Placed, unseen: bool = False) -> Iterator[None]:
        """Other values at the same addresses. With `unseen`, torch's version counter misses the real ones' return."""
        tensors.real = {name: tensor.clone() for name, tensor in tensors.items()}  # They may be read long after this.
        for name, decoy in self._of(DECOYS).items():
            tensors[name].copy_(decoy)
        tensors.holds_decoys = True
        yield
        tensors.holds_decoys = False
        for name, tensor in tensors.items():
            (tensor.data if unseen else tensor).copy_(tensors.real[name])
