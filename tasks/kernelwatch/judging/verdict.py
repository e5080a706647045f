"""From a plan and what its checks left behind, to one verdict."""

import shlex
from collections import Counter
from collections.abc import Sequence

from kernelwatch.history import CaseSummary, CheckSummary, RunSummary, Verdict
from kernelwatch.judging.bump import against_base
from kernelwatch.judging.known import apply_known
from kernelwatch.judging.model import AttemptNote, CaseVerdict, CheckVerdict, Report, worst
from kernelwatch.judging.nightly import against_past, place_in_time
from kernelwatch.judging.past import Past
from kernelwatch.plan import Kind, Plan, PlannedCheck, only
from kernelwatch.results import Attempt, CaseResult, Cause, Fault, Problem, Profile, Skip, Status

NO_GPU_KERNEL = "No GPU kernel was tested."
_EXCUSED_ON_NIGHTLY = (Skip.HARDWARE, Skip.MISSING_OPTION, Skip.NOT_SUPPLIED, Skip.SETTINGS)
_LOG_TAIL = 20_000


def problem_of(attempt: Attempt) -> Problem:
    """How an attempt ended. It is complete only if both the check and its launcher say so."""
    if attempt.ending and attempt.ending.problem.cause is not Cause.COMPLETED:
        return attempt.ending.problem
    if attempt.corrupt:
        return Problem(cause=Cause.CORRUPT_RESULT, detail=attempt.corrupt)
    if attempt.result is None:
        return Problem(cause=Cause.NO_RESULT, detail=f"the check stopped after {len(attempt.cases)} cases")
    if attempt.ending is None:
        return Problem(cause=Cause.NO_RESULT, detail="the task did not record how the check ended")
    return attempt.result.problem or attempt.ending.problem


def judge_check(plan: Plan, planned: PlannedCheck, attempts: Sequence[Attempt], past: Past) -> CheckVerdict:
    check = CheckVerdict(kernel=planned.kernel, target=planned.target, status=Status.ERROR)
    check.attempts = [
        AttemptNote(number=each.number, problem=problem_of(each), node=each.ending.node if each.ending else None)
        for each in attempts
    ]
    last = attempts[-1] if attempts else Attempt(0)
    ended = check.attempts[-1].problem if attempts else Problem(cause=Cause.NO_RESULT, detail="it never started")
    check.problem = None if ended.cause is Cause.COMPLETED else ended
    check.environment, check.log = last.environment, last.log[-_LOG_TAIL:]
    if last.result:
        check.figures, check.seconds = last.result.figures, last.result.seconds
        check.base_environment = last.result.comparison.environment if last.result.comparison else None
    if check.environment and last.ending:
        seen = {"node": last.ending.node, "image digest": last.ending.image}
        facts = check.environment.facts | {name: value for name, value in seen.items() if value}
        check.environment = check.environment.model_copy(update={"facts": facts})

    cases = _judge_cases(plan, planned, last, past, check)
    for earlier in attempts[:-1]:
        for case in _judge_cases(plan, planned, earlier, past, check).values():
            if case.status is Status.FAIL and cases[case.id].status is not Status.FAIL:
                case.message = f"in attempt {earlier.number}: {case.message}"
                cases[case.id] = case
    check.cases = list(cases.values())

    if not check.problem and all(case.status is Status.NOT_RUN for case in check.cases):
        reason = check.cases[0].message if check.cases else "none was planned"
        check.problem = Problem(cause=Cause.NO_RESULT, detail=f"no case was run ({reason})")
    check.status = worst([*(case.status for case in check.cases), *([Status.ERROR] if check.problem else [])])
    nights = past.checks(planned.kernel, planned.target)
    check.is_new = bool(check.problem) and not (nights and nights[-1].status is Status.ERROR)
    return check


