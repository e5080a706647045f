"""Two builds side by side: the suite on each, then their timed cases in turns."""

from collections.abc import Sequence
from pathlib import Path

from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.measuring.hunting.hunt import run_hunt
from kernelwatch.measuring.profiling import add_launches
from kernelwatch.measuring.race import Heat, run_races
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.measuring.sharing import run_all
from kernelwatch.measuring.sides import side_job
from kernelwatch.measuring.slow_calls import search
from kernelwatch.measuring.worker import Worker, no_gpu_problem
from kernelwatch.ops import Case
from kernelwatch.plan import Plan
from kernelwatch.results import BaseSide, CaseResult, CheckResult, Status


def heats_for(cases: Sequence[Case], base: Sequence[CaseResult], head: Sequence[CaseResult]) -> list[Heat]:
    """Wrong output never earns a timing, and a stand-in is not what is being compared."""
    return [
        Heat(case, (pair[0].output_hash, pair[1].output_hash))
        for case, *pair in zip(cases, base, head, strict=True)
        if case.timed
        and all(r.status is Status.PASS and r.implementation and not r.implementation.portable for r in pair)
    ]


def run_comparison(
    plan: Plan, cases: Sequence[Case], scratch: Path, recorder: Recorder, follow_up: FollowUp, result: CheckResult
) -> None:
    bump = plan.proposed
    base_job = side_job(plan, result.kernel, bump.base, bump.base_python, scratch / "base")
    head_job = side_job(plan, result.kernel, bump.head, bump.head_python, scratch / "head")
    result.comparison = comparison = BaseSide(base=bump.base_name, head=bump.head_name, bump=bump)
    with (
        Worker(base_job, recorder.output, recorder.running) as base,
        Worker(head_job, recorder.output, recorder.running) as head,
    ):
        head.start()  # An environment that cannot run a check is found before the base has taken minutes.
        if problem := no_gpu_problem(base) or no_gpu_problem(head):
            result.problem = problem
            return
        head.stop()
        recorder.output(f"base: {comparison.base}\n")
        comparison.cases = run_all(base, cases, timed=False)
        comparison.environment = base.environment
        base.stop()

        def finished(outcome: CaseResult) -> None:
            result.cases.append(outcome)
            result.environment = head.environment
            # Stored as progress, a failure that the base shares would count as the head's for good.
            recorder.output(f"{outcome.status:7} {outcome.id}\n")

        recorder.output(f"head: {comparison.head}\n")
        result.environment = head.describe()
        result.cases = run_all(head, cases, False, finished)

        head.stop()  # It may hold the memory of large cases.
        raced = [heat.case for heat in heats_for(cases, comparison.cases, result.cases)]
        comparison.glances, suspects = search((base, head), raced, cases)
        comparison.cases += run_all(base, suspects, timed=False)
        run_all(head, suspects, False, finished)
        cases = [*cases, *suspects]

        heats = heats_for(cases, comparison.cases, result.cases)
        comparison.races = run_races((base, head), heats, plan.settings, recorder.output)
        ids = {race.id for race in comparison.races}
        for worker, outcomes in ((base, comparison.cases), (head, result.cases)):
            timed = [(case, outcome) for case, outcome in zip(cases, outcomes, strict=True) if case.id in ids]
            add_launches(worker, timed, recorder.output)
        if plan.hunt:
            for found in run_hunt(plan, result.planned, head, follow_up, recorder.output, base):
                result.cases.append(found.result)
                comparison.cases += [found.base] if found.base else []
    for heat in heats:
        if heat.broken:
            side, outcome = heat.broken
            if side == 0 or outcome.status is not Status.FAIL:
                outcome.status, outcome.message = Status.ERROR, f"while being timed: {outcome.message}"
            (comparison.cases, result.cases)[side][cases.index(heat.case)] = outcome
