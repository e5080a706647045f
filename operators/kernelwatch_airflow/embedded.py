"""The private Airflow behind `kernelwatch run` and `kernelwatch ui`: SQLite, in a home of its own."""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from filelock import FileLock

from kernelwatch.support.errors import Exit
from kernelwatch_airflow import dags_folder

_AIRFLOW = [sys.executable, "-P", "-m", "airflow"]


def _configure(**more: str) -> Path:
    """Before Airflow is imported, which reads these once."""
    home = Path(os.environ["AIRFLOW_HOME"])
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    options = {
        "CORE__DAGS_FOLDER": str(dags_folder()),
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "CORE__PARALLELISM": "2",
        "SCHEDULER__USE_JOB_SCHEDULE": "False",  # Looking at old runs must not start a new one.
        "LOGGING__COLORED_CONSOLE_LOG": "False",
        **more,
    }
    os.environ.update({f"AIRFLOW__{name}": value for name, value in options.items()})
    return home


def _migrate(home: Path) -> None:
    """In this process, since importing Airflow is half of what `airflow db migrate` costs."""
    marker = home / "migrated"
    with FileLock(home / "migrate.lock"):
        marker.touch()
        if marker.read_text() != version("apache-airflow-core") or not (home / "airflow.db").exists():
            from airflow.configuration import write_default_airflow_configuration_if_needed
            from airflow.utils.db import upgradedb

            write_default_airflow_configuration_if_needed()  # Or each service would make up keys of its own.
            upgradedb()
            marker.write_text(version("apache-airflow-core"))


def _add_pools() -> None:
    from airflow.models.pool import Pool

    from kernelwatch_airflow.context import current_settings

    for pool in {target.pool for target in current_settings().targets.values()}:
        if Pool.get_pool(pool) is None:
            Pool.create_or_update_pool(pool, slots=1, description="GPU checks", include_deferred=True)


def run(params: dict[str, Any]) -> int:
    """Prints the run's name, and nothing else, on standard output."""
    to_caller = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _migrate(_configure())
    _add_pools()
    from airflow.models.dagrun import DagRun
    from airflow.utils.types import DagRunType

    from kernelwatch_airflow.context import name_of_run

    dag = runpy.run_path(str(dags_folder() / "kernelwatch_nightly.py"))["dag"]
    now = datetime.now(UTC)
    run_id = DagRun.generate_run_id(run_type=DagRunType.MANUAL, logical_date=now, run_after=now)
    with to_caller:
        print(name_of_run(SimpleNamespace(dag_id=dag.dag_id, run_id=run_id, run_after=now)), file=to_caller)
    return 0 if dag.test(run_after=now, logical_date=now, run_conf=params).state == "success" else 1


def ui(port: str) -> int:
    """Not `airflow standalone`, whose log servers listen on every interface."""
    address = f"http://127.0.0.1:{port}"
    home = _configure(API__HOST="127.0.0.1", API__PORT=port, API__BASE_URL=address)
    log = home / "ui.log"
    to_caller = os.fdopen(os.dup(1), "w")
    with log.open("wb") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    _migrate(home)
    _add_pools()
    quiet = "--skip-serve-logs"
    commands = (["api-server"], ["scheduler", quiet], ["dag-processor"], ["triggerer", quiet])
    services = [subprocess.Popen([*_AIRFLOW, *command]) for command in commands]
    try:
        passwords = home / "simple_auth_manager_passwords.json.generated"
        lines = (
            f"Airflow is starting at {address}",
            f"Log in as admin; the password is in {passwords}",
            "Ctrl-C stops it.",
        )
        print(*lines, sep="\n", file=to_caller, flush=True)
        os.wait()
        print(f"Airflow stopped; its log is {log}", file=to_caller, flush=True)
        return Exit.COULD_NOT_TELL
    finally:
        for service in services:
            service.terminate()
        for service in services:
            service.wait()


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Airflow's start makes millions of objects that all stay.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(json.loads(sys.argv[2])) if sys.argv[1] == "run" else ui(sys.argv[2]))
