"""Runs a check as a subprocess of the Airflow worker."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, Context

from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE, case_in_termination_message, parse_termination_message
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch.settings import Settings
from kernelwatch.store.patience import OUTAGE_SECONDS
from kernelwatch.support.turns import turn_at_gpu
from kernelwatch_airflow.context import name_of_run
from kernelwatch_airflow.links import ReportLink
from kernelwatch_airflow.operators.check import CheckTask
from kernelwatch_airflow.store_access import StoreAccess

_TICK_SECONDS = 0.5


def ends_in_time(process: "subprocess.Popen[str]", seconds: float, termination_log: Path) -> bool:
    """Time in which the check says that it waits for its store does not count, up to the length of one outage."""
    deadline, spare = time.monotonic() + seconds, float(OUTAGE_SECONDS)
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_TICK_SECONDS)
            return True
        if spare > 0 and parse_termination_message(termination_log.read_text(errors="replace")):
            deadline, spare = deadline + _TICK_SECONDS, spare - _TICK_SECONDS
    return False


class LocalKernelOperator(BaseOperator):
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, settings: Settings, kernel: str, target: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings, self.kernel, self.target = settings, kernel, target
        self.run: str | None = None
        self.report_anchor = f"#check-{kernel}-{target}"
        self._group: int | None = None

    def execute(self, context: Context) -> dict[str, str]:
        self.run = name_of_run(context["dag_run"])
        check = CheckTask.open(self.settings, context, self.kernel, self.target)
        attempt = check.new_attempt()
        with turn_at_gpu(self.log.info), tempfile.NamedTemporaryFile("r") as last_words:
            problem = self._run(check.arguments(attempt), check.access, last_words.name)
            problem = parse_termination_message(said := last_words.read()) or problem
            problem.running = case_in_termination_message(said)
        return check.conclude(attempt, Ending(problem=problem), self.log)

    def on_kill(self) -> None:
        if self._group:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)

    def _run(self, arguments: list[str], access: StoreAccess, termination_log: str) -> Problem:
        variables = access.address_variables() | access.credential_variables()
        seconds = self.settings.targets[self.target].deadline_seconds
        too_late = threading.Event()

        def watch() -> None:
            """Also ends the check's helpers, which may hold its output open after it has ended."""
            if not ends_in_time(process, seconds, Path(termination_log)):
                too_late.set()
            self.on_kill()

        with subprocess.Popen(
            [sys.executable, "-P", "-m", "kernelwatch", *arguments],
            env=os.environ | variables | {TERMINATION_LOG_VARIABLE: termination_log},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            self._group = process.pid
            threading.Thread(target=watch, daemon=True).start()
            try:
                for line in process.stdout or ():
                    self.log.info("%s", line.rstrip())
                process.wait()
            finally:
                self.on_kill()
                self._group = None
        if too_late.is_set():
            return Problem(cause=Cause.DEADLINE, detail=f"still running after {seconds} s")
        if process.returncode < 0:
            return Problem(cause=Cause.KILLED, detail=f"by signal {-process.returncode}")
        return Problem(cause=Cause.COMPLETED)
