"""From a plan and what its checks left behind, to one verdict."""

import shlex
import statistics
from collections import Counter
from collections.abc import Sequence

from kernelwatch.history import Verdict
from kernelwatch.judging.bump import what_no_check_loaded, what_was_not_compared, what_was_not_two_builds
from kernelwatch.judging.cases import judge_case
from kernelwatch.judging.contexts import comparison_contexts, night_contexts, unjudged_check
from kernelwatch.judging.model import AttemptNote, CaseVerdict, CheckVerdict, Report, worst
from kernelwatch.judging.past import Past
from kernelwatch.judging.workloads import never_saved, side_by_side, untested
from kernelwatch.ops.findings import is_drawn, is_hunt
from kernelwatch.plan import Kind, Plan, PlannedCheck, only
from kernelwatch.plan.model import RunRequest
from kernelwatch.results import Attempt, Cause, Problem, Status
from kernelwatch.results.overrides import is_foreign
from kernelwatch.settings.known import expiring_soon
from kernelwatch.support.collector import collector_paused
from kernelwatch.support.version import __version__

EXPERIMENT = "This is an experiment."
NO_GPU_KERNEL = "No GPU kernel was tested."
_LOG_TAIL = 20_000


def problem_of(attempt: Attempt) -> Problem:
    """How an attempt ended. It is complete only if both the check and its launcher say so."""
    if attempt.ending and attempt.ending.problem.cause is not Cause.COMPLETED:
        return attempt.ending.problem
    if attempt.corrupt:
        return Problem(cause=Cause.CORRUPT_RESULT, detail=attempt.corrupt)
    if attempt.result is None:
        detail = f"the check stopped after {len(attempt.cases)} cases"
        return Problem(cause=Cause.NO_RESULT, detail=detail, running=attempt.running)
    if attempt.ending is None:
        return Problem(cause=Cause.NO_RESULT, detail="the task did not record how the check ended")
    return attempt.result.problem or attempt.ending.problem


@collector_paused()
def judge_check(plan: Plan, planned: PlannedCheck, attempts: Sequence[Attempt], past: Past) -> CheckVerdict:
    last = attempts[-1] if attempts else Attempt(0)
    check = unjudged_check(plan, planned.kernel, planned.target, last, past)
    check.attempts = [
        AttemptNote(number=each.number, problem=problem_of(each), node=each.ending.node if each.ending else None)
        for each in attempts
    ]
    check.log = last.log[-_LOG_TAIL:]
    if result := last.result:
        check.figures, check.seconds = result.figures, result.seconds
        check.base_environment = result.comparison.environment if result.comparison else None
        check.glances = result.comparison.glances if result.comparison else []

    cases = _judge_cases(plan, planned, check, last, past)
    carried = []
    for earlier in attempts[:-1]:
        as_it_ran = unjudged_check(plan, planned.kernel, planned.target, earlier, past)
        for case in _judge_cases(plan, planned, as_it_ran, earlier, past).values():
            if case.status is Status.FAIL and (case.id not in cases or cases[case.id].status is not Status.FAIL):
                case.message = f"in attempt {earlier.number}: {case.message}"
                cases[case.id] = case
                carried.append(earlier.number)
    check.cases = list(cases.values())
    shares = result.workloads if result else []
    check.workloads = list(side_by_side(shares, check.cases))
    in_vain, not_tested = untested(check, plan.settings)
    not_tested += dict.fromkeys(never_saved(shares, check.workloads))
    check.warnings = [*(result.warnings if result else ()), *not_tested, *_slow_card(plan, check)]
    if check.formerly:
        check.warnings.append(
            f"{check.target} is a new name, so {check.kernel} is held to the past of {check.formerly}."
        )
    check.warnings += [_about_earlier(planned, number, last.number) for number in dict.fromkeys(carried)]

    check.problem = _problem(plan, last, check) or in_vain or _lost_past(past)
    if check.problem and (last.environment or last.log) and not last.result and plan.kind is Kind.REGULAR:
        reported = {case.id for case in last.cases}
        check.stopped_in = next((case_id for case_id in planned.cases if case_id not in reported), None)
    check.status = worst([*(case.status for case in check.cases), *([Status.ERROR] if check.problem else [])])
    before = past.runs(bool(plan.settings.overrides)).last_status(planned.kernel, planned.target)
    check.is_new = bool(check.problem) and before is not Status.ERROR and plan.can_tell_what_is_new
    return check


def _about_earlier(planned: PlannedCheck, earlier: int, last: int) -> str:
    return (
        f'What is wrong "in attempt {earlier}" of {planned.kernel} on {planned.target} is from that earlier attempt; '
        f"attempt {last} did not show it. A wrong answer stays in its run, so start a new run to test a fix."
    )


