"""Times two builds against each other, in turns, on one device."""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelwatch.measuring.worker import Worker, WorkerLostError
from kernelwatch.ops import Case
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Fault, Host, Race, Status
from kernelwatch.results.case import HOST_GROWTH_IN_A_BUMP, host_growth, may_be_a_busy_spell
from kernelwatch.settings import Settings
from kernelwatch.stats.ratios import Change, Ratio, paired_ratio, rules_out_gross

BURSTS, BURST_SECONDS = 6, 0.008
_SAMPLES_A_BURST = 20
_PATIENCE, _LONG_BURST_SECONDS = 3, 0.1


@dataclass
class Heat:
    """One case's rounds. Index 0 is the base and 1 the head."""

    case: Case
    hashes: tuple[str | None, str | None]
    graph: bool = True
    method: str = ""
    ms: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    hosts: tuple[list[Host], list[Host]] = field(default_factory=lambda: ([], []))
    peaks: list[int | None] = field(default_factory=list)
    broken: tuple[int, CaseResult] | None = None
    """The side that stopped passing, and how."""


def run_races(
    workers: Sequence[Worker], heats: Sequence[Heat], settings: Settings, say: Callable[[str], None]
) -> list[Race]:
    """Each round uses fresh processes, since one process's timings agree better than two processes' do."""
    open_heats = list(heats)
    while open_heats:
        say(f"timing round {len(open_heats[0].ms[0]) + 1}: {len(open_heats)} cases\n")
        for worker in workers:
            worker.stop()
        for worker in random.sample(workers, len(workers)):
            worker.start()
        for worker in workers:
            worker.describe()
        for heat in open_heats:
            _run_round(workers, heat, _burst_seconds(heat, settings))
        open_heats = [
            heat
            for heat in open_heats
            if not heat.broken and (is_open(*heat.ms, len(heats), settings) or is_host_open(heat))
        ]
    return [_race(heat, len(heats), settings) for heat in heats if not heat.broken]


def _burst_seconds(heat: Heat, settings: Settings) -> float:
    """Longer for a case that is still open, if it gets few samples or scatters wildly."""
    if len(heat.ms[0]) < settings.bump.min_rounds:
        return BURST_SECONDS
    if not rules_out_gross(*heat.ms, settings.bump.min_slowdown):
        return _LONG_BURST_SECONDS
    return min(max(BURST_SECONDS, _SAMPLES_A_BURST * heat.ms[0][0] / 1000), _LONG_BURST_SECONDS / 2)


def is_open(base_ms: Sequence[float], head_ms: Sequence[float], cases: int, settings: Settings) -> bool:
    """Past `max_rounds`, only a case that may yet be grossly slower goes on."""
    if first_call(base_ms, head_ms, cases, settings) is not Change.TOO_NOISY:
        return False
    bump, rounds = settings.bump, len(base_ms)
    if rounds >= _PATIENCE * bump.max_rounds:
        return False
    return rounds < bump.max_rounds or not rules_out_gross(base_ms, head_ms, bump.min_slowdown)


def is_host_open(heat: Heat) -> bool:
    growth = host_growth(*heat.hosts, *heat.ms)
    return growth > HOST_GROWTH_IN_A_BUMP and may_be_a_busy_spell(growth, len(heat.ms[0]))


def speed_ratio(base_ms: Sequence[float], head_ms: Sequence[float], cases: int, settings: Settings) -> Ratio:
    looks = settings.bump.max_rounds - settings.bump.min_rounds + 1  # Each is a chance to cry wolf at a noisy case.
    tail = settings.slowdown.false_alarm_rate / looks
    return paired_ratio(base_ms, head_ms, tail, settings.bump.min_slowdown, among=max(cases / looks, 1))


def first_call(base_ms: Sequence[float], head_ms: Sequence[float], cases: int, settings: Settings) -> Change:
    """What the first round that settles a case calls it. No more rounds are run after that one."""
    rounds = range(settings.bump.min_rounds, len(base_ms) + 1)
    calls = (speed_ratio(base_ms[:count], head_ms[:count], cases, settings).change for count in rounds)
    return next((call for call in calls if call is not Change.TOO_NOISY), Change.TOO_NOISY)


def _run_round(workers: Sequence[Worker], heat: Heat, burst_seconds: float) -> None:
    timings = {}
    for side in random.sample((0, 1), 2):
        held = workers[side].run(CaseRequest(heat.case, True, heat.graph, hold=True, trusted_hash=heat.hashes[side]))
        if held.timing is None:
            heat.broken = side, held
            return
        timings[side] = held.timing
        heat.hosts[side].extend(held.hosts)
    if timings[0].method != timings[1].method:
        heat.graph = False  # One side does not survive capture, so neither is timed by it.
        _run_round(workers, heat, burst_seconds)
        return
    samples: tuple[list[float], list[float]] = ([], [])
    for side in [side for _ in range(BURSTS) for side in random.sample((0, 1), 2)]:
        try:
            samples[side].extend(workers[side].sample(burst_seconds))
        except WorkerLostError as lost:
            status, faults = (Status.FAIL, [lost.fault]) if lost.fault else (Status.ERROR, list[Fault]())
            heat.broken = side, CaseResult(id=heat.case.id, status=status, faults=faults, message=str(lost))
            return
    heat.method, heat.peaks = timings[0].method, [timings[side].peak_bytes for side in (0, 1)]
    for rounds, side_samples in zip(heat.ms, samples, strict=True):
        rounds.append(_mean_of_middle_half(side_samples))


def _mean_of_middle_half(samples: Sequence[float]) -> float:
    """A median would pick one burst's addresses, and a mean would follow every disturbance."""
    return statistics.fmean(sorted(samples)[len(samples) // 4 : len(samples) - len(samples) // 4])


def _race(heat: Heat, cases: int, settings: Settings) -> Race:
    base_ms, head_ms = heat.ms
    race = Race(
        id=heat.case.id,
        method=heat.method,
        base_ms=base_ms,
        head_ms=head_ms,
        speed=speed_ratio(base_ms, head_ms, cases, settings),
        base_hosts=heat.hosts[0],
        head_hosts=heat.hosts[1],
    )
    base, head = heat.peaks
    if base is not None and head is not None:
        # Peak memory is counted, not sampled, so its interval is a point.
        value = max(head, 1) / max(base, 1)
        grew, shrank = head > settings.slowdown.peak_limit(base), base > settings.slowdown.peak_limit(head)
        change = Change.SLOWER if grew else Change.FASTER if shrank else Change.UNCHANGED
        race.memory = Ratio(value=value, low=value, high=value, change=change)
    return race
