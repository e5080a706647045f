"""What a worker prints, passed on with no secret in it."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernelwatch.support.redaction import redact, withhold_values
from kernelwatch.support.scratch import scratch_prefix
from kernelwatch.support.stacks import ASKING_SIGNAL, latest_stack_file, readable, stack_file

CASE_LOG_CHARACTERS = 4000
_READ_BYTES = 64 * 1024
_STACK_SECONDS = 0.3


class WorkerLog:
    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix=scratch_prefix(), suffix=".log")  # noqa: SIM115
        self._on_output = on_output
        self.path = Path(self._file.name)
        self._stack, self._latest = stack_file(self.path), latest_stack_file(self.path)
        self.of_case = ""
        self.is_private = False
        """The worker has had a user's tensors, and so might print them at any later time."""

    def drain(self, whole_lines: bool) -> None:
        """A worker that lives may be in the middle of a line, and half a secret would not be recognised."""
        data = self._file.read()
        if whole_lines:
            unfinished = len(data.rpartition(b"\n")[2])
            self._file.seek(-unfinished, 1)
            data = data[: len(data) - unfinished]
        if text := redact(data.decode(errors="replace"))[-_READ_BYTES:]:
            text = withhold_values(text) if self.is_private else text
            self.of_case = (self.of_case + text)[-CASE_LOG_CHARACTERS:]
            self._on_output(text)

    def ask_for_stack(self, process: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(process, ASKING_SIGNAL)
            time.sleep(_STACK_SECONDS)

    def take_stack(self) -> str:
        """Of a worker that has ended."""
        if stack := _take(self._stack):
            self._on_output(f"The worker's last stack:\n{stack}\n")
        return stack

    def take_latest_stack(self, asked: bool = False) -> str:
        """One that the worker has noted since the last time, or the one that it was asked for."""
        latest = _take(self._latest)
        return (asked and _take(self._stack)) or latest

    def close(self) -> None:
        self._stack.unlink(missing_ok=True)
        self._latest.unlink(missing_ok=True)
        self._file.close()


def _take(file: Path) -> str:
    if not file.exists():
        return ""
    dump = file.read_text(errors="replace")
    file.unlink(missing_ok=True)
    return redact(readable(dump))
