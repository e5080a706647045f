"""Judges a case against earlier nights and the baseline."""

from kernelwatch.history import CheckSummary
from kernelwatch.judging.model import CaseVerdict, Drift, Since, Speed, differences
from kernelwatch.judging.past import Past, since_baseline
from kernelwatch.judging.speed import expectation
from kernelwatch.plan import Plan
from kernelwatch.results import CaseResult, Environment, Fault, Skip, Status

_REGRESSED = (Status.FAIL, Status.SLOWER)


def against_past(
    case: CaseVerdict, plan: Plan, past: Past, kernel: str, environment: Environment
) -> CheckSummary | None:
    """Update the verdict. Returns the night on which a slowdown began, if that was before tonight."""
    result = case.result
    assert result
    key = (environment.device, result.id, result.definition)
    baseline = past.baseline(*key)
    if result.skip is Skip.MISSING_OPTION:
        trail = since_baseline(past.on_device(kernel, *key), baseline)
        # A listed loss that was then promoted is accepted.
        had_it = any(seen.case.output_hash or seen.case.status is Status.FAIL for seen in trail)
        if had_it:
            lose_option(case)
    if case.status is not Status.PASS:
        return None
    if baseline and baseline.case.output_hash not in (None, result.output_hash):
        changed = differences(baseline.check.environment, environment.flattened())
        note_drift(case, plan, Drift(against=f"baseline {baseline.check.run}", changed=changed))
    return _judge_speed(case, result, plan, past, kernel, environment) if result.timing else None


def lose_option(case: CaseVerdict) -> None:
    case.status, case.faults = Status.FAIL, [Fault.LOST_OPTION]
    case.message = f"an option was lost: {case.message}"


def note_drift(case: CaseVerdict, plan: Plan, drift: Drift) -> None:
    case.drift = drift
    if plan.settings.drift_is_red:
        add_fault(case, Fault.DRIFT, f"the output's bits differ from {drift.against}")


def add_fault(case: CaseVerdict, fault: Fault, message: str, ratio: float | None = None) -> None:
    is_wrong = case.status is Status.FAIL or fault is Fault.DRIFT
    case.status = Status.FAIL if is_wrong else Status.SLOWER
    case.faults = [*case.faults, fault]
    case.message = "; ".join(filter(None, [case.message, message]))
    case.worst_ratio = max(filter(None, [case.worst_ratio, ratio]), default=None)


def _judge_speed(
    case: CaseVerdict, result: CaseResult, plan: Plan, past: Past, kernel: str, environment: Environment
) -> CheckSummary | None:
    assert result.timing
    expected = expectation(plan, past, kernel, environment, result)
    measured = min(timing.median_ms for timing in (result.timing, result.second_timing) if timing)
    case.speed = Speed(median_ms=measured, note=expected.note)
    peak = result.timing.peak_bytes
    if peak is not None and expected.peak_bytes is not None and peak > expected.peak_limit_bytes:
        message = f"peak memory grew from {expected.peak_bytes / 2**20:.1f} to {peak / 2**20:.1f} MiB"
        add_fault(case, Fault.MEMORY, message, peak / max(expected.peak_bytes, 1))
    if (limit := expected.limit) is None:
        return None
    case.speed.reference_ms, case.speed.limit_ms, case.speed.against = (
        limit.reference_ms,
        limit.limit_ms,
        limit.against,
    )
    if not expected.exceeded_by(measured):
        return None
    ratio = measured / limit.reference_ms
    reference = f"{limit.against} ({limit.reference_ms:.4g} ms, limit {limit.limit_ms:.4g})"
    message = f"{measured:.4g} ms is {ratio:.3f} times {reference}"
    if result.second_timing:
        case.speed.note = ""
        add_fault(case, Fault.SLOWER, message, ratio)
    elif case.status is Status.PASS:
        case.status, case.message = Status.ERROR, f"suspected, but not measured a second time: {message}"
    return limit.first_slow


def place_in_time(
    case: CaseVerdict,
    run: str,
    nights: list[CheckSummary],
    environment: Environment | None,
    first_slow: CheckSummary | None,
) -> None:
    """Say whether this is news, and since when it has been so."""
    if case.status is Status.NOT_RUN or (case.status is Status.ERROR and case.result is None):
        return
    # A night that could not tell neither begins nor ends a regression.
    silent = (Status.NOT_RUN, Status.ERROR) if case.status in _REGRESSED else (Status.NOT_RUN,)
    told = (
        (night, seen.status)
        for night in reversed(nights)
        if (seen := night.cases.get(case.id)) and seen.status not in silent
    )
    night, status = next(told, (None, None))
    case.is_new = case.status.is_red and status is not case.status
    case.recovered = not case.status.is_red and status is not None and status.is_red
    if case.status not in _REGRESSED:
        return
    first_bad = None
    while night and (status is case.status or (first_slow and night.created >= first_slow.created)):
        first_bad = night
        night, status = next(told, (None, None))
    while night and status in _REGRESSED:
        night, status = next(told, (None, None))
    after = first_bad.environment if first_bad else environment.flattened() if environment else {}
    case.since = Since(
        last_good=night.run if night else None,
        first_bad=first_bad.run if first_bad else run,
        changed=differences(night.environment, after) if night else {},
    )
