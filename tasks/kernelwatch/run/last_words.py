"""What cannot be put in the store, or not often enough, reaches the launcher as a termination message."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE
from kernelwatch.results import Cause, Problem, Running
from kernelwatch.support.errors import CorruptError, KernelwatchError, StoreError, TooNewError, UsageError
from kernelwatch.support.redaction import redact

CAUSES: dict[type[KernelwatchError], Cause] = {
    StoreError: Cause.STORE_UNREACHABLE,
    TooNewError: Cause.OUTDATED_IMAGE,
    CorruptError: Cause.CORRUPT_RESULT,
    UsageError: Cause.BAD_SETTINGS,
}


class LastWords:
    def __init__(self) -> None:
        self._problem = self._case = self._written = ""
        self._lock = threading.Lock()

    def tell(self, error: KernelwatchError | None) -> None:
        """None takes it back."""
        causes = (cause for kind, cause in CAUSES.items() if isinstance(error, kind))
        self._problem = Problem(cause=next(causes), detail=redact(str(error))[:1000]).model_dump_json() if error else ""
        self._write()

    def is_in(self, current: Running | None) -> None:
        self._case = Running(case=current.case).model_dump_json() if current else ""
        self._write()

    def _write(self) -> None:
        with self._lock, suppress(OSError):  # The disk may be what is full.
            text, path = self._problem or self._case, os.environ.get(TERMINATION_LOG_VARIABLE)
            if path and text != self._written:
                Path(path).write_text(text, encoding="utf-8")
                self._written = text
