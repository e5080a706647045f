"""Runs the user's command, and leaves its streams and its exit status alone."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from kernelwatch.calls.capture.growing import CaptureRequest
from kernelwatch.calls.capture.request import sought
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError

_STARTUP = Path(__file__).with_name("startup")


def run_captured(command: Sequence[str], request: CaptureRequest, settings: Settings) -> int:
    """Returns the exit status as a shell would give it."""
    variables = {
        "KERNELWATCH_CAPTURE": request.model_dump_json(),
        # A module that imports torch is still loading when the capture starts, so these are awaited from the outset.
        "KERNELWATCH_CAPTURE_MODULES": " ".join({each.module_ending for each in sought(settings)}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])),
    }
    try:
        process = subprocess.Popen(command, env=os.environ | variables, close_fds=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not os.isatty(0):  # A terminal has sent its interrupt to the command too.
            process.send_signal(number)

    with ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            undo.callback(signal.signal, number, signal.signal(number, pass_on))
        status = process.wait()
    return status if status >= 0 else 128 - status
