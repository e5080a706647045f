"""Takes a DAG run to its end with no scheduler. Unlike `DAG.test`, it keeps each task's log and can resume a run."""

import os
import runpy
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from airflow import settings as airflow_settings
from airflow.models.dagbag import DBDagBag
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.sdk import DAG
from airflow.sdk.definitions.dag import _run_task
from airflow.utils.state import DagRunState, State, TaskInstanceState
from airflow.utils.types import DagRunTriggeredByType, DagRunType
from sqlalchemy.orm import Session

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch.run.steps import write_forms
from kernelwatch_airflow import dags_folder
from kernelwatch_airflow.context import current_settings, name_of_run, settings_of_run
from kernelwatch_airflow.embedded.instance import NIGHTLY_DAG, Instance, logs_of
from kernelwatch_airflow.operators.steps import free_abandoned_gpu
from kernelwatch_airflow.store_access import StoreAccess


def run_nightly(instance: Instance) -> bool:
    request, session = instance.request, _session()
    serialized = DBDagBag().get_latest_version_of_dag(NIGHTLY_DAG, session=session)
    assert serialized
    serialized.create_dagrun(
        run_id=request.run_id,
        run_after=request.created,
        logical_date=request.created,  # Airflow's home page counts only runs that have one.
        data_interval=(request.created, request.created),
        start_date=request.created,
        conf=request.params,
        run_type=DagRunType.MANUAL,
        state=DagRunState.RUNNING,
        triggered_by=DagRunTriggeredByType.CLI,
        session=session,
    )
    session.commit()
    return _drive(_dag(NIGHTLY_DAG), request.run_id, instance.home)


def settle_interrupted(instance: Instance, dag_id: str, run_id: str) -> None:
    """What was unfinished fails, and the last tasks then say so as they would on any other night."""
    request, dag, session = instance.request, _dag(dag_id), _session()
    problem = Problem(cause=Cause.KILLED, detail=f"`kernelwatch {request.command}` was interrupted")
    last_tasks = ({"aggregate", "gate"} | (set() if request.abandoned else {"publish"})) & set(dag.task_ids)
    run = _run(dag_id, run_id, session)
    name, unfinished = name_of_run(run), run.get_task_instances(state=list(State.unfinished), session=session)
    for each in unfinished:
        if each.task_id in last_tasks:
            each.state = None
        else:
            each.try_number = each.try_number or 1
            each.set_state(TaskInstanceState.FAILED, session=session)
    logs = {each.task_id: _log_of(each, instance.home) for each in unfinished if each.task_id not in last_tasks}
    session.commit()
    with patch.dict(os.environ, _AIRFLOW_PROCESS_CONTEXT="server"):  # Lets hooks read connections outside a task.
        folder = RunFolder(StoreAccess(settings_of_run(current_settings(), name)).open_for_a_person(), name)
        folder.find_plan()  # The last tasks would wait for a store that is out, and we have been told to stop.
        for task_id, log in logs.items():
            with _logging_to(log):
                _interrupt(dag.task_dict.get(task_id), folder, problem)
    _drive(dag, run_id, instance.home)
    if request.abandoned and (revision := folder.latest_report()):
        write_forms(folder, revision)


def _interrupt(task: Any, folder: RunFolder, problem: Problem) -> None:
    print(problem)
    free_abandoned_gpu(task, folder, print)
    if hasattr(task, "target") and (plan := folder.find_plan()) and plan.check(task.kernel, task.target):
        unended = [each for each in folder.attempts(task.kernel, task.target)[-1:] if each.read_ending() is None]
        (unended or [folder.new_attempt(task.kernel, task.target)])[0].write_ending(Ending(problem=problem))


def _drive(dag: DAG, run_id: str, home: Path) -> bool:
    """Whether the run succeeded. A task closes the session, so each turn reads the run again."""
    while True:
        session = _session()
        session.expire_all()
        run = _run(dag.dag_id, run_id, session)
        ready, _ = run.update_state(session=session)
        session.commit()
        if run.state != DagRunState.RUNNING:
            return bool(run.state == DagRunState.SUCCESS)
        if not ready:
            time.sleep(0.5)  # A retry is not yet due.
            continue
        first = min(ready, key=lambda each: dag.task_ids.index(each.task_id))
        first.try_number += 1
        first.state = TaskInstanceState.SCHEDULED
        session.commit()
        with _logging_to(_log_of(first, home)):
            try:
                _run_task(ti=first, task=dag.task_dict[first.task_id], run_triggerer=True)
            except Exception:
                traceback.print_exc()


def _run(dag_id: str, run_id: str, session: Session) -> DagRun:
    (run,) = DagRun.find(dag_id=dag_id, run_id=run_id, session=session)
    run.dag = DBDagBag().get_dag_for_run(run, session=session)
    return run


def _session() -> Session:
    assert airflow_settings.Session
    session: Session = airflow_settings.Session()
    return session


def _dag(dag_id: str) -> DAG:
    dag: DAG = runpy.run_path(str(dags_folder() / f"{dag_id}.py"))["dag"]
    return dag


def _log_of(task: TaskInstance, home: Path) -> Path:
    return logs_of(home, task.dag_id, task.run_id) / f"task_id={task.task_id}" / f"attempt={task.try_number}.log"


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log, os.fdopen(os.dup(1), "ab") as usual:
        _send_output_to(log.fileno())
        try:
            yield
        finally:
            _send_output_to(usual.fileno())


def _send_output_to(descriptor: int) -> None:
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        os.dup2(descriptor, number)
