"""Checks users' safetensors files from their headers alone, before any work starts."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from kernelwatch.support.errors import UsageError

FLOAT_TYPES = ("BF16", "F16", "F32")
DTYPES = {
    **{"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "F8_E4M3": "float8_e4m3fn"},
    **{"I64": "int64", "I32": "int32", "U8": "uint8", "BOOL": "bool"},
}
INDEX_TYPES, MOST_INDICES = ("int64", "int32"), 2**16


class Entry(NamedTuple):
    shape: list[int]
    dtype: str


class TensorFile:
    def __init__(self, path: str) -> None:
        self.path = path
        if not Path(path).is_file():
            raise UsageError(f"cannot read {path}: no such file")
        try:
            with safe_open(path, framework="numpy") as file:
                slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                self.entries = {name: Entry(s.get_shape(), s.get_dtype()) for name, s in slices.items()}
        except (OSError, SafetensorError) as error:
            raise UsageError(f"cannot read {path} as safetensors: {error}") from error

    def entry(self, name: str, dtypes: tuple[str, ...]) -> Entry:
        if name not in self.entries:
            some = ", ".join(sorted(self.entries)[:6]) or "nothing"
            raise UsageError(f"{self.path} has no tensor {name!r}; it holds {some}")
        found = self.entries[name]
        if found.dtype not in dtypes or 0 in found.shape:
            raise UsageError(
                f"{self.path}: {name} is {found.dtype} {found.shape}; expected non-empty {' or '.join(dtypes)}"
            )
        return found

    def integers(self, name: str) -> list[int] | None:
        """The values of a short list of indices, which says how other tensors are laid out."""
        shape, dtype = self.entries[name]
        if DTYPES.get(dtype) not in INDEX_TYPES or len(shape) != 1 or shape[0] > MOST_INDICES:
            return None
        with safe_open(self.path, framework="numpy") as file:
            return list(map(int, file.get_tensor(name)))
