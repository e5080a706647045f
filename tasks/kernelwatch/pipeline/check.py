"""Measures one planned check, with the past saying which timings need a second look."""

from kernelwatch.judging.past import Past
from kernelwatch.judging.speed import expectation
from kernelwatch.plan import Plan, PlannedCheck
from kernelwatch.results import CaseResult, CheckResult, Environment
from kernelwatch.running.check import measure_check
from kernelwatch.running.recorder import Recorder


def run_check(
    plan: Plan, planned: PlannedCheck, past: Past, recorder: Recorder, inspect_gpu: bool = False
) -> CheckResult:
    def is_suspect(result: CaseResult, environment: Environment) -> bool:
        assert result.timing
        return expectation(plan, past, planned.kernel, environment, result).exceeded_by(result.timing.median_ms)

    return measure_check(plan, planned, is_suspect, recorder, inspect_gpu)