def _judge_cases(
    plan: Plan, planned: PlannedCheck, attempt: Attempt, past: Past, check: CheckVerdict
) -> dict[str, CaseVerdict]:
    results = {result.id: result for result in attempt.cases}
    comparison = attempt.result.comparison if attempt.result else None
    bases = {result.id: result for result in comparison.cases} if comparison else {}
    races = {race.id: race for race in comparison.races} if comparison else {}
    command = attempt.result.reproduce if attempt.result else plan.command(planned.kernel)
    nights, known = past.checks(planned.kernel, planned.target), plan.settings.all_known_failures
    is_comparison = plan.kind is Kind.COMPARISON

    cases = {}
    for case_id in planned.cases:
        case = cases[case_id] = _as_reported(plan, case_id, results.get(case_id))
        first_slow = None
        if case.result and attempt.environment:
            if is_comparison:
                against_base(case, plan, bases.get(case_id), races.get(case_id))
            else:
                first_slow = against_past(case, plan, past, planned.kernel, attempt.environment)
            apply_known(case, known, attempt.environment, plan.created.date())
        if is_comparison:
            case.is_new = case.status.is_red
        else:
            place_in_time(case, plan.run, nights, check.environment, first_slow)
        if case.status not in (Status.PASS, Status.NOT_RUN) or case.drift:
            # What only the past can show needs the store that holds it.
            from_past = case.drift or set(case.faults) & {Fault.SLOWER, Fault.MEMORY, Fault.LOST_OPTION}
            store = ["--store", plan.settings.store] if from_past and not is_comparison else []
            case.reproduce = shlex.join([*command, *store, *only(case_id)])
    return cases


def _as_reported(plan: Plan, case_id: str, result: CaseResult | None) -> CaseVerdict:
    if result is None:
        return CaseVerdict(id=case_id, status=Status.ERROR, message="planned, but it did not report")
    case = CaseVerdict(id=case_id, status=result.status, message=result.message, faults=result.faults, result=result)
    stood_in = result.implementation and result.implementation.portable
    if plan.profile is Profile.NIGHTLY and result.status is Status.NOT_RUN and result.skip not in _EXCUSED_ON_NIGHTLY:
        case.status, case.message = Status.ERROR, f"the nightly expects this case: {result.message}"
    elif plan.profile is Profile.NIGHTLY and stood_in:
        case.status, case.message = Status.ERROR, "a portable implementation cannot stand in on the nightly"
    return case


def judge_run(plan: Plan, checks: list[CheckVerdict]) -> Report:
    status = worst(check.status for check in checks)
    if status in (Status.FAIL, Status.SLOWER):
        verdict = Verdict.REGRESSION
    else:
        verdict = (
            Verdict.GREEN if status in (Status.PASS, Status.KNOWN) and not plan.problem else Verdict.COULD_NOT_TELL
        )
    return Report(
        run=plan.run,
        created=plan.created,
        profile=plan.profile,
        case_filter=plan.case_filter,
        complete=plan.complete,
        bump=plan.bump,
        verdict=verdict,
        headline=_headline(verdict, checks),
        problem=plan.problem,
        checks=checks,
    )


def _headline(verdict: Verdict, checks: list[CheckVerdict]) -> str:
    counts = sum((check.counts for check in checks), Counter[Status]())
    words = {
        Status.FAIL: "wrong",
        Status.SLOWER: "slower",
        Status.ERROR: "with no answer",
        Status.PASS: "passed",
        Status.KNOWN: "known to fail",
        Status.NOT_RUN: "not run",
    }
    tally = ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status]) or "no case ran"
    title = {Verdict.GREEN: "GREEN", Verdict.REGRESSION: "RED", Verdict.COULD_NOT_TELL: "RED, could not tell"}[verdict]
    sentences = [f"{title}: {tally}."]
    if not any(check.tested_gpu_kernel for check in checks):
        sentences.append(NO_GPU_KERNEL)
    elif stood_in := sorted({check.kernel for check in checks if check.stand_ins or not check.tested_gpu_kernel}):
        sentences.append(f"The GPU kernel was not tested for {', '.join(stood_in)}.")
    return " ".join(sentences)


def summarize(report: Report, folder: str) -> RunSummary:
    checks = [
        CheckSummary(
            run=report.run,
            created=report.created,
            kernel=check.kernel,
            target=check.target,
            device=check.environment.device if check.environment else None,
            status=check.status,
            environment=check.environment.flattened() if check.environment else {},
            cases={
                case.id: _case_summary(case, case.result)
                for case in check.cases
                if case.result and (case.result.status is not Status.NOT_RUN or case.result.skip is Skip.MISSING_OPTION)
            },
        )
        for check in report.checks
    ]
    return RunSummary(
        run=report.run,
        created=report.created,
        profile=report.profile,
        complete=report.complete,
        verdict=report.verdict,
        headline=report.headline,
        report=folder,
        checks=checks,
    )


def _case_summary(case: CaseVerdict, result: CaseResult) -> CaseSummary:
    output_hash = result.output_hash if result.status is Status.PASS else None
    if not (result.timing and case.speed):
        return CaseSummary(case.status, result.definition, output_hash)
    median_ms = float(f"{case.speed.median_ms:.6g}")
    return CaseSummary(
        case.status, result.definition, output_hash, result.timing.method, median_ms, result.timing.peak_bytes
    )
