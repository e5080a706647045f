"""The rules that hold a comparison's head to its base."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from kernelwatch.history.summaries import TIME
from kernelwatch.judging.answers import drifted, grown_errors, lost_answer, more_fall_back
from kernelwatch.judging.findings import Context, Finding, Rule
from kernelwatch.judging.host import costs_more_than_the_base
from kernelwatch.judging.model import CheckVerdict
from kernelwatch.plan import Plan
from kernelwatch.results import CaseResult, Cause, Environment, Fault, Problem, Skip, Status
from kernelwatch.results.case import GIVES_NUMBERS, IS_SWALLOWED
from kernelwatch.sources.diagnosis import diagnose
from kernelwatch.stats.ratios import Change, rules_out_gross

_SAME_FAILURE_GROWTH = 1.5
_NO_ANSWER = {Fault.IMPORT, Fault.EXCEPTION, Fault.CRASH, Fault.HANG, Fault.WRONG_FORM}


def _is_silent(base: CaseResult) -> bool:
    return base.status is Status.ERROR or Fault.IMPORT in base.faults


def _no_base(case: Context) -> Iterator[Finding]:
    if case.base is None or _is_silent(case.base):
        yield Finding(
            None, f"the base gave nothing to compare with: {case.base.message if case.base else 'it did not report'}"
        )


def _lost_option(case: Context) -> Iterator[Finding]:
    """To refuse what the base got wrong is a fix."""
    if case.base is None or _is_silent(case.base):
        return
    is_gone = case.result.skip is Skip.NOT_INSTALLED and case.base.status is not Status.NOT_RUN
    if is_gone or (case.result.is_declined and case.base.status is Status.PASS):
        yield lost_answer(case)
    for finding in more_fall_back(case, case.base.model.share_fallen_back if case.base.model else None, "on the base"):
        yield finding._replace(fault=Fault.LOST_OPTION)  # The model is the same on both sides.


def _less_accurate(case: Context) -> Iterator[Finding]:
    base = case.base
    if base and base.status is Status.PASS and base.stood_in == case.result.stood_in:
        yield from grown_errors(case, {name: each.value for name, each in base.errors.items()}, "the base's level")


def _other_reference(case: Context) -> Iterator[Finding]:
    for name in case.moved_references:
        yield Finding(None, f"the head changes the reference's {name}, so that vouches for neither side")


def _changed_habits(case: Context) -> Iterator[Finding]:
    before, now = case.base.habits if case.base else {}, case.result.habits
    changed = [name for name in now if before.get(name, now[name]) not in (now[name], GIVES_NUMBERS, IS_SWALLOWED)]
    if changed:
        said = (f"{name} {now[name]}, and in the base {before[name]}" for name in changed[:3])
        yield Finding(Fault.CHANGED_HABIT, "; ".join(said))


def _lost_the_race(case: Context) -> Iterator[Finding]:
    if (race := case.race) is None:
        return
    speed, memory, smallest = race.speed, race.memory, case.plan.settings.bump.min_slowdown
    if speed.change is Change.SLOWER:
        message = f"takes {speed.value:.3f} times as long as the base ({speed.low:.3f} to {speed.high:.3f})"
        yield Finding(Fault.SLOWER, message, speed.value)
    elif speed.change is Change.TOO_NOISY and not rules_out_gross(race.base_ms, race.head_ms, smallest):
        rounds = f"{len(race.base_ms)} rounds give a ratio of {speed.value:.2f} ({speed.low:.2f} to {speed.high:.2f})"
        message = f"its timings are too noisy to rule out a gross slowdown: {rounds}. Try again on a quieter machine"
        yield Finding(None, message, metric=TIME)
    if memory and memory.change is Change.SLOWER:
        yield Finding(Fault.MEMORY, f"needs {memory.value:.2f} times the base's peak memory", memory.value)


def _needs_a_rebuild(case: Context) -> Iterator[Finding]:
    result = case.result
    if result.status is not Status.FAIL or _answered(result) or not (case.base and _answered(case.base)):
        return
    found = diagnose(f"{result.message} {result.log}", case.environment.facts if case.environment else {})
    if found and found.needs_rebuild:
        package = result.implementation.package if result.implementation else result.id.partition(".")[0]
        yield Finding(result.faults[0], f"{package} needs a rebuild: {found.cause}")


COMPARISON_RULES: tuple[Rule, ...] = (
    _no_base,
    _needs_a_rebuild,
    _lost_option,
    _less_accurate,
    _other_reference,
    _changed_habits,
    drifted,
    _lost_the_race,
    costs_more_than_the_base,
)


def fails_alike(base: CaseResult | None, head: CaseResult) -> bool:
    if base is None or _is_silent(base) or not base.status is head.status is Status.FAIL:
        return False
    before = {gate.name: gate.value for gate in base.gates if not gate.passed}
    failing = [gate for gate in head.gates if not gate.passed]
    return set(head.faults) <= set(base.faults) and all(
        gate.name in before and not gate.value > _SAME_FAILURE_GROWTH * before[gate.name] for gate in failing
    )


def what_was_not_compared(plan: Plan, bases: Sequence[CaseResult], heads: Sequence[CaseResult]) -> Problem | None:
    """Each op of the builds needs a case that both really answered, and one that the head got right."""
    by_id, slots = {base.id: base for base in bases}, defaultdict(list)
    for head in heads:
        if (base := by_id.get(head.id)) and not base.status is head.status is Status.NOT_RUN:
            slots[head.id.partition("/")[0].partition("@")[0]].append((base, head))
    theirs = [slot for slot in slots if not plan.settings.is_kernelwatchs_own(slot)]
    for slot in theirs or slots:
        # One stand-in in two environments is a fair trial of those.
        unfair = [(b, h) for b, h in slots[slot] if not (plan.proposed.is_of_environments and b.stood_in == h.stood_in)]
        for index, side in enumerate(("base", "head")):
            if any(pair[index].stood_in for pair in unfair):
                return Problem(cause=Cause.NOT_TESTED, detail=f"a stand-in ran as the {side} in {slot}, not a build")
        if not any(all(map(_answered, pair)) for pair in slots[slot]):
            return Problem(cause=Cause.NOT_TESTED, detail=f"no case of {slot} was answered by both builds")
        if all(fails_alike(*pair) or not _answered(pair[1]) for pair in slots[slot]):
            return Problem(cause=Cause.NOT_TESTED, detail=f"the head is right in no chosen case of {slot}")
    return None


def what_was_not_two_builds(plan: Plan, check: CheckVerdict) -> Problem | None:
    """If both sides ran the same thing, their agreement says nothing."""
    if plan.proposed.is_of_environments or any(case.status.is_red for case in check.cases):
        return None
    base, head = plan.proposed.base, plan.proposed.head
    if not (loaded := _wheels_of(head, check.environment)):  # The settings name the function.
        return Problem(cause=Cause.NOT_TESTED, detail=f"the head {head} was never loaded")
    # Two files may well be equal, as when a pull request changes no code. A requirement has moved to the head.
    has_moved = base != head and loaded & _wheels_of(base, check.base_environment) - {None}
    if base and has_moved and _is_resolved_afresh(base):
        detail = f"the base {base} installed the head's own wheel; name one older release, as NAME===VERSION does"
        return Problem(cause=Cause.NOT_TESTED, detail=detail)
    return None


def what_no_check_loaded(plan: Plan, checks: Sequence[CheckVerdict]) -> Problem | None:
    """Not every kernel need use a package that they share, but one must."""
    head = plan.proposed.head
    if plan.proposed.is_shared and not any(each.status.is_red or _wheels_of(head, each.environment) for each in checks):
        return Problem(cause=Cause.NOT_TESTED, detail=f"the head {head} was never loaded by any kernel's check")
    return None


def _wheels_of(source: str | None, environment: Environment | None) -> set[str | None]:
    """Their hashes. A folder has none."""
    return {
        each.source_sha256 for each in (environment.builds.values() if environment else ()) if each.source == source
    }


def _is_resolved_afresh(source: str) -> bool:
    try:
        return Requirement(source).url is None
    except InvalidRequirement:
        return False


def _answered(result: CaseResult) -> bool:
    return result.status in (Status.PASS, Status.FAIL) and not _NO_ANSWER & set(result.faults)
