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

from .expected import Replay, WrongFormError
from .functions import distrust_stale_bytecode
from .internals import InternalsError
from .saved_call import MalformedError

HERE = "--here"
_CHILD = "--child"
_MOST_TRIES, _TRYING_SECONDS = 50, 1
_OWN_STATUS = 100  # Added to the child's, so that a kernel which ends the process is not taken for a verdict.


def main(
    script: str,
    load: Callable[[], Any],
    faults_of: Callable[[Replay, Any], list[str]],
    may_refuse: bool,
    seconds: int,
    under: Sequence[str] = (),
) -> NoReturn:
    """The call is made in a child process, since it may abort or hang. `--here` makes it in this one, for debuggers."""
    if HERE in sys.argv or _CHILD in sys.argv:
        status = _attempt(Path(script).parent, load, faults_of, may_refuse, seconds * (_CHILD in sys.argv), not under)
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


def _attempt(
    folder: Path,
    load: Callable[[], Any],
    faults_of: Callable[[Replay, Any], list[str]],
    may_refuse: bool,
    seconds: int,
    banded: bool,
) -> int:
    distrust_stale_bytecode()
    os.environ.setdefault("TRITON_ALWAYS_COMPILE", "1")  # Its cache misses some edits too.
    try:
        saved, function = Replay(folder, banded), load()
        # Freed at once, so that a stray read of the allocator's spare memory finds NaN.
        [torch.full((2**17,), torch.nan, device=saved.device) for _ in range(64)]
    except Exception as error:
        print(f"Cannot tell: {error}")
        return 2
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", message=".*deterministic.*")
    torch.set_deterministic_debug_mode("warn")  # Fresh memory then holds NaN, and not some earlier right answer.
    if saved.device.type == "cpu":
        torch.set_num_threads(1)
    deadline, faults = 0.0, []
    try:
        for _ in range(_MOST_TRIES):  # A race does not show on every call.
            signal.alarm(seconds)
            faults = faults_of(saved, function)
            deadline = deadline or time.monotonic() + _TRYING_SECONDS  # The first call may compile for longer.
            if faults or time.monotonic() > deadline:
                break
    except (MalformedError, InternalsError, ImportError, MemoryError, torch.OutOfMemoryError) as error:
        print(f"Cannot tell: {error}")
        return 2
    except WrongFormError as error:
        faults = [str(error)]
    except Exception as error:
        traceback.print_exc()
        faults = saved.latest_damage() if may_refuse and _works(saved.device) else [f"it raised {type(error).__name__}"]
        if not faults:
            print("It now refuses this call, which it may.")
    if not (faults or saved.recurred):
        print("Cannot tell: alone, this call was right when it was saved too. It failed after others, or by chance.")
        return 2
    print(*[f"BUG: {fault}" for fault in faults] or ["Fixed."], sep="\n")
    return int(bool(faults))


def _works(device: torch.device) -> bool:
    try:
        return bool(torch.ones(1).to(device).cpu())
    except RuntimeError:
        return False
