"""Folders of small records that only grow, with the newest first in a listing."""

import re
from collections.abc import Iterator
from itertools import islice

from kernelwatch.history.receipts import add_receipt, ever_stored
from kernelwatch.store import Store
from kernelwatch.support.order import newest_first, next_place
from kernelwatch.support.records import Document

_ENTRY = re.compile(r"\d{16}\.json")
_USUALLY_READ = 4
NUMBERED = re.compile(r"\d{6}\.json")
_FIRST_NUMBER = 999_999


def append(store: Store, folder: str, document: Document) -> None:
    while not store.write(f"{folder}/{newest_first(next_place(store.matching(folder, _ENTRY, 1)))}.json", document):
        pass


def entries(store: Store, folder: str) -> Iterator[str]:
    """Their keys."""
    return (f"{folder}/{name}" for name in store.matching(folder, _ENTRY, _USUALLY_READ))


def append_after(store: Store, folder: str, document: Document, newest: str | None) -> bool:
    """For a log of people's decisions, which none may write unseen or lose unnoticed. False if another came first."""
    number = int(newest.rpartition("/")[2].removesuffix(".json")) - 1 if newest else _FIRST_NUMBER
    if is_written := store.write(key := f"{folder}/{number:06d}.json", document):
        add_receipt(store, key)
    return is_written


def numbered_entries(store: Store, folder: str, limit: int | None = None) -> list[str]:
    """The keys that `append_after` wrote, with those that have since gone."""
    return [f"{folder}/{name}" for name in islice(ever_stored(store, folder, NUMBERED), limit)]
