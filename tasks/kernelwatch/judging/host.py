"""Holds what a call costs its caller's thread to an earlier night's, or to the base's."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelwatch.history.summaries import HOST, HOST_IN_YARDSTICKS, UNCAPTURABLE, WAITS
from kernelwatch.judging.findings import Context, Finding
from kernelwatch.judging.speed import MOST_TIMINGS
from kernelwatch.results import Fault, Host
from kernelwatch.results.case import (
    HOST_GROWTH_IN_A_BUMP,
    HOST_GROWTH_IN_A_NIGHT,
    may_be_a_busy_spell,
    trifling_host_ms,
)
from kernelwatch.support.records import six_digits

_LOST = {
    WAITS: (Fault.SYNCHRONIZES, "it now waits for the GPU in every call"),
    UNCAPTURABLE: (Fault.UNCAPTURABLE, "it can no longer be captured in a CUDA graph"),
}


def host_metrics(hosts: Sequence[Host], pick: Callable[[list[float]], float] = min) -> dict[str, float]:
    """Of several processes. A disturbance only ever adds time, so by default the best of each metric counts."""
    values: dict[str, list[float]] = {
        HOST: [each.ms for each in hosts],
        HOST_IN_YARDSTICKS: [each.ms / each.yardstick_ms for each in hosts],
        WAITS: [each.waits for each in hosts],
        UNCAPTURABLE: [not each.captures for each in hosts if each.captures is not None],
    }
    return {metric: six_digits(pick(each)) for metric, each in values.items() if each}


def costs_more_than_its_level(case: Context) -> Iterator[Finding]:
    hosts, speed = case.result.hosts, case.speed
    if not (speed and speed.reference_ms):
        return
    levels = {metric: level for metric in host_metrics(hosts) if (level := case.level(metric)) is not None}
    device_ms = speed.reference_ms, speed.median_ms / speed.card_factor
    for finding in _costs_more(hosts, levels, device_ms, HOST_GROWTH_IN_A_NIGHT, "its level"):
        doubt = finding._replace(fault=None, message=f"suspected, but not measured a second time: {finding.message}")
        yield finding if len(hosts) > 1 else doubt


def is_host_suspected(case: Context) -> bool:
    readings = len(case.result.hosts)
    return any(
        readings < MOST_TIMINGS or (each.ratio is not None and may_be_a_busy_spell(each.ratio, readings))
        for each in costs_more_than_its_level(case)
    )


def costs_more_than_the_base(case: Context) -> Iterator[Finding]:
    """The head's best round must lose to the base's middle one."""
    if race := case.race:
        device_ms = statistics.median(race.base_ms), statistics.median(race.head_ms)
        base = host_metrics(race.base_hosts, statistics.median_high)
        yield from _costs_more(race.head_hosts, base, device_ms, HOST_GROWTH_IN_A_BUMP, "the base")


def _costs_more(
    hosts: Sequence[Host], before: Mapping[str, float], device_ms: tuple[float, float], growth: float, against: str
) -> Iterator[Finding]:
    """A slower CPU lengthens the time, and a faster one its count of yardsticks. So both must have grown."""
    now = host_metrics(hosts)
    for metric, (fault, message) in _LOST.items():
        if now.get(metric) and before.get(metric) == 0:
            yield Finding(fault, message, None, metric, 0)
    ratios = {metric: now[metric] / before[metric] for metric in (HOST, HOST_IN_YARDSTICKS) if metric in before}
    least_ms = trifling_host_ms(device_ms, bool(now.get(WAITS)))
    if ratios and min(ratios.values()) > growth and now[HOST] - before[HOST] > least_ms:
        message = f"host time grew to {now[HOST]:.3g} ms from {before[HOST]:.3g} ms for {against}"
        message += _where(min(hosts, key=lambda each: each.ms), before[HOST])
        yield from (Finding(Fault.SLOWER_HOST, message, min(ratios.values()), each, before[each]) for each in ratios)


def _where(host: Host, before_ms: float) -> str:
    is_only_on_new = host.seen_ms - before_ms < (host.ms - before_ms) / 2
    spent = ", ".join(f"{share:.0%} in {name}" for name, share in host.spent.items())
    return ", but only on tensors that it has not seen" * is_only_on_new + f" ({spent})" * bool(spent)
