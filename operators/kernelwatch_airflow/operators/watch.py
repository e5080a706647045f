"""The task that looks at one kernel's upstream."""

from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from kernelwatch.report.view import plain
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError
from kernelwatch.watch.looking import CouldNotLookError, look
from kernelwatch_airflow.context import open_store, require_sound_settings
from kernelwatch_airflow.operators.steps import audience

BUMP_DAG = "kernelwatch_bump"


class WatchOperator(TriggerDagRunOperator):
    """Starts the bump DAG on a new version. It is skipped while that run lasts, and fails if it could not look."""

    template_fields = ()

    def __init__(self, *, settings: Settings, kernel: str, **kwargs: Any) -> None:
        super().__init__(
            trigger_dag_id=BUMP_DAG,
            logical_date=None,
            skip_when_already_exists=True,
            fail_when_dag_is_paused=True,  # Its run would wait for ever, and nobody would hear.
            openlineage_inject_parent_info=False,
            **kwargs,
        )
        self.doc_md = self.__doc__
        self.settings, self.kernel = settings, kernel

    def execute(self, context: Context) -> None:
        def has_ended(run_id: str) -> bool:
            return bool(context["ti"].get_dr_count(BUMP_DAG, run_ids=[run_id], states=["success", "failed"]))

        try:
            require_sound_settings()
            store = open_store(self.settings)
            seen = look(self.settings, self.kernel, store, audience(self.settings, context, self.log), has_ended)
        except (CouldNotLookError, UsageError) as error:
            raise AirflowFailException(plain(str(error))) from None
        self.log.info("%s", plain(seen.summary))
        if seen.run_id:
            self.trigger_run_id, self.conf = seen.run_id, seen.params
            super().execute(context)
