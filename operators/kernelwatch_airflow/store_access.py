"""How a task, and the check that it starts, reach the store."""

from typing import Any

from kernelwatch.plan.launch import ENDPOINT_VARIABLE
from kernelwatch.settings import Settings
from kernelwatch.store import Store


class StoreAccess:
    """Reads the Airflow connection, if the settings name one. Make it in a task, never while a DAG is parsed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._endpoint = settings, settings.store_endpoint_url
        self._hook: Any = None
        if settings.store_conn_id and settings.store.startswith("s3://"):
            from airflow.providers.amazon.aws.hooks.s3 import S3Hook

            self._hook = S3Hook(aws_conn_id=settings.store_conn_id)
            self._endpoint = self._endpoint or self._hook.conn_config.get_service_endpoint_url("s3")

    def open(self) -> Store:
        if self._hook is None:
            return self._settings.open_store()
        from kernelwatch.store.s3 import CLIENT_CONFIG, S3Store

        session = self._hook.get_session(self._hook.region_name)
        client = session.client("s3", endpoint_url=self._endpoint, verify=self._hook.verify, config=CLIENT_CONFIG)
        return S3Store(self._settings.store, client=client)

    def address_variables(self) -> dict[str, str]:
        """Where the store is. Holds no credential."""
        variables = {ENDPOINT_VARIABLE: self._endpoint, "AWS_DEFAULT_REGION": self._hook and self._hook.region_name}
        return {name: value for name, value in variables.items() if value}

    def credential_variables(self) -> dict[str, str]:
        """For a local subprocess only. A pod gets its own, by reference."""
        if self._hook is None:
            return {}
        found = self._hook.get_credentials()
        return {
            "AWS_ACCESS_KEY_ID": found.access_key,
            "AWS_SECRET_ACCESS_KEY": found.secret_key,
            "AWS_SESSION_TOKEN": found.token or "",
        }
