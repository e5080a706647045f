"""Judges a case on a comparison's head against the same case on its base."""

from kernelwatch.judging.model import CaseVerdict, Drift
from kernelwatch.judging.nightly import add_fault, lose_option, note_drift
from kernelwatch.plan import Plan
from kernelwatch.results import CaseResult, Fault, Race, Skip, Status
from kernelwatch.stats.ratios import Change

_UNLOADED = {Fault.IMPORT}
_SAME_FAILURE_GROWTH = 1.5


def against_base(case: CaseVerdict, plan: Plan, base: CaseResult | None, race: Race | None) -> None:
    head = case.result
    assert head
    case.race = race
    if base is None or base.status is Status.ERROR or _UNLOADED & set(base.faults):
        if case.status in (Status.PASS, Status.NOT_RUN):
            why = base.message if base else "it did not report"
            case.status, case.message = Status.ERROR, f"the base gave nothing to compare with: {why}"
    elif head.skip in (Skip.MISSING_OPTION, Skip.NOT_INSTALLED) and base.status is not Status.NOT_RUN:
        lose_option(case)
    elif head.status is Status.FAIL and base.status is Status.FAIL and _no_worse(base, head):
        case.status, case.message = Status.KNOWN, f"fails on the base too: {case.message}"
    elif head.status is Status.PASS and base.status is Status.FAIL:
        case.fixed = True
    elif head.status is Status.PASS and base.status is Status.PASS:
        if head.output_hash != base.output_hash:
            note_drift(case, plan, Drift(against="the base"))
        if race:
            _judge_race(case, race)


def _no_worse(base: CaseResult, head: CaseResult) -> bool:
    before = {gate.name: gate.value for gate in base.gates if not gate.passed}
    failing = [gate for gate in head.gates if not gate.passed]
    return set(head.faults) <= set(base.faults) and all(
        gate.name in before and not gate.value > _SAME_FAILURE_GROWTH * before[gate.name] for gate in failing
    )


def _judge_race(case: CaseVerdict, race: Race) -> None:
    speed, memory = race.speed, race.memory
    if speed.change is Change.SLOWER:
        message = f"takes {speed.value:.3f} times as long as the base ({speed.low:.3f} to {speed.high:.3f})"
        add_fault(case, Fault.SLOWER, message, speed.value)
    if memory and memory.change is Change.SLOWER:
        add_fault(case, Fault.MEMORY, f"needs {memory.value:.2f} times the base's peak memory", memory.value)
