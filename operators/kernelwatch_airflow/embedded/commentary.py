"""What `serve` and `ui` say while they are open."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from kernelwatch.alerts.channels import UndeliveredError, url_of
from kernelwatch.archive.notices import open_notices
from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.report.view import plain
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.support.errors import KernelwatchError
from kernelwatch.support.gpu import read_gpu
from kernelwatch_airflow.context import name_of_run
from kernelwatch_airflow.embedded import database
from kernelwatch_airflow.embedded.instance import NIGHTLY_DAG, Instance
from kernelwatch_airflow.links import URL_PREFIX

_ENDED = ("success", "failed")


class Commentary:
    def __init__(self, instance: Instance, say: Callable[[str], None]) -> None:
        self._instance = instance
        self._say: Callable[[str], None] = lambda text: say(plain(text))
        self._since = datetime.now(UTC)
        self._runs: set[database.Run] = set()
        self._next: dict[str, datetime | None] | None = None
        self._notices: list[str] = []

    @property
    def _settings(self) -> Settings:
        return Settings.model_validate(self._instance.request.settings)

    def ready(self) -> None:
        passwords = self._instance.home / "simple_auth_manager_passwords.json.generated"
        self._say(f"Airflow is ready at {self._instance.request.address}")
        self._say(f"Log in as admin; the password is in {passwords}")
        self._say("Ctrl-C stops it.")
        self._warn()

    def edited(self) -> None:
        self._say("The settings have changed, and the next run uses them.")
        if self._instance.request.home != self._instance.home:
            self._say("The new airflow_home needs a restart.")
        self._next = None
        self._warn()

    def unsound(self, problem: str) -> None:
        self._say(f'The edited settings cannot be used, and until they can each run ends "could not tell": {problem}')

    def runs(self) -> None:
        now = datetime.now(UTC)
        runs = database.runs(self._instance.database, self._since)
        for run in (run for run in runs if run not in self._runs):
            what = self._outcome(run) if run.state in _ENDED else "has started."
            self._say(f"{now:%Y-%m-%d %H:%M} UTC: {run.dag_id} {what}")
            if run.state in _ENDED:
                self._tell_notices()
        self._runs = set(runs)
        self._tell_schedule()

    def _tell_schedule(self) -> None:
        before, self._next = self._next, database.next_runs(self._instance.database)
        if before is None and self._instance.request.command == "ui":
            self._say("No schedule fires here; `kernelwatch serve` fires it.")
        elif before is None and NIGHTLY_DAG not in self._next:
            self._say(f"{NIGHTLY_DAG} has no schedule, and runs by hand only.")
        for dag_id, when in self._next.items() - (before or {}).items():
            self._say(f"The next {dag_id} is at {when:%Y-%m-%d %H:%M} UTC." if when else f"{dag_id} is paused.")

    def _outcome(self, run: database.Run) -> str:
        with suppress(KernelwatchError):
            if not self._settings.store_conn_id:
                folder = RunFolder(self._settings.open_store(), name_of_run(run))
                if revision := folder.latest_report():
                    report = read_report(folder.store, revision)
                    if (run.state == "success") == (not report.verdict.exit_status):
                        link = f"{self._instance.request.address}{URL_PREFIX}/runs/{folder.run}/report.html"
                        return " ".join(filter(None, ["ended", report.headline, report.problem, link]))
        return "has ended." if run.state == "success" else "has FAILED; its tasks' logs say why."

    def _tell_notices(self) -> None:
        with suppress(KernelwatchError):
            if not self._settings.store_conn_id:
                before, self._notices = self._notices, open_notices(self._settings.open_store(), self._settings)
                for notice in (notice for notice in self._notices if notice not in before):
                    self._say(notice)

    def _warn(self) -> None:
        settings = self._settings
        for alert in (alert for alert in settings.alerts if alert.url_env):
            try:
                url_of(alert)
            except UndeliveredError as error:
                self._say(f"Alerts cannot reach {alert}: {error}. Setting it needs a restart.")
        if settings.profile is None and settings.default_profile is Profile.QUICK and read_gpu():
            self._say('Runs use the quick profile, with no full-size case. For all cases, set profile = "nightly".')
