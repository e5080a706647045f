"""Holds a call's outputs to `expected.json` and `expected.safetensors`, which are what the oracle gave."""

import ctypes
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .closeness import as_integers, differing_rows, measure
from .saved_call import MOST_JSON_BYTES, Placed, SavedCall, Tensors, read_json, read_tensors, reading


def digest(outputs: Tensors) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(outputs):
        values = outputs[name].contiguous().cpu()
        sha256.update((ctypes.c_char * values.nbytes).from_address(values.data_ptr()))  # torch may lack NumPy.
    return sha256.hexdigest()


class WrongFormError(Exception):
    pass


class Replay(SavedCall):
    def __init__(self, folder: Path, banded: bool = True) -> None:
        super().__init__(folder, banded)
        self._path = folder / "expected.json"
        self._document, self._expected = read_json(self._path), read_tensors(folder / "expected.safetensors")
        self.recurred = bool(self._read("recurred"))

    def outputs(self, tensors: Tensors, result: Any) -> Tensors:
        """Copies, by name."""
        with reading(self._path, MOST_JSON_BYTES):
            sources = [
                (name, tensors[key] if source == "argument" else None, key)
                for name, (source, key) in self._document["outputs"].items()
            ]
        try:
            found = {
                name: written if written is not None else result if key is None else result[key]
                for name, written, key in sources
            }
            return {name: output.clone(memory_format=torch.contiguous_format) for name, output in found.items()}
        except (TypeError, LookupError, AttributeError) as error:
            raise WrongFormError(
                f"it returned {type(result).__name__}, which does not hold its outputs as it should"
            ) from error

    def faults(self, tensors: Placed, result: Any) -> list[str]:
        """All that is wrong after a call of the main tensors."""
        outputs = self.outputs(tensors, result)
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        forms = {name: [str(output.dtype), list(output.shape)] for name, output in outputs.items()}
        if forms != self._read("forms"):
            return [f"the outputs are {forms}, not {self._read('forms')}"]
        faults = list(tensors.damage(self.written))
        with reading(self._path, MOST_JSON_BYTES):
            for index, check in enumerate(self._document["checks"]):
                faults += self._check(outputs[check["output"]].as_strided(*check["view"]), check, index)
        if not faults and digest(outputs) == self._read("wrong_sha256"):
            faults.append("the outputs have the very bits that were found to be wrong")
        return faults

    def leaks(self, index: int, alone: Tensors, beside: Tensors) -> list[str]:
        """The outputs that changed with their neighbours, in that one of the other calls."""
        faults = []
        for name, mask in self._under(f"kept-{index}").items():
            if beside[name].shape != alone[name].shape:
                raise WrongFormError(f"{name} changed its shape")
            kept = as_integers(beside[name]).where(mask, as_integers(alone[name])).view(alone[name].dtype)
            if count := int(differing_rows(kept, alone[name]).sum()):
                faults.append(f"{count} rows of {name} changed, though only their neighbours' inputs did")
        return faults

    def _read(self, key: str) -> Any:
        with reading(self._path, MOST_JSON_BYTES):
            return self._document[key]

    def _under(self, prefix: object) -> Tensors:
        named = ((key.partition("/"), tensor) for key, tensor in self._expected.items())
        return {name: tensor.to(self.device) for (first, _, name), tensor in named if first == str(prefix)}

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
            (places := closeness.places[group]).limits = of_each
            closeness.worst[group], limits[group] = places.worst(), places.worst_limit()
        for group, (value, where) in closeness.worst.items():
            if value > limits[group]:
                yield f"{name}: {group} error {value:.3g}, limit {limits[group]:.3g} {where}".rstrip()
