"""`test-alert`."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec

import typer

from kernelwatch.alerts.channels import Message, UndeliveredError, send
from kernelwatch.archive.ownership import other_owner
from kernelwatch.cli import common
from kernelwatch.settings import Settings
from kernelwatch.settings import settings_file as file_in_use
from kernelwatch.settings.installation import Installation
from kernelwatch.settings.model import Alert
from kernelwatch.support.errors import Exit, UsageError


def test_alert(store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Send a test message to each alert channel."""
    settings = common.settings_from(settings_file, store)
    if not settings.alerts:
        raise UsageError('the settings have no [[alerts]]; add one with kind = "webhook" and url_env = "VARIABLE"')
    message, opened, status = Message(event="test", headline="This is a test alert."), settings.open_store(), Exit.GREEN
    is_ours = not other_owner(opened, Installation.here(file_in_use(settings_file), settings.store), settings)
    for alert in settings.alerts:
        trouble = send(opened if is_ours else None, alert, message, partial(_through_airflow, settings))
        common.say(trouble or f"Delivered to {alert}.")
        status = Exit.COULD_NOT_TELL if trouble else status
    raise typer.Exit(status)


def _through_airflow(settings: Settings, alert: Alert, message: Message) -> None:
    """The connections are those of the Airflow that this environment names, and else the embedded one's."""
    if find_spec("airflow") is None:
        raise UndeliveredError("a connection needs Airflow, which is not installed here")
    variables = {"AIRFLOW_HOME": settings.airflow_home, **os.environ, "_AIRFLOW_PROCESS_CONTEXT": "server"}
    request = json.dumps([alert.model_dump(), message.model_dump()])
    with tempfile.NamedTemporaryFile("r") as why:
        command = [sys.executable, "-P", "-m", "kernelwatch_airflow.alerts", why.name]
        if subprocess.run(command, input=request.encode(), env=variables, capture_output=True).returncode:
            raise UndeliveredError(why.read() or "Airflow did not start")
