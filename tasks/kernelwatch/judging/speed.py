"""How slow a case may be tonight, given its history and its baseline."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernelwatch.history import CheckSummary
from kernelwatch.judging.past import Past, Seen, since_baseline
from kernelwatch.plan import Plan
from kernelwatch.results import CaseResult, Environment, Status
from kernelwatch.settings.model import SlowdownSettings
from kernelwatch.stats.changes import Series, find_changes, median
from kernelwatch.stats.ratios import t_quantile

TOO_LITTLE_HISTORY, TOO_NOISY = "too little history", "too noisy to tell"
FEWEST_NIGHTS = 5
_NOISE_FLOOR = 0.003
_MEDIAN_VARIANCE = math.pi / 2
_WAYS_TO_ALARM = 3
_TIMER_SLACK_MS = 0.001  # A kernel of a few microseconds moves by this much between processes.


class Limit(NamedTuple):
    limit_ms: float
    reference_ms: float
    against: str
    first_slow: CheckSummary | None = None


@dataclass(frozen=True)
class Expectation:
    limit: Limit | None = None
    note: str = ""
    peak_bytes: int | None = None
    peak_limit_bytes: float = math.inf

    def exceeded_by(self, milliseconds: float) -> bool:
        return self.limit is not None and milliseconds > self.limit.limit_ms


def expectation(plan: Plan, past: Past, kernel: str, environment: Environment, result: CaseResult) -> Expectation:
    assert result.timing
    settings = plan.settings.slowdown
    if not (environment.has_gpu or settings.judge_cpu):
        return Expectation(note="CPU timings are not judged")
    key, method = (environment.device, result.id, result.definition), result.timing.method
    trail = [seen for seen in past.on_device(kernel, *key) if seen.case.method == method]
    baseline = past.baseline(*key)
    baseline = baseline if baseline and baseline.case.method == method else None
    # A night that was slower never becomes the norm; only promoting it does that.
    good = [seen for seen in since_baseline(trail, baseline) if seen is baseline or seen.case.status is Status.PASS]

    tests = _WAYS_TO_ALARM * max(sum(check.timed_cases for check in plan.checks), 1)
    limits = _limits(trail, good, baseline, result.timing.median_ms, settings, settings.false_alarm_rate / tests)
    limits = [each._replace(limit_ms=max(each.limit_ms, each.reference_ms + _TIMER_SLACK_MS)) for each in limits]
    limit = min(limits, key=lambda each: each.limit_ms, default=None)
    if len(trail) < FEWEST_NIGHTS or limit is None:
        note = TOO_LITTLE_HISTORY
    else:
        note = TOO_NOISY if limit.limit_ms > limit.reference_ms * (1 + settings.too_noisy) else ""

    peaks = [seen.case.peak_bytes for seen in ([baseline] if baseline else []) + good[-1:]]
    peak = min((each for each in peaks if each is not None), default=None)
    if peak is None:
        return Expectation(limit, note)
    return Expectation(limit, note, peak, settings.peak_limit(peak))


def _limits(
    trail: list[Seen], good: list[Seen], baseline: Seen | None, tonight: float, settings: SlowdownSettings, tail: float
) -> list[Limit]:
    promoted = baseline.case.median_ms if baseline else None
    if len(trail) < FEWEST_NIGHTS:
        return [Limit(promoted * (1 + settings.too_noisy), promoted, "the baseline")] if promoted else []
    everything, accepted = (np.array([seen.case.median_ms for seen in part], dtype=float) for part in (trail, good))
    reach = _reach(everything, tail)

    def allowed(variance: float) -> float:
        return max(1 + settings.min_slowdown, math.exp(reach * math.sqrt(variance)))

    limits = [Limit(promoted * allowed(2), promoted, "the baseline")] if promoted else []
    if not good:
        return limits
    bounds = _clear_levels(np.append(accepted, tonight), reach)
    level = median(accepted[bounds[-1] :])
    limits.append(Limit(level * allowed(1 + _MEDIAN_VARIANCE / (len(good) - bounds[-1])), level, "recent nights"))
    # A step too small for one night to prove becomes clear over several.
    for start, end in pairwise(bounds):
        before = median(accepted[start:end])
        if level > before * allowed(_step_variance(end - start, len(good) + 1 - bounds[-1])):
            limits.append(Limit(math.sqrt(before * level), before, "the level before a step", good[end].check))
    return limits


def _step_variance(before: int, after: int) -> float:
    return _MEDIAN_VARIANCE * (1 / before + 1 / after)


def _clear_levels(timings: Series, reach: float) -> list[int]:
    """Where each level starts, counting only the steps that are clear enough for a whole report."""
    steps = find_changes(timings)
    edges = [0, *(step.index for step in steps), len(timings)]
    return [0] + [
        step.index
        for step, start, end in zip(steps, edges, edges[2:], strict=False)
        if abs(math.log(step.ratio)) > reach * math.sqrt(_step_variance(step.index - start, end - step.index))
    ]


def _reach(timings: Series, tail: float) -> float:
    """How far one night may stray by chance, as a logarithm. From neighbours, so that steps barely count."""
    moves = np.abs(np.diff(np.log(timings)))
    moves = np.minimum(moves, 6 * max(median(moves), _NOISE_FLOOR))  # One wild night must not blind us.
    noise = max(math.sqrt(float(moves @ moves) / (2 * len(moves))), _NOISE_FLOOR)
    # Neighbouring differences share a night, so three of them are worth two.
    return t_quantile(max(round(2 * len(moves) / 3), 3), tail) * noise
