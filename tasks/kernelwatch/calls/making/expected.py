"""Holds a call's outputs to `expected.json` and `expected.safetensors`, which are what the reference gave."""

import ctypes
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .call import Tensors
from .closeness import measure
from .saved_call import MOST_JSON_BYTES, read_json, read_tensors, reading, under


def digest(outputs: Tensors) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(outputs):
        values = outputs[name].contiguous().cpu()
        sha256.update((ctypes.c_char * values.nbytes).from_address(values.data_ptr()))  # torch may lack NumPy.
    return sha256.hexdigest()


class Expected:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._path, self._device = folder / "expected.json", device
        self._document, self._tensors = read_json(self._path), read_tensors(folder / "expected.safetensors")
        with reading(self._path, MOST_JSON_BYTES):
            self.recurred = bool(self._document["recurred"])
            self.returned = [name for name, (source, _) in self._document["outputs"].items() if source == "result"]
            self.forms = {name: (dtype, shape) for name, (dtype, shape) in self._document["forms"].items()}

    def faults(self, outputs: Tensors) -> list[str]:
        outputs = {name: output.clone(memory_format=torch.contiguous_format) for name, output in outputs.items()}
        faults: list[str] = []
        with reading(self._path, MOST_JSON_BYTES):
            for index, check in enumerate(self._document["checks"]):
                faults += self._check(outputs[check["output"]].as_strided(*check["view"]), check, index)
            if not faults and digest(outputs) == self._document["wrong_sha256"]:
                faults.append("the outputs have the very bits that were found to be wrong")
        return faults

    def _under(self, prefix: object) -> Tensors:
        return under(prefix, self._tensors, self._device)

    def _check(self, actual: torch.Tensor, check: dict[str, Any], index: int) -> Iterator[str]:
        name, tensors = check["output"], self._under(index)
        if count := int((~actual.float().isfinite()).sum()):
            yield f"{name} has {count} NaN or infinite values"
        if "radius" in tensors:
            if count := int(((actual.float() - tensors["expected"]).abs() > check["limit"] * tensors["radius"]).sum()):
                yield f"{name} has {count} wrong values"
            return
        closeness, limits = measure(actual, **tensors), dict(check["limits"])
        for group, of_each in self._under(f"limits-{index}").items():
            places = closeness.places[group]
            places.limits = of_each.to(places.errors.device)
            closeness.worst[group], limits[group] = places.worst(), places.worst_limit()
        for group, (value, where) in closeness.worst.items():
            if value > limits[group]:
                yield f"{name}: {group} error {value:.3g}, limit {limits[group]:.3g} {where}".rstrip()
