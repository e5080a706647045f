"""Runs a `repro.py`: 1 while the bug is there, 0 once it is fixed, and 2 if the script cannot tell."""

import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch

from .expected import Expected
from .functions import distrust_stale_bytecode
from .internals import InternalsError
from .saved_call import MalformedError, SavedCall, SavedCaller
from .stage import RefusedError
from .ways import WAYS
from .witness import KernelFaultError, NotTheKernelError, Witness

HERE = "--here"
_CHILD = "--child"
_MOST_TRIES, _TRYING_SECONDS = 50, 1
_OWN_STATUS = 100  # Added to the child's, so that a kernel which ends the process is not taken for a verdict.


class _Faults(Witness):
    passes_on = (ImportError, MalformedError)

    def __init__(self, device: torch.device) -> None:
        self.device, self.disturbed = device, set()
        self.found: list[str] = []

    def gate(self, name: str, value: float, limit: float, fault: str = "mismatch", where: str = "") -> None:
        if not value <= limit:
            self.found.append(f"{name} is {value:.4g}{f' at {where}' * bool(where)} (limit {limit:.4g})")


def main(
    script: str, load: Callable[[], Any], way: str, may_refuse: bool, seconds: int, under: Sequence[str] = ()
) -> NoReturn:
    """The call is made in a child process, since it may abort or hang. `--here` makes it in this one, for debuggers."""
    if HERE in sys.argv or _CHILD in sys.argv:
        status = _attempt(Path(script).parent, load, way, may_refuse, seconds * (_CHILD in sys.argv))
        if HERE in sys.argv:
            sys.exit(status)
        sys.stdout.flush()
        os._exit(_OWN_STATUS + status)
    if under:
        _require_sanitizer(under)
    ended = subprocess.run([*under, sys.executable, script, _CHILD]).returncode
    if ended - _OWN_STATUS in (0, 1, 2):
        sys.exit(ended - _OWN_STATUS)
    print("BUG:", f"no answer in {seconds} s" if ended == -signal.SIGALRM else f"the process died with status {ended}")
    sys.exit(1)


def _require_sanitizer(under: Sequence[str]) -> None:
    planted = [*under, sys.executable, "-P", str(Path(__file__).with_name("stray_read.py"))]
    done = subprocess.run(planted, capture_output=True, text=True, errors="replace")
    if "= Invalid " not in (said := done.stdout + done.stderr):
        print(f"{said}Cannot tell: compute-sanitizer missed a planted stray read.")
        sys.exit(2)


def _attempt(folder: Path, load: Callable[[], Any], way: str, may_refuse: bool, seconds: int) -> int:
    distrust_stale_bytecode()
    os.environ.setdefault("TRITON_ALWAYS_COMPILE", "1")  # Its cache misses some edits too.
    try:
        saved = SavedCall(folder)
        expected, faults = Expected(folder, saved.device), _Faults(saved.device)
        caller = SavedCaller(saved, load(), faults, way, expected.returned)
        caller.forms = expected.forms
        # Freed at once, so that a stray read of the allocator's spare memory finds NaN.
        [torch.full((2**17,), torch.nan, device=saved.device) for _ in range(64)]
    except Exception as error:
        print(f"Cannot tell: {error}")
        return 2
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", message=".*deterministic.*")
    if not faults.on_gpu:
        torch.set_num_threads(1)
    deadline = 0.0
    try:
        for _ in range(_MOST_TRIES):  # A race does not show on every call.
            signal.alarm(seconds)
            with (stage := caller.stage()).allowing_refusal(may_refuse):
                outputs = WAYS[way](stage)
            stage.audit()
            faults.found += expected.faults(outputs)
            deadline = deadline or time.monotonic() + _TRYING_SECONDS  # The first call may compile for longer.
            if faults.found or time.monotonic() > deadline:
                break
    except RefusedError as error:
        print(f"The call was {error}" + ", as it may be." * (not faults.found))
    except KernelFaultError as error:
        traceback.print_exception(error.__cause__ or error)
        faults.found.append(str(error))
    except Exception as error:
        if not isinstance(error, ImportError | MalformedError | InternalsError | NotTheKernelError):
            traceback.print_exc()
        print(f"Cannot tell: {error}")
        return 2
    if not (faults.found or expected.recurred):
        print("Cannot tell: alone, this call was right when it was saved too. It failed after others, or by chance.")
        return 2
    print(*[f"BUG: {fault}" for fault in faults.found] or ["Fixed."], sep="\n")
    return int(bool(faults.found))
