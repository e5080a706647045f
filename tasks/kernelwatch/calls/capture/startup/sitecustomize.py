"""Starts a capture once this process has imported torch. Until then it costs nothing."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_capture: Any = None
_is_starting = False


def _after_import(imported: str) -> None:
    global _capture, _is_starting
    if _capture:
        _capture.interception.look_again()
    elif imported == "torch" and not _is_starting:
        _is_starting = True
        try:
            session = import_module("kernelwatch.calls.capture.session")
            _capture = session.record_until_exit(os.environ["KERNELWATCH_CAPTURE"])
        except Exception as error:  # The model must run all the same.
            _give_up(error)


def _give_up(error: Exception) -> None:
    print(f"kernelwatch: nothing is captured from {sys.executable}: {error}", file=sys.stderr)


def _run_the_one_that_this_hides() -> None:
    ours = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    with suppress(ModuleNotFoundError):
        import_module(__name__)
    sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _run_the_one_that_this_hides()
if __name__ == "sitecustomize" and "KERNELWATCH_CAPTURE" in os.environ:
    try:
        from kernelwatch.support.after_import import AfterImport
    except ImportError:
        _give_up(ImportError("install kernelwatch for that Python too"))
    else:
        AfterImport({"torch", *os.environ["KERNELWATCH_CAPTURE_MODULES"].split()}, _after_import)
