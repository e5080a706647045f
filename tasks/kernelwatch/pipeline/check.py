"""Measures one planned check, with the past saying which timings need a second look."""

from kernelwatch.judging.contexts import suspects
from kernelwatch.judging.past import Past
from kernelwatch.plan import Plan, PlannedCheck
from kernelwatch.results import CheckResult
from kernelwatch.running.check import measure_check
from kernelwatch.running.recorder import Recorder


def run_check(
    plan: Plan, planned: PlannedCheck, past: Past, recorder: Recorder, inspect_gpu: bool = False
) -> CheckResult:
    return measure_check(plan, planned, lambda result: suspects(plan, result, past), recorder, inspect_gpu)
