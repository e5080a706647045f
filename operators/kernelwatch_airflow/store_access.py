"""How a task, and the check that it starts, reach the store."""

import json
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.plan.launch import ENDPOINT_VARIABLE
from kernelwatch.settings import Settings
from kernelwatch.store import Store, outlasting_outages
from kernelwatch.store.variables import CA_BUNDLE_VARIABLE, CONFIG_VARIABLE, VERIFY_VARIABLE
from kernelwatch.support.errors import UsageError

_LOG = logging.getLogger("airflow.task")


class StoreAccess:
    """Reads the Airflow connection, if the settings name one. Make it in a task, never while a DAG is parsed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._endpoint = settings, settings.store_endpoint_url
        self._hook: Any = None
        if settings.store_conn_id and settings.store.startswith("s3://"):
            from airflow.providers.amazon.aws.hooks.s3 import S3Hook

            self._hook = S3Hook(aws_conn_id=settings.store_conn_id)
            if not self._hook.conn_config:  # The hook would go on with this machine's own credentials.
                raise UsageError(f"store_conn_id: Airflow has no connection {settings.store_conn_id!r}")
            self._endpoint = self._endpoint or self._hook.conn_config.get_service_endpoint_url("s3")

    def open(self) -> Store:
        """For a task, which waits out an outage."""
        with outlasting_outages(_LOG.warning):
            return self.open_for_a_person()

    def open_for_a_person(self) -> Store:
        if self._hook is None:
            return self._settings.open_store()
        from kernelwatch.store.s3 import S3Store, client_config

        config = client_config(self._config)
        client = self._session.client("s3", endpoint_url=self._endpoint, verify=self._hook.verify, config=config)
        return S3Store(self._settings.store, client=client)

    def address_variables(self) -> dict[str, str]:
        """Where the store is, and how to verify its certificate. Holds no credential."""
        verify = self._hook and self._hook.verify
        of_the_server = {key: each for key, each in self._config.items() if key in ("s3", "signature_version")}
        variables = {
            CONFIG_VARIABLE: of_the_server and json.dumps(of_the_server),
            ENDPOINT_VARIABLE: self._endpoint,
            "AWS_DEFAULT_REGION": self._hook and self._hook.region_name,
            CA_BUNDLE_VARIABLE: verify and isinstance(verify, str) and str(Path(verify).absolute()),
            VERIFY_VARIABLE: verify is False and "false",
        }
        return {name: value for name, value in variables.items() if value}

    def credential_variables(self) -> dict[str, str]:
        """For a local subprocess only. A pod gets its own, by reference."""
        if self._hook is None:
            return {}
        found = self._hook.get_credentials()  # Which also masks them in the task's log.
        return self._relay | {
            CONFIG_VARIABLE: json.dumps(self._config),  # A proxy is this worker's, and its URL may hold a password.
            "AWS_ACCESS_KEY_ID": found.access_key,
            "AWS_SECRET_ACCESS_KEY": found.secret_key,
            "AWS_SESSION_TOKEN": found.token or "",
            # The worker's own would be taken for these keys'.
            "AWS_SECURITY_TOKEN": "",
            "AWS_CREDENTIAL_EXPIRATION": "",
        }

    @property
    def _config(self) -> dict[str, Any]:
        return dict(self._hook.conn_config.extra_config.get("config_kwargs") or {}) if self._hook else {}

    @cached_property
    def _session(self) -> Any:
        return self._hook.get_session(self._hook.region_name)

    @cached_property
    def _relay(self) -> dict[str, str]:
        """A check can outlast the credentials of a role."""
        from botocore.credentials import RefreshableCredentials

        from kernelwatch_airflow.credential_relay import start_relay

        credentials = self._session.get_credentials()
        return start_relay(credentials) if isinstance(credentials, RefreshableCredentials) else {}
