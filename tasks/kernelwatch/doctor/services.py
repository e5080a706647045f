"""The store, Airflow's home and the alert channels. Nothing is sent, and nothing but the store's marker is written."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from kernelwatch.alerts.channels import UndeliveredError, url_of
from kernelwatch.archive.notices import open_notices
from kernelwatch.archive.past import deed_of, past_of_now
from kernelwatch.doctor.damage import corrupt, inspect_store
from kernelwatch.doctor.remark import Remark, trouble
from kernelwatch.results import Cause, Problem
from kernelwatch.settings import Settings
from kernelwatch.settings.model import Alert
from kernelwatch.store.base import MARKER, MARKER_KEY
from kernelwatch.support.errors import StoreError, StoreRefusedError

_TEST_ALERT = "`kernelwatch test-alert` sends it a message."


def examine_store(settings: Settings) -> Iterator[Remark]:
    try:
        store = settings.open_store()
        store.require_writable()
        if store.put(MARKER_KEY, MARKER):
            raise StoreRefusedError(f"the store {settings.store} let a second write replace the first")
        yield Remark(f"Store: {settings.store} is writable, and refuses to overwrite")
        yield from inspect_store(store)
        if loss := past_of_now(store, settings, for_judging=False).loss:
            yield corrupt(loss)
        if owner := deed_of(store).owner:
            yield Remark(f"Store: only the runs of {owner} count in it")
        yield from (trouble(f"Notice: {notice}") for notice in open_notices(store, settings))
    except StoreError as error:
        step = "Mend that, or set `store` to another folder or bucket."
        yield trouble(str(Problem(cause=Cause.STORE_UNREACHABLE, detail=str(error))), step)


def examine_home(settings: Settings) -> Iterator[Remark]:
    home = Path(settings.airflow_home)
    nearest = next(folder for folder in (home, *home.parents) if os.path.exists(folder))  # noqa: PTH110
    if find_spec("airflow") and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield trouble(f"Airflow: `run` and `serve` cannot write {home}", "Set airflow_home to another folder.")


def examine_alerts(settings: Settings) -> Iterator[Remark]:
    if not settings.alerts:
        step = 'To be told, add [[alerts]] with kind = "webhook" or "slack", and url_env = "VARIABLE".'
        yield Remark("Alerts: there are none, so a red night tells nobody", step)
    elif find_spec("airflow") is None:  # As in a check's pod, which is not given the channels' secrets.
        yield Remark("Alerts: not looked at, since Airflow sends them and is not installed here")
    else:
        yield from map(_channel, settings.alerts)


def _channel(alert: Alert) -> Remark:
    if alert.url_env:
        try:
            url_of(alert)
        except UndeliveredError as error:
            step = f"Set {alert.url_env} to the channel's URL, here and wherever the nightly runs."
            return trouble(f"Alerts: {alert} cannot be reached: {error}", step)
        return Remark(f"Alerts: {alert} has a URL. {_TEST_ALERT}")
    if alert.kind == "slack" and find_spec("airflow.providers.slack") is None:
        return trouble(f"Alerts: {alert} needs Airflow's Slack provider", "Install kernelwatch's [slack] extra.")
    return Remark(f"Alerts: {alert} was not tried, since Airflow holds it. {_TEST_ALERT}")
