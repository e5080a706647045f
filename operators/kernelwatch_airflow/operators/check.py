"""What every way of launching a check does before and after it."""

import logging
from dataclasses import dataclass
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from kernelwatch.archive.past import load_past
from kernelwatch.archive.run_folder import AttemptFolder, RunFolder
from kernelwatch.judging.verdict import problem_of
from kernelwatch.plan import Plan, PlannedCheck
from kernelwatch.plan.launch import check_arguments
from kernelwatch.report.view import LABELS, plain
from kernelwatch.results import Ending, Status
from kernelwatch.run.steps import judge_stored
from kernelwatch.settings import Settings
from kernelwatch_airflow.context import name_of_run, settings_of_run
from kernelwatch_airflow.store_access import StoreAccess

_MOST_LOGGED = 20


@dataclass(frozen=True)
class CheckTask:
    folder: RunFolder
    plan: Plan
    planned: PlannedCheck
    access: StoreAccess

    @classmethod
    def open(cls, settings: Settings, context: Context, kernel: str, target: str) -> "CheckTask":
        run = name_of_run(context["dag_run"])
        access = StoreAccess(settings_of_run(settings, run))
        folder = RunFolder(access.open(), run)
        plan = folder.plan()
        if (planned := plan.check(kernel, target)) is None:
            raise AirflowSkipException(f"this run plans no case of {kernel} on {target}")
        for warning in plan.outdated_by(settings, kernel):
            logging.getLogger("airflow.task").warning("%s", plain(warning))
        return cls(folder, plan, planned, access)

    def attempts(self) -> list[AttemptFolder]:
        return self.folder.attempts(self.planned.kernel, self.planned.target)

    def new_attempt(self) -> AttemptFolder:
        return self.folder.new_attempt(self.planned.kernel, self.planned.target)

    def arguments(self, attempt: AttemptFolder) -> list[str]:
        store = self.folder.store.locate()
        return check_arguments(self.planned.kernel, store, self.folder.run, self.planned.target, attempt.number)

    def conclude(self, attempt: AttemptFolder, ending: Ending, log: Any) -> dict[str, str]:
        """Record the ending, then judge as the run's verdict will, so that the task is red exactly when it is."""
        left = attempt.read()
        left.ending = ending
        ending = ending.model_copy(update={"problem": problem_of(left)})
        log.info("Attempt %d ended: %s", attempt.number, plain(str(ending.problem)))
        attempt.write_ending(ending)

        past = load_past(self.plan, self.folder.store)
        check = judge_stored(self.folder, self.plan, self.planned, past)
        red = [case for case in check.cases if case.status.is_red and case.result]
        for case in red[:_MOST_LOGGED]:
            log.error("%s", plain(f"{LABELS[case.status]}: {case.id}: {case.message}\n  {case.reproduce}"))
        if not check.status.is_red:
            return {"key": attempt.key, "status": check.status.value}
        reasons = [f"{len(red)} red cases, the first {red[0].id}"] if red else []
        message = plain(
            "; ".join(reasons + ([str(check.problem)] if check.problem else [])) or "planned cases are missing"
        )
        if check.status is Status.ERROR and ending.problem.cause.worth_retrying:
            raise AirflowException(message)
        raise AirflowFailException(message)  # A wrong answer is never retried.
