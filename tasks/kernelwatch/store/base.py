"""What every store offers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Document, DocumentT

MARKER_KEY, MARKER = "runs/.store", b"kernelwatch\n"
FIRST_LISTING = 250


def valid_key(key: str) -> str:
    """Refuse a key that could leave the store's folder or prefix."""
    if "\\" in key or not key.isprintable() or any(part in ("", ".", "..") for part in key.split("/")):
        raise UsageError(f"{key!r} is not a valid store key")
    return key


class Stored(NamedTuple):
    key: str
    size: int
    modified: datetime


class Store(ABC):
    @abstractmethod
    def put(self, key: str, data: bytes) -> bool:
        """Write a new object, whole or not at all. False if the key is taken."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """Read an object that `put` wrote. None if there is none."""

    @abstractmethod
    def names(self, folder: str, limit: int | None = None) -> list[str]:
        """The objects and folders directly under `folder`, in ascending order."""

    @abstractmethod
    def objects(self, folder: str) -> list[Stored]:
        """All that lie under `folder`, at any depth."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Only `prune` does this. A key that is gone already is no error."""

    @abstractmethod
    def locate(self, key: str = "") -> str:
        """A path or URI to show to people."""

    def put_private(self, key: str, data: bytes) -> bool:
        """As `put`, but for this user alone. A bucket has no users of ours, and its policy decides."""
        return self.put(key, data)

    def get_uploaded(self, key: str) -> bytes | None:
        """Read an object that another tool wrote. The caller verifies it."""
        return self.get(key)

    def matching(self, folder: str, pattern: re.Pattern[str], expected: int = FIRST_LISTING) -> Iterator[str]:
        """The names that we could have written, in order. Lists no further than the caller reads."""
        limit, last = expected, ""
        while True:
            names = self.names(folder, limit)
            yield from (name for name in names if name > last and pattern.fullmatch(name))
            if len(names) < limit:
                return
            limit, last = 4 * limit, names[-1]

    def write(self, key: str, document: Document) -> bool:
        return self.put(key, document.to_bytes())

    def read(self, key: str, kind: type[DocumentT]) -> DocumentT | None:
        data = self.get(key)
        return None if data is None else kind.from_bytes(data, self.locate(key))

    def require_writable(self) -> None:
        """Raise `StoreError` unless writes are accepted, and never replace an object. Leaves one small marker."""
        self.put(MARKER_KEY, MARKER)
