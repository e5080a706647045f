"""Searches an op's contract for calls on which a head is much slower than its base."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

from kernelwatch.measuring.suite import left_out
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case
from kernelwatch.ops.contract import Contract, Traits
from kernelwatch.ops.drawn import drawn_calls, drawn_case, listed_cases
from kernelwatch.ops.findings import is_drawn
from kernelwatch.ops.registry import get_kernel
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Fault, Status
from kernelwatch.results.case import HOST_GROWTH_IN_A_BUMP, host_growth
from kernelwatch.results.check import Glance
from kernelwatch.settings import Settings

_MOST_CALLS, _MOST_SUSPECTS = 240, 4
_DEVICE_GROWTH, _LEAST_DEVICE_MS = 1.1, 0.001
_SHARE_KEPT_NEAR_A_SUSPECT = 0.6
_CERTAIN = 100.0  # As a ratio, for what is counted and not timed.


class _Look(NamedTuple):
    ratio: float
    """On the device."""
    excess: dict[Fault, float]
    """For each way in which the head looks worse, how many times worse."""


class _Suspect(NamedTuple):
    case: Case
    traits: Traits
    ratio: float


def search(
    workers: Sequence[Worker], raced: Sequence[Case], planned: Sequence[Case]
) -> tuple[list[Glance], list[Case]]:
    """In each op whose listed draws were all planned. Gives what was seen, and the calls that deserve a race."""
    job, planned_ids = workers[1].job, {case.id for case in planned}
    callees = {case.callee for case in raced if is_drawn(case.id)}
    contracts = [
        contract
        for callee, contract in get_kernel(job.kernel).contracts(job.settings.options(job.kernel)).items()
        if callee in callees and planned_ids >= {case.id for case in listed_cases(contract)}
    ]
    glances, worst, end = list[Glance](), list[Case](), time.monotonic() + job.settings.bump.search_seconds
    for done, contract in enumerate(contracts):
        deadline, suspects = time.monotonic() + (end - time.monotonic()) / (len(contracts) - done), list[_Suspect]()
        seen = set(planned_ids)
        for traits in islice(_calls(contract, suspects), _MOST_CALLS):
            if time.monotonic() >= deadline:
                break
            if (case := drawn_case(contract, traits)).id in seen or left_out(job, case):
                continue
            seen.add(case.id)
            if look := _twice_worse(workers, case):
                ratio = max(look.excess.values(), default=look.ratio)
                glances.append(Glance(id=case.id, traits=traits_of(case), faults=sorted(look.excess), ratio=ratio))
                suspects += [_Suspect(case, traits, ratio)] if look.excess else []
        worst += [each.case for each in sorted(suspects, key=lambda each: -each.ratio)[:_MOST_SUSPECTS]]
    return glances, worst


def _calls(contract: Contract, suspects: Sequence[_Suspect]) -> Iterator[Traits]:
    """Once there are suspects, every other call is like one of them, which shows where the slowness ends."""
    random = Random(contract.base.callee)
    for index, fresh in enumerate(drawn_calls(contract)):
        if suspects and index % 2:
            near = random.choices(suspects, [math.log(each.ratio) for each in suspects])[0].traits
            kept = {key for key in contract.choices if random.random() < _SHARE_KEPT_NEAR_A_SUSPECT}
            mixed = {key: each[key] for key in contract.choices if key in (each := near if key in kept else fresh)}
            yield mixed if contract.allows_strides(mixed) else fresh
        else:
            yield fresh


def _twice_worse(workers: Sequence[Worker], case: Case) -> _Look | None:
    """None if the base cannot make the call. The second look is in the other order."""

    def look(order: tuple[int, int]) -> _Look | None:
        results = {side: workers[side].run(CaseRequest(case, timed=True, graph=False, glance=True)) for side in order}
        return _compared(results[0], results[1], workers[0].job.settings)

    first = look((0, 1))
    if not (first and first.excess and (second := look((1, 0)))):
        return first
    excess = {
        fault: min(ratio, second.excess[fault]) for fault, ratio in first.excess.items() if fault in second.excess
    }
    return _Look(min(first.ratio, second.ratio), excess)


def _compared(base: CaseResult, head: CaseResult, settings: Settings) -> _Look | None:
    before, after = base.timing, head.timing
    if not (base.status is Status.PASS and before and before.host):
        return None
    if not (head.status is Status.PASS and after and after.host):
        return _Look(_CERTAIN, dict.fromkeys(head.faults or [Fault.LOST_OPTION], _CERTAIN))
    found = {}
    if after.median_ms > _DEVICE_GROWTH * before.median_ms + _LEAST_DEVICE_MS:
        found[Fault.SLOWER] = after.median_ms / before.median_ms
    if (growth := host_growth([before.host], [after.host])) > HOST_GROWTH_IN_A_BUMP:
        found[Fault.SLOWER_HOST] = growth
    if after.host.waits > before.host.waits:
        found[Fault.SYNCHRONIZES] = _CERTAIN
    if (after.peak_bytes or 0) > settings.slowdown.peak_limit(before.peak_bytes or 0):
        found[Fault.MEMORY] = _CERTAIN
    return _Look(after.median_ms / before.median_ms, found)
