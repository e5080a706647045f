"""The tasks around the checks: plan, aggregate, publish and gate."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from airflow.sdk import Asset, BaseOperator, Context, TriggerRule
from airflow.sdk.exceptions import AirflowFailException

from kernelwatch.alerts.news import tell_of_foreign_night
from kernelwatch.archive.notices import PRUNING, set_notice
from kernelwatch.archive.pruning import prune
from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history import Verdict
from kernelwatch.plan import Kind
from kernelwatch.plan.params import Planner
from kernelwatch.report.causes import causes
from kernelwatch.report.view import plain
from kernelwatch.results.overrides import is_foreign
from kernelwatch.run.steps import aggregate, publish
from kernelwatch.settings import Settings
from kernelwatch.support.durations import age_to_prune
from kernelwatch.support.errors import KernelwatchError, UsageError
from kernelwatch.watch.telling import Audience, conclude
from kernelwatch_airflow.alerts import link_to, notify, send_alerts
from kernelwatch_airflow.context import admitted, name_of_run, require_sound_settings, run_folder
from kernelwatch_airflow.links import ReportLink


def audience(settings: Settings, context: Context, log: Any) -> Audience:
    return Audience(settings.alerts, partial(notify, context), link_to, partial(log.warning, "%s"))


def free_abandoned_gpu(task: Any, folder: RunFolder, warn: Callable[[str], object]) -> None:
    if delete_abandoned_pod := getattr(task, "delete_abandoned_pod", None):
        try:
            delete_abandoned_pod(folder)
        except Exception as error:  # The report is due whether or not the cluster answers.
            warn(f"Could not look for a pod of {task.task_id}: {type(error).__name__}")


class _Step(BaseOperator):
    def __init__(self, *, settings: Settings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.doc_md = self.__doc__
        self.settings = settings

    def _revision(self, context: Context) -> str:
        """From the task before, never "the latest": that could be an earlier try's green."""
        (upstream,) = self.upstream_task_ids
        if revision := context["ti"].xcom_pull(task_ids=upstream):
            return str(revision)
        raise AirflowFailException(f"{upstream} stored no report, so this run is not green")


class PlanOperator(_Step):
    """Decides which cases must report, and which nights and baselines they are judged against."""

    def __init__(self, *, planner: Planner, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.planner = planner

    def execute(self, context: Context) -> str:
        folder = run_folder(self.settings, context)
        try:
            require_sound_settings()
            plan = self.planner.plan(self.settings, context["params"], folder.store)
        except UsageError as error:
            plan = self.planner.failed(self.settings, folder.run, str(error), context["params"])
        plan = folder.write_plan(admitted(plan, folder))
        if plan.problem:
            raise AirflowFailException(plain(plan.problem))
        self.log.info("Run %s plans %d cases", plan.run, sum(len(check.cases) for check in plan.checks))
        return plan.run


class AggregateOperator(_Step):
    """Reaches one verdict from the store. Whatever was planned and is missing is an error."""

    def __init__(self, *, planner: Planner, **kwargs: Any) -> None:
        super().__init__(trigger_rule=TriggerRule.ALL_DONE, **kwargs)
        self.planner = planner

    def execute(self, context: Context) -> str:
        folder = run_folder(self.settings, context)
        lost = "the plan task stored no plan"
        if (plan := folder.find_plan()) is None:
            plan = admitted(self.planner.failed(self.settings, folder.run, lost, context["params"]), folder)
        for task in self.upstream_list:
            free_abandoned_gpu(task, folder, partial(self.log.warning, "%s"))
        kernels = dict.fromkeys(check.kernel for check in plan.checks)
        return aggregate(folder, plan, warnings=[x for name in kernels for x in plan.outdated_by(self.settings, name)])


class PublishOperator(_Step):
    """Writes the HTML, JUnit and Markdown reports, adds a nightly to the history, and sends alerts."""

    def __init__(self, *, asset: Asset, **kwargs: Any) -> None:
        super().__init__(outlets=[asset], **kwargs)

    def execute(self, context: Context) -> str:
        folder, revision = run_folder(self.settings, context), self._revision(context)
        report = publish(folder, revision)
        location = folder.store.locate(f"{revision}/report.json")
        context["outlet_events"][self.outlets[0]].extra = {
            "run": report.run,
            "verdict": report.verdict.value,
            "report": location,
        }
        self.log.info("%s Report: %s", report.headline, location)
        if report.kind is Kind.REGULAR and report.counts:
            send_alerts(self.settings.alerts, report, folder.store, context, self.log)
            self._prune(folder)
        elif is_foreign(report.overrides) and context["dag_run"].run_type == "scheduled":
            # If it is the team's own schedule, nobody would else hear of any night again.
            for trouble in tell_of_foreign_night(self.settings.alerts, report, partial(notify, context)):
                self.log.warning("%s", trouble)
        elif report.bump:
            conclude(folder.store, context["dag_run"].run_id, report, audience(self.settings, context, self.log))
        return revision

    def _prune(self, folder: RunFolder) -> None:
        """A failure changes no verdict. It stands as a notice until a night succeeds."""
        if not self.settings.prune_older_than:
            return
        try:
            freed = prune(folder.store, self.settings, age_to_prune(self.settings.prune_older_than, ""), "the nightly")
            self.log.info("Pruned %d runs, %d bytes", freed.runs, freed.size)
            set_notice(folder.store, PRUNING, None)
        except KernelwatchError as error:
            self.log.warning("%s", trouble := f"The store could not be pruned: {error}")
            with suppress(KernelwatchError):
                set_notice(folder.store, PRUNING, trouble)


class GateOperator(_Step):
    """Fails unless the verdict is green. Airflow takes a run's state from its last task."""

    operator_extra_links = (ReportLink(),)
    report_anchor = ""
    run: str | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(trigger_rule=TriggerRule.ALL_DONE, **kwargs)

    def execute(self, context: Context) -> None:
        self.run = name_of_run(context["dag_run"])
        report = read_report(run_folder(self.settings, context).store, self._revision(context))
        for cause in causes(report)[:20]:
            self.log.error("%s", plain(cause.line))
        if report.verdict is not Verdict.GREEN:
            raise AirflowFailException(plain(" ".join(filter(None, [report.headline, report.problem]))))
        self.log.info(report.headline)
