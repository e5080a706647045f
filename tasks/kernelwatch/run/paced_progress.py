"""Stores a check's progress in batches, since an object for each case would be most of a store."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from kernelwatch.results import Progress
from kernelwatch.support.errors import KernelwatchError

_AT_ONCE, _REDS_AT_ONCE = 10, 20
_LEAST_SECONDS, _SHARE_OF_THE_CHECK = 2, 0.02


class PacedProgress:
    """The first few and the first red cases are written at once. The rest waits two seconds, or 2% of the check."""

    def __init__(self, write: Callable[[int, Progress], None]) -> None:
        self._write, self._lock = write, threading.RLock()
        self._pending: Progress | None = None
        self._timer: threading.Timer | None = None
        self._written = self._reds = 0
        self._started = time.monotonic()

    def add(self, progress: Progress) -> None:
        with self._lock:
            self._pending = self._pending.then(progress) if self._pending else progress
            is_red = bool(progress.case and progress.case.status.is_red)
            self._reds += is_red
            if self._written < _AT_ONCE or (is_red and self._reds <= _REDS_AT_ONCE):
                self._flush()
            elif self._timer is None:
                seconds = max(_LEAST_SECONDS, _SHARE_OF_THE_CHECK * (time.monotonic() - self._started))
                self._timer = threading.Timer(seconds, self._flush_quietly)
                self._timer.daemon = True
                self._timer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush_quietly()

    def _flush_quietly(self) -> None:
        with suppress(KernelwatchError):  # The writer raises it again, to the check itself.
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            pending, self._pending, self._timer = self._pending, None, None
            if pending:
                self._written += 1
                self._write(self._written - 1, pending)