def _problem(plan: Plan, last: Attempt, check: CheckVerdict) -> Problem | None:
    if not check.attempts:
        return Problem(cause=Cause.NO_RESULT, detail="it never started")
    if (ended := check.attempts[-1].problem).cause is not Cause.COMPLETED:
        return ended
    if all(case.status is Status.NOT_RUN for case in check.cases):
        reason = check.cases[0].message if check.cases else "none was planned"
        return Problem(cause=Cause.NO_RESULT, detail=f"no case was run ({reason})")
    comparison = last.result.comparison if last.result else None
    if comparison is None:
        return None
    return what_was_not_compared(plan, comparison.cases, last.cases) or what_was_not_two_builds(plan, check)


def _lost_past(past: Past) -> Problem | None:
    return Problem(cause=Cause.CORRUPT_RESULT, detail=past.loss) if past.loss else None


def _slow_card(plan: Plan, check: CheckVerdict) -> list[str]:
    """A finding about the machine, which turns nothing red."""
    lags = [case.speed.card_lag for case in check.cases if case.speed]
    slow = [lag for lag in lags if lag > 1 + plan.settings.slowdown.min_slowdown]
    if not (slow and check.environment):
        return []
    names = [f"{kind} {check.environment.facts[kind]}" for kind in ("card", "node") if kind in check.environment.facts]
    return [
        f"Slow card: {' on '.join(names) or 'this machine'} takes {statistics.median(slow) - 1:.0%} longer than usual "
        f"in {len(slow)} of {len(lags)} timed cases of {check.kernel}. The limits allow for that."
    ]


def _judge_cases(
    plan: Plan, planned: PlannedCheck, unjudged: CheckVerdict, attempt: Attempt, past: Past
) -> dict[str, CaseVerdict]:
    if plan.kind is Kind.COMPARISON:
        contexts = comparison_contexts(plan, attempt)
    else:
        contexts = night_contexts(plan, unjudged, attempt, past)
    command = attempt.result.reproduce if attempt.result else plan.command(planned.kernel)
    unlisted = [each.flag for each in plan.settings.overrides if not each.value and each.flag not in command]
    with_past = ["--store", plan.settings.store, "--target", planned.target]

    cases = {}
    for case_id in dict.fromkeys([*planned.cases, *filter(is_drawn, contexts)]):
        if context := contexts.get(case_id):
            case = judge_case(context, past.ledger)
        else:
            case = CaseVerdict(
                id=case_id, status=Status.ERROR, message=f"planned, but it did not report{_if_outdated(attempt)}"
            )
        if (case.status not in (Status.PASS, Status.NOT_RUN) or case.drift) and not is_hunt(case_id):
            # What only the past can show needs the store that holds it.
            from_past = plan.past and (case.exceeded or (case.known and case.status is Status.FAIL))
            case.reproduce = shlex.join([*command, *unlisted, *(with_past if from_past else ()), *only(case_id)])
        cases[case_id] = case
    return cases


def _if_outdated(attempt: Attempt) -> str:
    version = attempt.environment.facts.get("kernelwatch", __version__) if attempt.environment else __version__
    return f"; the check ran kernelwatch {version}, which may lack this case" * (version != __version__)


def judge_run(plan: Plan, checks: list[CheckVerdict], past: Past | None = None) -> Report:
    overrides, past = plan.settings.overrides, past or Past()
    if unloaded := what_no_check_loaded(plan, checks):
        checks = [check.model_copy(update={"problem": unloaded, "status": Status.ERROR}) for check in checks]
    status = worst(check.status for check in checks)
    if status.is_regression:
        verdict = Verdict.REGRESSION
    else:
        verdict = (
            Verdict.GREEN if status in (Status.PASS, Status.KNOWN) and not plan.problem else Verdict.COULD_NOT_TELL
        )
    expiring = expiring_soon(plan.known_failures, plan.created.date())
    return Report(
        **plan.model_dump(include=RunRequest.model_fields.keys() - {"format_version"}),
        verdict=verdict,
        headline=_headline(verdict, checks) + f" {EXPERIMENT}" * bool(overrides),
        checks=checks,
        overrides=overrides,
        read_history=plan.past is not None,
        counts=not (is_foreign(overrides) or (overrides and past.ledger.has_official) or plan.is_mistaken),
        warnings=[*past.warnings, *_lax_limits(plan), *_how_to_adopt(plan), *expiring],
        expiring=expiring,
    )


def _how_to_adopt(plan: Plan) -> list[str]:
    command = shlex.join(["kernelwatch", "adopt", plan.run, "--store", plan.settings.store, "--why", "..."])
    return [f"If this installation is to take the store over, run: {command}"] * is_foreign(plan.settings.overrides)


def _lax_limits(plan: Plan) -> list[str]:
    """People write 3 for 3%."""
    limits = {"slowdown": plan.settings.slowdown.min_slowdown, "bump": plan.settings.bump.min_slowdown}
    return [
        f"{table}.min_slowdown = {limit:g} allows a slowdown of {limit:.0%}; for {limit:g}%, write {limit / 100:g}."
        for table, limit in limits.items()
        if limit >= 1
    ]


def _headline(verdict: Verdict, checks: list[CheckVerdict]) -> str:
    counts = sum((check.counts for check in checks), Counter[Status]())
    words = {
        Status.FAIL: "wrong",
        Status.SLOWER: "slower",
        Status.OVER_BUDGET: "over budget",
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
