"""Runs a check as a subprocess of the Airflow worker."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

from airflow.sdk import BaseOperator, Context

from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE, parse_termination_message
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch.settings import Settings
from kernelwatch.support.turns import turn_at_gpu
from kernelwatch_airflow.context import name_of_run
from kernelwatch_airflow.links import ReportLink
from kernelwatch_airflow.operators.check import CheckTask
from kernelwatch_airflow.store_access import StoreAccess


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
            problem = parse_termination_message(last_words.read()) or problem
        return check.conclude(attempt, Ending(problem=problem), self.log)

    def on_kill(self) -> None:
        if self._group:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)

    def _run(self, arguments: list[str], access: StoreAccess, termination_log: str) -> Problem:
        variables = access.address_variables() | access.credential_variables()
        seconds = self.settings.targets[self.target].deadline_seconds
        too_late = threading.Event()

        def stop() -> None:
            too_late.set()
            self.on_kill()

        def stop_what_it_leaves() -> None:
            process.wait()
            self.on_kill()

        deadline = threading.Timer(seconds, stop)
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
            deadline.start()
            # Helpers of the check may hold its output open after it has ended.
            threading.Thread(target=stop_what_it_leaves, daemon=True).start()
            try:
                for line in process.stdout or ():
                    self.log.info("%s", line.rstrip())
                process.wait()
            finally:
                deadline.cancel()
                self.on_kill()
                self._group = None
        if too_late.is_set():
            return Problem(cause=Cause.DEADLINE, detail=f"still running after {seconds} s")
        if process.returncode < 0:
            return Problem(cause=Cause.KILLED, detail=f"by signal {-process.returncode}")
        return Problem(cause=Cause.COMPLETED)
