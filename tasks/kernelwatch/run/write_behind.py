"""Keeps a check's cases running while its store is out."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self

_IN_STEP_SECONDS = 1
_PARTING_SECONDS = 5  # A pod that is told to stop has ten.


class WriteBehind:
    """Makes writes in order. The caller waits for each, so that what has finished outlives it, unless one is late."""

    def __init__(self) -> None:
        self._writes: SimpleQueue[tuple[Callable[[], None], threading.Event] | None] = SimpleQueue()
        self._latest: threading.Event | None = None
        self._failure: Exception | None = None
        # Not an executor's thread, which would keep a check that is told to stop alive until the store was back.
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def add(self, write: Callable[[], None]) -> None:
        """Raises what an earlier write raised."""
        is_in_step = self._latest is None or self._latest.is_set()
        self._latest = threading.Event()
        self._writes.put((write, self._latest))
        if is_in_step:
            self._latest.wait(_IN_STEP_SECONDS)
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._writes.put(None)
        self._thread.join(_PARTING_SECONDS if error else None)
        if self._failure and not error:
            raise self._failure

    def _write_all(self) -> None:
        try:
            for write, done in iter(self._writes.get, None):
                write()
                done.set()
        except Exception as error:
            self._failure = error
