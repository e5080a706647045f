"""Measures one planned check, and answers the questions that only judging can."""

from dataclasses import replace

from kernelwatch.judging.cases import judge_case
from kernelwatch.judging.contexts import suspects
from kernelwatch.judging.findings import Context
from kernelwatch.judging.past import Past
from kernelwatch.measuring.check import Prepare, measure_check
from kernelwatch.measuring.follow_up import NO_FOLLOW_UP, FollowUp
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.plan import Plan, PlannedCheck
from kernelwatch.results import CaseResult, CheckResult, Environment, Status


def run_check(
    plan: Plan,
    planned: PlannedCheck,
    past: Past,
    recorder: Recorder,
    inspect_gpu: bool = False,
    follow_up: FollowUp = NO_FOLLOW_UP,
    prepare: Prepare | None = None,
) -> CheckResult:
    def is_known(result: CaseResult, environment: Environment | None) -> bool:
        return judge_case(Context(plan, result, environment), past.ledger).status is Status.KNOWN

    follow_up = replace(follow_up, is_known=is_known)
    return measure_check(
        plan, planned, lambda result: suspects(plan, result, past), recorder, inspect_gpu, follow_up, prepare
    )
