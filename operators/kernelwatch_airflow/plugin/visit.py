"""What Airflow knows of one request: who asks, from where, and what will become of the next night."""

from datetime import UTC
from typing import Annotated
from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.jobs.scheduler_job_runner import SchedulerJobRunner
from airflow.models.dag import DagModel
from airflow.models.pool import Pool
from fastapi import Depends, HTTPException, Request

from kernelwatch.report.history.overview import NextNight
from kernelwatch.review.history_site import HistorySite
from kernelwatch.support.errors import UsageError
from kernelwatch_airflow.context import current_settings, require_sound_settings
from kernelwatch_airflow.embedded.instance import NIGHTLY_DAG
from kernelwatch_airflow.links import base_url
from kernelwatch_airflow.store_access import StoreAccess


class NotAllowedError(Exception):
    pass


class Visit:
    def __init__(self, request: Request, user: GetUserDep) -> None:
        self._request, self._user = request, user
        self.settings = current_settings()
        self.store = StoreAccess(self.settings).open_for_a_person()
        self.site = HistorySite(self.store, self.settings, in_airflow=self)

    def may_change(self) -> bool:
        try:
            requires_access_dag("POST", DagAccessEntity.RUN, NIGHTLY_DAG)(self._request, self._user)
        except HTTPException:
            return False
        return True

    def author(self) -> str:
        """The name to record with a change. It is the only way to get one, so no change goes unguarded."""
        if not self._is_from_our_page():
            raise NotAllowedError("This form was not sent from kernelwatch's own page.")
        if not self.may_change():
            raise NotAllowedError(f"Only a person who may trigger {NIGHTLY_DAG} can change this.")
        return self._user.get_name()

    def _is_from_our_page(self) -> bool:
        """Airflow's cookie also goes with a form of another port or subdomain. No page can forge these headers."""
        headers = self._request.headers
        if site := headers.get("sec-fetch-site"):  # Browsers send it only to https and to this machine.
            return site == "same-origin"
        ours = filter(None, [headers.get("host"), urlsplit(base_url()).netloc])
        return headers.get("origin", "").partition("://")[2] in ours

    def next_night(self) -> NextNight:
        dag, scheduler = DagModel.get_current(NIGHTLY_DAG), SchedulerJobRunner.most_recent_job()
        is_loaded = bool(dag and not (dag.is_stale or dag.has_import_errors))
        due = dag.next_dagrun_create_after if dag and is_loaded and not dag.is_paused else None
        slots = {pool.pool: pool.slots for pool in Pool.get_pools()}
        pools = sorted({target.pool for target in self.settings.targets.values() if target.pool})
        obstacles = {
            f"Airflow has not loaded {NIGHTLY_DAG}, so no night will run. See its import errors.": not is_loaded,
            f"{NIGHTLY_DAG} is paused, so no night will run.": dag and dag.is_paused,
            "No night is scheduled in this Airflow.": dag and is_loaded and not (due or dag.is_paused),
            "Airflow's scheduler is not running.": not (scheduler and scheduler.is_alive()),
            **{f"The pool {name} has no slots, so its checks cannot start.": not slots.get(name) for name in pools},
        }
        try:
            require_sound_settings()
        except UsageError as error:
            obstacles[f"The settings are broken, so the next night will check nothing: {error}"] = True
        return NextNight(due and due.astimezone(UTC), [words for words, holds in obstacles.items() if holds])


ThisVisit = Annotated[Visit, Depends()]
