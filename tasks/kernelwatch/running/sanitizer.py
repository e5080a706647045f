"""A worker under compute-sanitizer, which sees the stray reads that guard bands cannot."""

import os
import re
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from kernelwatch.results import CaseResult, Fault, Gate, Status
from kernelwatch.support.sanitizer import PROGRAM, find_sanitizer, sanitizer_command

_ERROR = re.compile(r"^=+ (Invalid .*)\n=+ +(at .*)", re.MULTILINE)


def become_sanitized(harness: str, connection: Connection, log: Path, report: Path) -> None:
    """Replaces this process, whose job is still to come over `connection`."""
    os.setpgid(0, 0)
    descriptor = os.open(report, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.set_inheritable(connection.fileno(), True)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = sanitizer_command(find_sanitizer() or PROGRAM)
    os.execvp(command[0], [*command, sys.executable, "-P", "-m", harness, str(connection.fileno()), str(log)])


def add_findings(result: CaseResult, report: str) -> None:
    """The sanitizer ends a launch at its first stray access, which the worker can only take for a crash."""
    if result.status is Status.NOT_RUN:
        return
    errors = _ERROR.findall(report)
    gate = Gate(name="stray accesses under compute-sanitizer", value=len(errors), limit=0, fault=Fault.OUT_OF_BOUNDS)
    result.gates.append(gate)
    if errors:
        result.status, result.faults = Status.FAIL, [Fault.OUT_OF_BOUNDS]
        result.message = f"compute-sanitizer: {' '.join(errors[0])}"
