"""The rules that hold a case to its series' accepted levels."""

from collections.abc import Iterator

from kernelwatch.history.summaries import (
    FELL_BACK,
    HOST,
    HOST_IN_YARDSTICKS,
    LACKS_OPTION,
    MEMORY,
    TIME,
    WAITS,
    error_metric,
)
from kernelwatch.judging.answers import drifted, grown_errors, lost_answer, more_fall_back
from kernelwatch.judging.findings import Context, Finding, Rule
from kernelwatch.judging.host import costs_more_than_its_level, host_metrics
from kernelwatch.judging.speed import is_over
from kernelwatch.results import Fault


def comes_and_goes(case: Context) -> Iterator[Finding]:
    if flips := case.intermittent:
        message = str(flips) + ", though not in this one" * bool(flips.passes_since)
        yield from (Finding(fault, message) for fault in flips.faults)


def _lost_option(case: Context) -> Iterator[Finding]:
    if case.result.is_declined and case.level(LACKS_OPTION) == 0:
        yield lost_answer(case)._replace(metric=LACKS_OPTION, level=0)
    yield from more_fall_back(case, case.level(FELL_BACK), "on earlier nights")


def _less_accurate(case: Context) -> Iterator[Finding]:
    levels = {output: case.level(error_metric(output)) for output in case.result.errors}
    return grown_errors(case, {output: level for output, level in levels.items() if level is not None}, "a level")


def _more_memory(case: Context) -> Iterator[Finding]:
    peak, level = case.result.timing and case.result.timing.peak_bytes, case.level(MEMORY)
    if peak and level is not None and peak > case.plan.settings.slowdown.peak_limit(level):
        message = f"peak memory grew from {level / 2**20:.1f} to {peak / 2**20:.1f} MiB"
        yield Finding(Fault.MEMORY, message, peak / max(level, 1), MEMORY, level)


def _slower(case: Context) -> Iterator[Finding]:
    speed, timing = case.speed, case.result.timing
    if not (speed and speed.reference_ms and timing and case.series and (speed.doubt or is_over(speed))):
        return
    ratio, method = speed.median_ms / speed.card_factor / speed.reference_ms, case.series.pace.method
    level, limit = speed.reference_ms * speed.card_factor, (speed.limit_ms or 0) * speed.card_factor
    message = f"{speed.median_ms:.4g} ms is {ratio:.3f} times {speed.against} ({level:.4g} ms here, limit {limit:.4g})"
    if method not in (None, timing.method):
        message += f"; it is now timed by {timing.method}, not {method}"
    if speed.doubt:
        yield Finding(None, f"{speed.doubt}: {message}", None, TIME, level)
    else:
        yield Finding(Fault.SLOWER, message, ratio, TIME, level)
        # A call that waits spends that time on the host too, so accepting it must move those levels as well.
        for metric in (HOST, HOST_IN_YARDSTICKS) if host_metrics(case.result.hosts).get(WAITS) else ():
            yield Finding(Fault.SLOWER, message, ratio, metric, case.level(metric))


_LEVEL_RULES: tuple[Rule, ...] = (
    _lost_option,
    _less_accurate,
    drifted,
    _more_memory,
    _slower,
    costs_more_than_its_level,
)


def _resting_on_a_torn_baseline(case: Context) -> Iterator[Finding]:
    """It may have accepted what is over its limit, or have set a lower level for what is not."""
    message = "the baseline is torn or gone, so nothing is known of what was accepted; see `kernelwatch doctor`"
    for finding in (finding for rule in _LEVEL_RULES for finding in rule(case)):
        yield Finding(None, message, None, finding.metric, finding.level)
    is_measured = (case.speed and case.speed.reference_ms) or (case.result.output_hash and case.result.errors)
    if is_measured or (case.result.output_hash and case.plan.settings.drift_is_red):
        yield Finding(None, message)


def night_rules(case: Context) -> tuple[Rule, ...]:
    return (_resting_on_a_torn_baseline,) if case.baseline_is_torn else _LEVEL_RULES
