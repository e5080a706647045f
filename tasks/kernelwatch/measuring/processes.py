"""Starts and ends the processes of workers."""

import multiprocessing.forkserver
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import ModuleType
from typing import cast

from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.sources.python import Python
from kernelwatch.support.errors import UsageError
from kernelwatch.support.sanitizer import PROGRAM, find_sanitizer, sanitizer_command

Started = tuple[BaseProcess, Connection]

# Named, never imported here: they need torch.
_WORKER, _PRELOAD = "kernelwatch.worker.serve", "kernelwatch.worker.preload"
_ONE_THREAD = threading.Lock()


def start_fork_server(profile: Profile) -> None:
    """Forked from a server that has imported torch but never touched CUDA, a worker starts in a moment.

    This returns at once, so the import can go on beside whatever else a check must do first.
    """
    multiprocessing.set_forkserver_preload([_WORKER, _PRELOAD] if profile is Profile.NIGHTLY else [_WORKER])
    with _main_hidden(), suppress(ChildProcessError):  # `start_process` explains that.
        multiprocessing.forkserver.ensure_running()


def start_process(job: Job, log: Path, sanitizer_log: Path | None) -> Started:
    start_fork_server(job.profile)
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(job, theirs, log, dict(os.environ), sanitizer_log))
    try:
        with _main_hidden():
            process.start()
    except (AssertionError, ChildProcessError) as error:  # A daemon, or a fork of a process that has checked.
        raise UsageError(
            "a worker cannot be started from this child process; use threads, or a ProcessPoolExecutor with spawn"
        ) from error
    theirs.close()
    return process, ours


def end_process(process: BaseProcess, connection: Connection) -> None:
    process.kill()
    with suppress(ProcessLookupError):
        os.killpg(cast(int, process.pid), signal.SIGKILL)
    exit_code(process, 30)
    connection.close()


def exit_code(process: BaseProcess, seconds: float = 0) -> int | None:
    """It can be read only once, and a start in another thread reads those of all processes that have ended."""
    wait([process.sentinel], seconds)
    with _ONE_THREAD:
        return process.exitcode


def _serve(job: Job, connection: Connection, log: Path, variables: dict[str, str], sanitizer_log: Path | None) -> None:
    # The fork server has the environment of the first check that this process made.
    os.environ.clear()
    os.environ.update(variables)
    if sanitizer_log or job.python:
        command = python_command(job.python, bool(sanitizer_log), _WORKER, str(connection.fileno()), str(log))
        _become(command, connection, sanitizer_log or log)
    import_module(_WORKER).serve(job, connection, log)


def python_command(python: Python | None, is_sanitized: bool, module: str, *arguments: str) -> list[str]:
    variables = python.variables if python else {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    sanitizer = sanitizer_command(find_sanitizer() or PROGRAM) if is_sanitized else []
    program = [python.executable if python else sys.executable, "-P", "-m", module, *arguments]
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *sanitizer, *program]


def _become(command: list[str], connection: Connection, output: Path) -> None:
    """Replaces this process, whose job is still to come over `connection`."""
    os.setpgid(0, 0)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.set_inheritable(connection.fileno(), True)
    os.execvp(command[0], command)


@contextmanager
def _main_hidden() -> Iterator[None]:
    """multiprocessing would run the caller's script again in each worker, which needs nothing from it."""
    with _ONE_THREAD:
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main
