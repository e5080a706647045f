"""Hands a request to the embedded Airflow's keeper, a process of its own. This package never imports Airflow."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kernelwatch.settings import Settings
from kernelwatch.settings.loading import settings_file_name
from kernelwatch.support.errors import KernelwatchError, UsageError

_KEEPER = [sys.executable, "-P", "-m", "kernelwatch_airflow.embedded"]


@contextmanager
def keeper(command: str, settings: Settings, file: Path | None, **more: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """The keeper stops when its input ends, as it does even if this process is killed."""
    if find_spec("airflow") is None:
        raise UsageError("this command needs Airflow: install kernelwatch with its [airflow] or [all] extra")
    if re.search(r"\?|%[0-9a-fA-F]{2}", settings.airflow_home):  # Airflow names its database by a URL.
        raise UsageError(f"Airflow cannot live in {settings.airflow_home}; set airflow_home to a path with no ? or %")
    request = {"command": command, "settings": settings.as_written(), "settings_file": settings_file_name(file)}
    output = subprocess.PIPE if command == "run" else None
    with subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, stdout=output, start_new_session=True) as process:
        assert process.stdin
        try:
            process.stdin.write(f"{json.dumps(request | more)}\n".encode())
            process.stdin.flush()
            yield process
        except KeyboardInterrupt:
            process.stdin.write(b"abandoned\n")
            raise
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()
    if process.returncode < 0 and command != "tidy":
        with keeper("tidy", settings, file) as successor:
            successor.wait()
        raise KernelwatchError(f"`kernelwatch {command}` was killed by signal {-process.returncode}")
