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

from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.pipeline.steps import write_forms
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch_airflow import dags_folder
from kernelwatch_airflow.context import current_settings, name_of_run, open_store
from kernelwatch_airflow.embedded.instance import NIGHTLY_DAG, Instance, logs_of


def run_nightly(instance: Instance) -> bool:
    request, session = instance.request, _session()
    serialized = DBDagBag().get_latest_version_of_dag(NIGHTLY_DAG, session=session)
    assert serialized
    run = serialized.create_dagrun(
        run_id=request.run_id,
        run_after=request.created,
        start_date=request.created,
        conf=request.params,
        run_type=DagRunType.MANUAL,
        state=DagRunState.RUNNING,
        triggered_by=DagRunTriggeredByType.CLI,
        session=session,
    )
    _drive(_dag(NIGHTLY_DAG), run, session, instance.home)
    return bool(run.state == DagRunState.SUCCESS)


def settle_interrupted(instance: Instance) -> None:
    """What was unfinished fails, and the last tasks then say so as they would on any other night."""
    request, session = instance.request, _session()
    problem = Problem(cause=Cause.KILLED, detail=f"`kernelwatch {request.command}` was interrupted")
    last_tasks = {"aggregate", "gate"} | (set() if request.abandoned else {"publish"})
    own = request.run_id if request.command == "run" else None
    for run in DagRun.find(state=DagRunState.RUNNING, run_id=own, session=session):
        dag = _dag(run.dag_id)
        with _outside_a_task():
            folder = RunFolder(open_store(current_settings()), name_of_run(run))
            for each in (each for each in run.get_task_instances(session=session) if each.state not in State.finished):
                if each.task_id in last_tasks and each.task_id in dag.task_dict:
                    each.state = None
                else:
                    _interrupt(each, dag.task_dict.get(each.task_id), folder, problem, instance.home, session)
        run.dag = DBDagBag().get_dag_for_run(run, session=session)
        _drive(dag, run, session, instance.home)
        if request.abandoned and (revision := folder.latest_report()):
            write_forms(folder, revision)


def _interrupt(
    instance: TaskInstance, task: Any, folder: RunFolder, problem: Problem, home: Path, session: Session
) -> None:
    instance.try_number = instance.try_number or 1
    instance.set_state(TaskInstanceState.FAILED, session=session)
    with _logging_to(instance, home):
        print(problem)
        if delete_abandoned_pod := getattr(task, "delete_abandoned_pod", None):
            try:
                delete_abandoned_pod(folder)
            except Exception as error:  # The report is due whether or not the cluster answers.
                print(f"Could not look for its pod: {type(error).__name__}")
    if hasattr(task, "target") and (plan := folder.find_plan()) and plan.check(task.kernel, task.target):
        unended = [each for each in folder.attempts(task.kernel, task.target)[-1:] if each.read_ending() is None]
        (unended or [folder.new_attempt(task.kernel, task.target)])[0].write_ending(Ending(problem=problem))


def _drive(dag: DAG, run: DagRun, session: Session, home: Path) -> None:
    session.commit()
    while run.state == DagRunState.RUNNING:
        session.expire_all()
        ready, _ = run.update_state(session=session)
        session.commit()
        for each in sorted(ready, key=lambda each: dag.task_ids.index(each.task_id)):
            each.try_number += 1
            each.state = TaskInstanceState.SCHEDULED
            session.commit()
            with _logging_to(each, home):
                try:
                    _run_task(ti=each, task=dag.task_dict[each.task_id], run_triggerer=True)
                except Exception:
                    traceback.print_exc()
        if not ready and run.state == DagRunState.RUNNING:
            time.sleep(0.5)  # A retry is not yet due.


def _session() -> Session:
    assert airflow_settings.Session
    session: Session = airflow_settings.Session()
    return session


def _dag(dag_id: str) -> DAG:
    dag: DAG = runpy.run_path(str(dags_folder() / f"{dag_id}.py"))["dag"]
    return dag


def _outside_a_task() -> Any:
    """Lets a hook read its connection from the database."""
    return patch.dict(os.environ, _AIRFLOW_PROCESS_CONTEXT="server")


@contextmanager
def _logging_to(instance: TaskInstance, home: Path) -> Iterator[None]:
    folder = logs_of(home, instance.dag_id, instance.run_id) / f"task_id={instance.task_id}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"attempt={instance.try_number}.log").open("ab") as log, os.fdopen(os.dup(1), "ab") as usual:
        _send_output_to(log.fileno())
        try:
            yield
        finally:
            _send_output_to(usual.fileno())


def _send_output_to(descriptor: int) -> None:
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        os.dup2(descriptor, number)
