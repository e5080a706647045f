"""`run` and `ui`. Airflow runs in a process of its own; this package never imports it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from kernelwatch import pipeline
from kernelwatch.cli import common
from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.plan import Plan, make_plan
from kernelwatch.running.preflight import require_inputs
from kernelwatch.settings import SETTINGS_VARIABLE, Settings, settings_file
from kernelwatch.settings.loading import RESOLVED_VARIABLE
from kernelwatch.support.errors import KernelwatchError, UsageError

_EMBEDDED = [sys.executable, "-m", "kernelwatch_airflow.embedded"]
_POLL_SECONDS = 0.5


def run(
    profile: common.ProfileName = None,
    store: common.StoreUri = None,
    kernel: Annotated[list[str] | None, typer.Option(help="Only this kernel. Repeatable.")] = None,
    case: common.CaseGlobs = None,
    impl: common.Impls = None,
    no_known_failures: common.NoKnownFailures = False,
    settings_file: common.SettingsFile = None,
    workload: common.Workloads = None,
    assignment: common.Assignments = None,
) -> None:
    """Run the nightly DAG once, on an embedded Airflow."""
    settings = common.settings_from(
        settings_file, store, impl, no_known_failures, workloads=workload, assignments=assignment
    )
    for name in kernel or ():
        settings.options(name)
        settings = settings.with_options(name, enabled=True)
    plan = make_plan(settings, kernels=kernel or (), profile=profile, case_filter=common.joined(case))
    if not all(target.pod for target in settings.targets.values()):
        require_inputs(settings, {check.kernel for check in plan.checks})
    opened = settings.open_store()
    opened.require_writable()
    params = {"kernels": kernel or settings.enabled_kernels, "profile": plan.profile, "case_filter": plan.case_filter}

    log = Path(settings.airflow_home, "embedded.log")
    with _one_at_a_time(log.parent), log.open("wb") as output:
        print("Starting Airflow", file=sys.stderr)
        with _embedded(
            ["run", json.dumps(params)], settings, settings_file, subprocess.PIPE, output.fileno()
        ) as process:
            assert process.stdout
            folder = RunFolder(opened, process.stdout.readline().strip())
            if folder.run:
                _follow(process, folder, plan)
            process.wait()
    revision = folder.latest_report() if folder.run else None
    if revision is None:
        raise KernelwatchError(f"the run ended with no report; Airflow's log is {log}")
    report = pipeline.read_report(opened, revision)
    if process.returncode and not report.verdict.exit_status:
        raise KernelwatchError(f"the checks passed, but the DAG run failed; Airflow's log is {log}")
    common.finish(report, f"Report: {opened.locate(f'{revision}/report.html')}")


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8080,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Open the embedded Airflow, with the runs made so far. Listens on loopback only."""
    with _embedded(["ui", str(port)], common.settings_from(settings_file, store), settings_file) as process:
        raise typer.Exit(process.wait())


@contextmanager
def _one_at_a_time(home: Path) -> Iterator[None]:
    """SQLite, and the GPU, serve one run at a time."""
    lock = FileLock(home / "run.lock")
    with common.explaining_writes():
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            print(f"Waiting for the other run that uses {home}", file=sys.stderr)
            held = lock.acquire()
    with held:
        yield


@contextmanager
def _embedded(
    arguments: list[str], settings: Settings, file: Path | None, stdout: int | None = None, stderr: int | None = None
) -> Iterator["subprocess.Popen[str]"]:
    if find_spec("airflow") is None:
        raise UsageError("this command needs Airflow: install kernelwatch with its [airflow] or [all] extra")
    # A private Airflow must not inherit the database or executor of a real one.
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
    }
    variables |= {"AIRFLOW_HOME": settings.airflow_home, RESOLVED_VARIABLE: json.dumps(settings.as_written())}
    if named := settings_file(file):
        variables[SETTINGS_VARIABLE] = str(named)
    command = [*_EMBEDDED, *arguments]
    with subprocess.Popen(
        command, env=variables, stdout=stdout, stderr=stderr, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(20 if arguments[0] == "ui" else 1)  # A run would only go on to its next check.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _follow(process: "subprocess.Popen[str]", folder: RunFolder, plan: Plan) -> None:
    """Progress is read from the store, as results are."""
    with common.progress_bars() as bars:
        tasks = [bars.add_task(f"{c.kernel} on {c.target}", total=len(c.cases), start=False) for c in plan.checks]
        seen = [0] * len(tasks)
        while process.poll() is None:
            time.sleep(_POLL_SECONDS)
            for index, check in enumerate(plan.checks):
                with suppress(KernelwatchError):
                    for attempt in folder.attempts(check.kernel, check.target)[:1]:
                        fresh = attempt.read_progress(skip=seen[index])
                        if fresh and not seen[index] and bars.disable:
                            print(f"Checking {check.kernel} on {check.target}", file=sys.stderr)
                        seen[index] += len(fresh)
                        bars.start_task(tasks[index])
                        bars.advance(tasks[index], sum(progress.case is not None for progress in fresh))
