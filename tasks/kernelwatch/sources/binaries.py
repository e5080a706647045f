"""What a build's libraries were made for, read from their files with nothing loaded."""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

# nvcc's fat binary: this header and a size, and then one entry for each architecture.
_FAT_HEADER = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_SIZE, _ENTRY = struct.Struct("<Q"), struct.Struct("<H2xIQ12xI8xQ")
_PTX = 1
_SUFFIX_FLAGS = {"a": 1 << 20, "f": 1 << 21}


class GpuCode(NamedTuple):
    architecture: int
    suffix: str
    """Code for sm_120a is for that architecture alone, and code for sm_120f for its generation, even as PTX."""
    is_ptx: bool

    def __str__(self) -> str:
        return f"sm_{self.architecture}{self.suffix}"

    def runs_on(self, card: int) -> bool:
        """The driver compiles plain PTX for any later card, while machine code stays within its generation."""
        if self.suffix == "a":
            return self.architecture == card
        is_portable = self.is_ptx and not self.suffix
        return self.architecture <= card and (is_portable or self.architecture // 10 == card // 10)


def libraries_of(packages: Iterable[str], folders: Iterable[Path]) -> list[Path]:
    """In each package, or the package itself, whichever Python it is for."""
    pairs = [(package, folder) for folder in folders for package in packages]
    found = {
        path for name, folder in pairs for glob in (f"{name}/**/*.so", f"{name}.*so") for path in folder.glob(glob)
    }
    return sorted(path for path in found if path.is_file() and path.stat().st_size)


def other_python(library: Path) -> str | None:
    """The Python that an extension is for, if this one finds no file of that module."""
    module, tag = library.name.partition(".")[0], re.search(r"\.cpython-(\d)(\d+t?)-", library.name)
    if not tag or any(library.with_name(module + suffix).exists() for suffix in EXTENSION_SUFFIXES):
        return None
    return f"{tag[1]}.{tag[2]}"


def gpu_code(library: Path) -> set[GpuCode]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return set(_entries(data))


def _entries(data: mmap.mmap) -> Iterator[GpuCode]:
    at = 0
    while 0 <= (at := data.find(_FAT_HEADER, at)) <= len(data) - len(_FAT_HEADER) - _SIZE.size:
        (size,) = _SIZE.unpack_from(data, at + len(_FAT_HEADER))
        at += len(_FAT_HEADER) + _SIZE.size
        end = min(at + size, len(data))
        while at + _ENTRY.size <= end:
            kind, header, payload, architecture, flags = _ENTRY.unpack_from(data, at)
            if header < _ENTRY.size or at + header + payload > end:  # Those bytes only looked like a header.
                break
            suffix = "".join(letter for letter, flag in _SUFFIX_FLAGS.items() if flags & flag)
            yield GpuCode(architecture, suffix, kind == _PTX)
            at += header + payload
