"""Reads stored documents, whatever state they are in and whichever release wrote them."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kernelwatch.archive.old_formats.documents import upgrade
from kernelwatch.history import logs
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError
from kernelwatch.support.records import DocumentT

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


def parse(kind: type[DocumentT], data: bytes, origin: str) -> DocumentT:
    document = kind.from_bytes(data, origin)
    upgrade(document, data)
    return document


def read(store: Store, key: str, kind: type[DocumentT]) -> DocumentT | None:
    data = store.get(key)
    return None if data is None else parse(kind, data, store.locate(key))


def read_if_sound(store: Store, key: str, kind: type[DocumentT]) -> DocumentT | None:
    try:
        return read(store, key, kind)
    except CorruptError:
        return None


def newest_sound(store: Store, log: str, kind: type[DocumentT]) -> DocumentT | None:
    return next(filter(None, (read_if_sound(store, key, kind) for key in logs.entries(store, log))), None)


def newest_if_sound(store: Store, log: str, kind: type[DocumentT]) -> DocumentT | None:
    """For where the entry before a torn one would mislead, as with an old owner or an old "safe"."""
    key = next(logs.entries(store, log), None)
    return read_if_sound(store, key, kind) if key else None


def in_threads(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))
