"""Airflow's SQLite file, read and written without the seconds that importing Airflow takes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

_NEWEST_VERSION = "(select id from main.dag_version v where v.dag_id = t.dag_id order by version_number desc limit 1)"
_NEW_RUN = "(select id from main.dag_run r where r.dag_id = t.dag_id and r.run_id = t.run_id)"
_ROWS_OF_A_RUN = {
    "dag_run": {"id": "null", "created_dag_version_id": _NEWEST_VERSION},
    "task_instance": {"dag_version_id": _NEWEST_VERSION},
    "task_instance_history": {"dag_version_id": _NEWEST_VERSION},
    "xcom": {"dag_run_id": _NEW_RUN},
}
"""The tables, and the columns whose keys differ from one database to the next."""


class Run(NamedTuple):
    dag_id: str
    run_id: str
    run_after: datetime
    state: str


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=60, uri=True)) as connection, connection:
        yield connection


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def copy(original: Path, to: Path) -> None:
    with _opened(original) as source, closing(sqlite3.connect(to)) as target:
        source.backup(target)


def add_run(database: Path, origin: Path, run_id: str) -> None:
    """All of it or none, and only once."""
    with _opened(database) as connection:
        connection.execute("attach ? as origin", [str(origin)])
        connection.execute("begin immediate")
        if connection.execute("select 1 from main.dag_run where run_id = ?", [run_id]).fetchone():
            return
        for table, keys in _ROWS_OF_A_RUN.items():
            columns = [row[1] for row in connection.execute(f"pragma main.table_info({table})")]
            names = ", ".join(f'"{name}"' for name in columns)
            values = ", ".join(keys.get(name, f't."{name}"') for name in columns)
            rows = f"select {values} from origin.{table} t where run_id = ?"
            connection.execute(f"insert into main.{table} ({names}) {rows}", [run_id])


def runs(database: Path, ended_since: datetime | None = None) -> list[Run]:
    """Those that are running, and those that have ended since."""
    query = "select dag_id, run_id, run_after, state from dag_run where state = 'running' or end_date >= ? order by id"
    with _opened(database) as connection:
        rows = connection.execute(query, [ended_since and f"{ended_since:%Y-%m-%d %H:%M:%S.%f}"])
        return [Run(dag_id, run_id, _time(run_after), state) for dag_id, run_id, run_after, state in rows]


def next_runs(database: Path) -> dict[str, datetime | None]:
    """As the scheduler sees them. None stands for a DAG that is paused."""
    query = "select dag_id, next_dagrun_create_after, is_paused from dag where next_dagrun_create_after is not null"
    with _opened(database) as connection:
        return {dag_id: None if is_paused else _time(when) for dag_id, when, is_paused in connection.execute(query)}


def fail_running(database: Path) -> None:
    """For when no process is left that could be running them."""
    failed = f"set state = 'failed', end_date = '{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}'"
    with _opened(database) as connection:
        connection.execute(
            f"update task_instance {failed} "
            "where coalesce(state, '') not in ('success', 'failed', 'skipped', 'upstream_failed', 'removed') "
            "and (dag_id, run_id) in (select dag_id, run_id from dag_run where state = 'running')"
        )
        connection.execute(f"update dag_run {failed} where state = 'running'")
