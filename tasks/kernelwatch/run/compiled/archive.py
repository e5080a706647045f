"""The compilers' folders as one zip file, with a manifest of the builds that filled them."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Document, Record

_MANIFEST = "manifest.json"
_MOST_BYTES = 2**31
# Triton builds cuda_utils first of all, which proves that it can. The others are writes that did not finish.
_LEFT_OUT = ("cuda_utils.*", "tmp.pid_*/*", "*.draft")


class Package(Record):
    source: str | None
    path: str
    """Inside the source's folder, if there is a source."""
    code_sha256: str


class Manifest(Document):
    format_version: Literal[1] = 1
    packages: dict[str, Package]


def files_in(folders: Mapping[str, Path]) -> dict[str, Path]:
    """By their names in an archive. Each name holds a hash of what the file was made from."""
    return {
        f"{name}/{path.relative_to(folder)}": path
        for name, folder in folders.items()
        for path in folder.rglob("*")
        if path.is_file() and not any(map(path.match, _LEFT_OUT))
    }


def pack(manifest: Manifest, files: Mapping[str, Path]) -> bytes:
    if (size := sum(path.stat().st_size for path in files.values())) > _MOST_BYTES:
        raise UsageError(f"it holds {size / 2**30:.1f} GiB, and the limit is {_MOST_BYTES / 2**30:g}")
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, manifest.to_bytes())
        for name, path in files.items():
            archive.writestr(name, path.read_bytes())
    return data.getvalue()


class Archive:
    def __init__(self, data: bytes, origin: str) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self.manifest = Manifest.from_bytes(self._zip.read(_MANIFEST), origin)

    def unpack(self, folders: Mapping[str, Path]) -> None:
        for top, folder in folders.items():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
                self._zip.extractall(staging, [name for name in self._zip.namelist() if name.startswith(f"{top}/")])
                if Path(staging, top).exists():
                    Path(staging, top).rename(folder)  # Whole or not at all, and never over another's files.
