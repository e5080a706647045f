"""A store in a local folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from kernelwatch.store.base import Store, Stored, valid_key
from kernelwatch.support.errors import StoreError, StoreRefusedError, is_the_disks_fault
from kernelwatch.support.privacy import create_file


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, key: str, data: bytes) -> bool:
        return self._put(key, data, is_private=False)

    def put_private(self, key: str, data: bytes) -> bool:
        return self._put(key, data, is_private=True)

    def _put(self, key: str, data: bytes, is_private: bool) -> bool:
        path = self.root / valid_key(key)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        with self._explaining("write to"):
            made = [folder for folder in path.parents if not folder.is_dir()]
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                create_file(draft, is_private)
                draft.write_bytes(data)
                _sync(draft)  # Or a power cut could leave the name with half of its bytes.
                os.link(draft, path)  # Atomic like a rename, but never replaces.
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
            for entry in (path, *made):
                _sync(entry.parent)
        return True

    def get(self, key: str) -> bytes | None:
        path = self.root / valid_key(key)
        with self._explaining("read"):
            return path.read_bytes() if path.is_file() else None

    def names(self, folder: str, limit: int | None = None) -> list[str]:
        path = self.root / valid_key(folder)
        with self._explaining("read"):
            found = [entry.name for entry in path.iterdir()] if path.is_dir() else []
        return sorted(name for name in found if not name.startswith("."))[:limit]

    def objects(self, folder: str) -> list[Stored]:
        found = []
        with self._explaining("read"):
            for path in (Path(at, name) for at, _, names in os.walk(self.root / valid_key(folder)) for name in names):
                with suppress(FileNotFoundError):  # A draft, or another prune's.
                    status = path.lstat()
                    modified = datetime.fromtimestamp(status.st_mtime, UTC)
                    found.append(Stored(path.relative_to(self.root).as_posix(), status.st_size, modified))
        return found

    def delete(self, key: str) -> None:
        with self._explaining("delete from"):
            (self.root / valid_key(key)).unlink(missing_ok=True)
        with suppress(OSError):  # Up to one that is not empty. A write may be about to use one near the top.
            for folder in Path(key).parents[:-3]:
                (self.root / folder).rmdir()

    def locate(self, key: str = "") -> str:
        return str(self.root / key)

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = StoreError if is_the_disks_fault(error) else StoreRefusedError
            raise kind(f"cannot {action} the store {self.root}: {error.strerror}") from error
