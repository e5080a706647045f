"""Gathers what the rules need to know of each case of one attempt."""

from collections.abc import Mapping

from kernelwatch.history import CheckSummary
from kernelwatch.history.cards import Machine
from kernelwatch.history.flips import Flips, Moment, flips_after
from kernelwatch.history.series import Series
from kernelwatch.judging.findings import Context
from kernelwatch.judging.host import is_host_suspected
from kernelwatch.judging.model import CheckVerdict, Drift, Speed, differences, with_function
from kernelwatch.judging.past import Past
from kernelwatch.judging.renaming import former_name
from kernelwatch.judging.speed import NOT_JUDGED, Timed, judge_speeds, slowed_between
from kernelwatch.judging.summary import as_measured, check_summary
from kernelwatch.plan import Plan
from kernelwatch.results import Attempt, CaseResult, CheckResult, Environment, Skip, Status


def _environment_of(attempt: Attempt) -> Environment | None:
    """With what only the launcher could see."""
    if not (attempt.environment and attempt.ending):
        return attempt.environment
    seen = {"node": attempt.ending.node, "image digest": attempt.ending.image}
    facts = attempt.environment.facts | {name: value for name, value in seen.items() if value}
    return attempt.environment.model_copy(update={"facts": facts})


def unjudged_check(plan: Plan, kernel: str, target: str, attempt: Attempt, past: Past) -> CheckVerdict:
    """Where an attempt ran, which is known before any of its cases is judged."""
    environment = _environment_of(attempt)
    return CheckVerdict(
        kernel=kernel,
        target=target,
        formerly=former_name(plan, kernel, target, environment, past.ledger),
        status=Status.ERROR,
        environment=environment,
        yardstick=attempt.result.yardstick if attempt.result else None,
    )


def comparison_contexts(plan: Plan, attempt: Attempt) -> dict[str, Context]:
    comparison = attempt.result.comparison if attempt.result else None
    bases = {base.id: base for base in comparison.cases} if comparison else {}
    races = {race.id: race for race in comparison.races} if comparison else {}

    device = comparison.environment.device if comparison and comparison.environment else "cpu"

    def context(head: CaseResult) -> Context:
        base = bases.get(head.id)
        both_pass = base is not None and base.status is head.status is Status.PASS
        drift = Drift(against="the base") if both_pass and base and _has_other_bits(base, head) else None
        relied_on = as_measured(base).shown(device) if base else set()
        race = races.get(head.id) if both_pass else None
        return Context(plan, head, attempt.environment, drift, relied_on=relied_on, base=base, race=race)

    return {head.id: context(head) for head in attempt.cases}


def _has_other_bits(base: CaseResult, head: CaseResult) -> bool:
    """Under another torch, a user's example may draw other inputs."""
    inputs = {sketch.inputs for side in (base, head) for sketch in side.expected.values()}
    return base.output_hash != head.output_hash and len(inputs) <= 1


def night_contexts(plan: Plan, unjudged: CheckVerdict, attempt: Attempt, past: Past) -> dict[str, Context]:
    results, environment = {result.id: result for result in attempt.cases}, unjudged.environment
    if environment is None:
        return {case_id: Context(plan, result) for case_id, result in results.items()}
    measured = ((case_id, as_measured(result)) for case_id, result in results.items())
    tonight = check_summary(plan, plan.settings.overrides, unjudged, measured)
    any_target = bool(plan.past and plan.past.any_target)
    found = {case_id: past.series(tonight, case_id, case, any_target) for case_id, case in tonight.cases.items()}
    timed = {
        case_id: Timed(found[case_id][0], tonight.cases[case_id], result.timing, result.timings[1:])
        for case_id, result in results.items()
        if result.timing
    }
    card_change = slowed_between(unjudged.yardstick, attempt.result.second_yardstick if attempt.result else None)
    speeds = _speeds(plan, past, tonight, environment, timed, card_change)
    torn = past.accepted.is_torn(environment.device)
    tried = {each.of: each.value for each in plan.settings.overrides}

    def relied_on(result: CaseResult, series: Series) -> set[str]:
        slot = result.id.partition("/")[0]
        function = (tried.get(slot) or plan.settings.function(slot)) if tonight.experiment else None
        by_card = environment.has_gpu and result.skip is Skip.HARDWARE
        return past.relied_on(tonight, result.id, series, function, by_card)

    return {
        case_id: Context(
            plan,
            results[case_id],
            environment,
            _drift(past, tonight, case_id, series),
            series,
            speeds.get(case_id),
            torn,
            is_own_series=is_own,
            relied_on=relied_on(results[case_id], series),
            intermittent=_if_intermittent(past, tonight, case_id, series),
        )
        for case_id, (series, is_own) in found.items()
    }


def _if_intermittent(past: Past, tonight: CheckSummary, case_id: str, series: Series) -> Flips | None:
    case = tonight.cases[case_id]
    now = Moment(tonight.run, "", case.function)
    flips = flips_after(series.trail.flips, case, now, tonight.environment, past.ledger.environments)
    return flips if flips and flips.is_intermittent and case.measured in (Status.PASS, Status.FAIL) else None


def suspects(plan: Plan, result: CheckResult, past: Past) -> list[str]:
    """The cases that look slower, and so must be measured again."""
    attempt = Attempt.of(result, None)
    contexts = night_contexts(plan, unjudged_check(plan, result.kernel, result.target, attempt, past), attempt, past)
    return [
        name for name, case in contexts.items() if case.speed and (case.speed.needs_timing or is_host_suspected(case))
    ]


def _speeds(
    plan: Plan,
    past: Past,
    tonight: CheckSummary,
    environment: Environment,
    timed: Mapping[str, Timed],
    card_change: float,
) -> dict[str, Speed]:
    settings = plan.settings.slowdown
    if not (environment.has_gpu or settings.judge_cpu):
        return {case_id: Speed(median_ms=case.timing.median_ms, note=NOT_JUDGED) for case_id, case in timed.items()}
    # A filtered run gets the limits of a whole one.
    usual = (brief.timed_cases for brief in past.runs(tonight.experiment).complete.values())
    timed_in_run = max([sum(check.timed_cases for check in plan.checks), *usual])
    return judge_speeds(timed, Machine.of(tonight), card_change, timed_in_run, settings)


def _drift(past: Past, tonight: CheckSummary, case_id: str, series: Series) -> Drift | None:
    case, entry = tonight.cases[case_id], past.accepted.bits(case_id, series)
    if entry is None or case.measured is not Status.PASS or entry[1].output_hash == case.output_hash:
        return None
    before, now = (
        with_function(entry[0].environment, entry[1].function),
        with_function(tonight.environment, case.function),
    )
    return Drift(against=f"baseline {entry[0].run}", changed=differences(before, now))
