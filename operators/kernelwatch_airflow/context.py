"""From what Airflow knows to what kernelwatch needs: settings and a run."""

import os
from typing import TYPE_CHECKING, Any

from kernelwatch.archive.ownership import admit
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.plan import Plan, run_name
from kernelwatch.settings import Settings, load_settings
from kernelwatch.settings.loading import RESOLVED_VARIABLE, resolved_settings, settings_file_name
from kernelwatch.settings.overrides import load_with
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch_airflow.embedded.instance import Instance
from kernelwatch_airflow.store_access import StoreAccess

if TYPE_CHECKING:
    from airflow.sdk import Context

UNSCHEDULED_VARIABLE = "KERNELWATCH_UNSCHEDULED"
_STORE_KEYS = {"store", "store_endpoint_url", "store_conn_id"}
_problem: UsageError | None = None


def current_settings() -> Settings:
    """Reads only local files, so it is safe while a DAG file is parsed."""
    global _problem
    if resolved := os.environ.get(RESOLVED_VARIABLE):
        return resolved_settings(resolved)
    if (instance := Instance.of_this_process()) is None:
        return load_settings()
    try:
        _problem = None
        return load_with(None, store=instance.request.store)
    except UsageError as error:  # With no DAG there would be no night, and nobody would be told.
        _problem = error
        return instance.request.last_sound_settings()


def require_sound_settings() -> None:
    """Raises `UsageError` if `current_settings` were not what the file says."""
    if _problem:
        raise _problem


def schedule_of(cron: str) -> str | None:
    """None in an Airflow that will not stay to fire it."""
    return None if os.environ.get(UNSCHEDULED_VARIABLE) else cron or None


def name_of_run(dag_run: Any) -> str:
    """From `run_after`, since a manual run may have no logical date."""
    return run_name(dag_run.run_after, f"{dag_run.dag_id} {dag_run.run_id}")


def settings_of_run(settings: Settings, run: str) -> Settings:
    """The embedded Airflow follows edits, but a run must end in the store where it began."""
    if (instance := Instance.of_this_process()) is None:
        return settings
    return settings.model_copy(update=instance.first_of(run, settings.model_dump(include=_STORE_KEYS)))


def admitted(plan: Plan, folder: RunFolder) -> Plan:
    """Any Airflow but the embedded one may run each task on another host."""
    plan.run, plan.settings_file = folder.run, settings_file_name()
    return admit(plan, folder.store, host=None if Instance.of_this_process() else "Airflow")


def open_store(settings: Settings) -> Store:
    return StoreAccess(settings).open()


def run_folder(settings: Settings, context: "Context") -> RunFolder:
    run = name_of_run(context["dag_run"])
    return RunFolder(open_store(settings_of_run(settings, run)), run)
