"""The known failures that people have marked or renewed in a store, as a log. Each entry holds all that stands."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.history.logs import append_after, numbered_entries
from kernelwatch.settings.known import Listed
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Document

_FOLDER = "known"


class KnownChange(Document):
    format_version: Literal[1] = 1
    what: str
    by: str
    at: datetime
    marked: list[Listed]


class Marked(NamedTuple):
    listed: list[Listed]
    key: str | None
    warnings: list[str]


def read_marked(store: Store) -> Marked:
    """A torn entry leaves nothing excused, since the one before it may hold what was taken back."""
    for key in numbered_entries(store, _FOLDER, 1):
        if change := read_if_sound(store, key, KnownChange):
            return Marked(change.marked, key, [])
        lost = f"{store.locate(key)} is torn or gone, so restore it, or mark and renew the known failures again."
        return Marked([], key, [lost])
    return Marked([], None, [])


def replace(store: Store, before: Marked, name: str, new: Listed | None, what: str, by: str) -> None:
    marked = [*(each for each in before.listed if each.name != name), *filter(None, [new])]
    change = KnownChange(what=what, by=by, at=datetime.now(UTC), marked=marked)
    if not append_after(store, _FOLDER, change, before.key):
        raise UsageError("someone else has just changed the known failures; look, then try again")


def changes(store: Store, limit: int | None = None) -> Iterator[KnownChange]:
    """Newest first."""
    return filter(None, (read_if_sound(store, key, KnownChange) for key in numbered_entries(store, _FOLDER, limit)))
