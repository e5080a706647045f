"""A worker under compute-sanitizer, which sees the stray reads that guard bands cannot."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing.connection import Pipe

from kernelwatch.measuring.processes import python_command
from kernelwatch.results import CaseResult, Fault, Gate, Skip, Status
from kernelwatch.support.redaction import redact

_ERROR = re.compile(r"^=+ (Invalid .*)\n=+ +(at .*)", re.MULTILINE)
# After either, it lets the program run on unchecked.
_GAVE_UP = re.compile(r"^=+ (Internal Sanitizer Error|Error: Device not supported).*", re.MULTILINE)
_STRAY_READ = "kernelwatch.calls.making.stray_read"


class PlantedFault:
    """A process of its own, since the sanitizer ends the one in which it finds a fault. It idles until it is asked."""

    def __init__(self) -> None:
        self._report = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, self._go = Pipe(duplex=False)
        with theirs:
            self._process = subprocess.Popen(
                python_command(None, True, _STRAY_READ, str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=self._report,
                stderr=self._report,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def why_missed(self, seconds: float) -> str:
        """Empty if the sanitizer catches it."""
        with suppress(BrokenPipeError):  # Its report says why it has ended.
            self._go.send(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._report.seek(0)
        report = self._report.read().decode(errors="replace")
        self.close()
        return "" if _ERROR.search(report) else f"compute-sanitizer missed a planted stray read: {gist(report)}"

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._go.close()
        self._report.close()


def gist(report: str) -> str:
    return " ".join(redact(report).replace("=", "").split()).removeprefix("COMPUTE-SANITIZER ")[:300] or "no output"


def add_findings(result: CaseResult, report: str) -> bool:
    """Whether the sanitizer is still checking.

    It ends a launch at its first stray access, which the worker can only take for a crash.
    """
    errors, gave_up = _ERROR.findall(report), _GAVE_UP.search(report)
    if errors and result.status is not Status.NOT_RUN:
        result.status, result.faults = Status.FAIL, [Fault.OUT_OF_BOUNDS]
        result.message = f"compute-sanitizer: {' '.join(errors[0])}"
    elif gave_up and result.status is Status.PASS:
        result.status, result.skip = Status.NOT_RUN, Skip.HARDWARE
        result.message = f"compute-sanitizer did not check this call: {gist(gave_up[0])}"
    if result.status is not Status.NOT_RUN:
        name = "stray accesses under compute-sanitizer"
        result.gates.append(Gate(name=name, value=len(errors), limit=0, fault=Fault.OUT_OF_BOUNDS))
    return not gave_up
