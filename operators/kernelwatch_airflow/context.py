"""From what Airflow knows to what kernelwatch needs: settings and a run."""

import os
from typing import Any

from airflow.sdk import Context

from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.plan import run_name
from kernelwatch.settings import Settings, load_settings
from kernelwatch.settings.loading import RESOLVED_VARIABLE, resolved_settings
from kernelwatch.store import Store
from kernelwatch_airflow.store_access import StoreAccess


def current_settings() -> Settings:
    """Reads only local files, so it is safe while a DAG file is parsed."""
    resolved = os.environ.get(RESOLVED_VARIABLE)
    return resolved_settings(resolved) if resolved else load_settings()


def name_of_run(dag_run: Any) -> str:
    """From `run_after`, since a manual run may have no logical date."""
    return run_name(dag_run.run_after, f"{dag_run.dag_id} {dag_run.run_id}")


def open_store(settings: Settings) -> Store:
    return StoreAccess(settings).open()


def run_folder(settings: Settings, context: Context) -> RunFolder:
    return RunFolder(open_store(settings), name_of_run(context["dag_run"]))
