"""From what Airflow knows to what kernelwatch needs: settings, a store and a run."""

import os
from typing import Any

from airflow.sdk import Context

from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.plan import run_name
from kernelwatch.plan.launch import ENDPOINT_VARIABLE
from kernelwatch.settings import Settings, load_settings
from kernelwatch.settings.loading import RESOLVED_VARIABLE
from kernelwatch.store import Store


def current_settings() -> Settings:
    """Reads one local file, so it is safe while a DAG file is parsed."""
    resolved = os.environ.get(RESOLVED_VARIABLE)
    return Settings.model_validate_json(resolved) if resolved else load_settings()


def _hook(settings: Settings) -> Any:
    """The Airflow connection's, if the store is reached through one."""
    if not (settings.store_conn_id and settings.store.startswith("s3://")):
        return None
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    return S3Hook(aws_conn_id=settings.store_conn_id)


def _endpoint(settings: Settings, hook: Any) -> str | None:
    return settings.store_endpoint_url or (hook.conn_config.get_service_endpoint_url("s3") if hook else None)


def open_store(settings: Settings) -> Store:
    if (hook := _hook(settings)) is None:
        return settings.open_store()
    from kernelwatch.store.s3 import CLIENT_CONFIG, S3Store

    session = hook.get_session(hook.region_name)
    client = session.client("s3", endpoint_url=_endpoint(settings, hook), verify=hook.verify, config=CLIENT_CONFIG)
    return S3Store(settings.store, client=client)


def store_address_variables(settings: Settings) -> dict[str, str]:
    """Where the store is, for a check. Holds no credential."""
    hook = _hook(settings)
    variables = {ENDPOINT_VARIABLE: _endpoint(settings, hook), "AWS_DEFAULT_REGION": hook and hook.region_name}
    return {name: value for name, value in variables.items() if value}


def store_credential_variables(settings: Settings) -> dict[str, str]:
    """For a local subprocess only. A pod gets its own, by reference."""
    if (hook := _hook(settings)) is None:
        return {}
    found = hook.get_credentials()
    return {
        "AWS_ACCESS_KEY_ID": found.access_key,
        "AWS_SECRET_ACCESS_KEY": found.secret_key,
        "AWS_SESSION_TOKEN": found.token or "",
    }


def name_of_run(dag_run: Any) -> str:
    """From `run_after`, since a manual run may have no logical date."""
    return run_name(dag_run.run_after, f"{dag_run.dag_id} {dag_run.run_id}")


def run_folder(settings: Settings, context: Context) -> RunFolder:
    return RunFolder(open_store(settings), name_of_run(context["dag_run"]))
