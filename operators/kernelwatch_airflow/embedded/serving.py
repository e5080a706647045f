"""Airflow's services, for `serve` and `ui`. Not `airflow standalone`, whose log servers listen on every interface."""

import os
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from kernelwatch.settings import settings_file
from kernelwatch.support.errors import Exit, KernelwatchError, UsageError
from kernelwatch_airflow.embedded.commentary import Commentary
from kernelwatch_airflow.embedded.instance import Instance
from kernelwatch_airflow.embedded.processes import run_job, start_service

_POLL_SECONDS = 0.5
_LARGEST_LOG = 50 * 2**20
_QUIET = "--skip-serve-logs"


def serve(instance: Instance, say: Callable[[str], None]) -> NoReturn:
    request = instance.request
    _require_free_port(request.port or 0)
    say(f"Airflow is starting at {request.address}")
    commentary, applied = Commentary(instance, say), _settings_text(instance)
    services = {"API server": start_service(instance, "api-server")}
    if run_job(instance, "sync"):  # Or the scheduler would fire the schedule that the last command had.
        raise KernelwatchError(f"the DAGs could not be loaded; Airflow's log is {instance.log}")
    services |= {name: start_service(instance, name, _QUIET) for name in ("scheduler", "triggerer")}

    seen, is_ready = applied, False
    while True:
        time.sleep(_POLL_SECONDS)
        for name in (name for name, service in services.items() if service.poll() is not None):
            raise KernelwatchError(f"Airflow's {name} stopped; its log is {instance.log}")
        if not is_ready and (is_ready := _answers(request.port or 0)):
            commentary.ready()
            services["DAG processor"] = start_service(instance, "dag-processor")
        before, seen = seen, _settings_text(instance)
        if seen == before != applied:  # An editor may take more than one write.
            applied = seen
            _follow_edit(instance, commentary)
        if is_ready:
            commentary.runs()
        _rotate(instance.log)


def _follow_edit(instance: Instance, commentary: Commentary) -> None:
    status = run_job(instance, "follow", follows_file=True)
    if status == Exit.GREEN:
        commentary.edited()
    elif status == Exit.USAGE:
        commentary.unsound((instance.folder / "problem.txt").read_text())
    else:
        commentary.unsound(f"the DAGs could not be loaded; Airflow's log is {instance.log}")


def _settings_text(instance: Instance) -> bytes | None:
    named = instance.request.settings_file
    try:
        return path.read_bytes() if (path := settings_file(Path(named) if named else None)) else None
    except OSError:
        return None


def _require_free_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another --port"
        ) from error


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _rotate(log: Path) -> None:
    """The services keep it open, and append."""
    if log.exists() and log.stat().st_size > _LARGEST_LOG:
        shutil.copyfile(log, log.with_suffix(".log.1"))
        os.truncate(log, 0)
