"""Searches an op's contract for calls on which a head is much slower than its base."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

from kernelwatch.measuring.suite import left_out
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case
from kernelwatch.ops.contract import EVERY, Contract, Traits
from kernelwatch.ops.drawn import drawn_calls, drawn_case, listed_cases
from kernelwatch.ops.findings import is_drawn
from kernelwatch.ops.registry import get_kernel
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Fault, Status
from kernelwatch.results.case import HOST_GROWTH_IN_A_BUMP, host_growth
from kernelwatch.results.check import Glance
from kernelwatch.settings import Settings

_MOST_CALLS, _MOST_SUSPECTS, _MOST_FAMILIES = 240, 5, 4
_DEVICE_GROWTH, _LEAST_DEVICE_MS = 1.1, 0.001
_SHARE_KEPT_NEAR_A_SUSPECT, _SHARE_UNPROMISED = 0.6, 0.15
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
        deadline = time.monotonic() + (end - time.monotonic()) / (len(contracts) - done)
        glances += (one := _OpSearch(contract, workers)).glances(set(planned_ids), deadline)
        worst += one.worst()
    return glances, worst


class _OpSearch:
    def __init__(self, contract: Contract, workers: Sequence[Worker]) -> None:
        self._contract, self._workers, self._job = contract, workers, workers[1].job
        self._random = Random(contract.base.callee)
        self._suspects: list[_Suspect] = []
        # A build that answers these, as a scalar path for odd addresses does, may be slow on them too.
        self._unpromised = {
            key: values
            for key, promised in contract.placings.items()
            if key.startswith(f"{EVERY}.") and (values := [x for x in contract.choices[key] if x not in promised])
        }

    def glances(self, seen: set[str], deadline: float) -> Iterator[Glance]:
        for traits in islice(self._calls(), _MOST_CALLS):
            if time.monotonic() >= deadline:
                return
            if (case := drawn_case(self._contract, traits)).id in seen or left_out(self._job, case):
                continue
            seen.add(case.id)
            if (look := self._twice_worse(case)) is None:
                for key in traits if not case.promised else ():  # Each such call may cost the base its process.
                    self._unpromised.pop(key, None)
                continue
            ratio = max(look.excess.values(), default=look.ratio)
            self._suspects += [_Suspect(case, traits, ratio)] if look.excess else []
            yield Glance(id=case.id, traits=traits_of(case), faults=sorted(look.excess), ratio=ratio)
            if Fault.HANG in look.excess:  # Each would cost the full wait, and again as a case.
                return

    def worst(self) -> list[Case]:
        """The worst of each family, a middling one, and then the next worst."""
        ranked = self._ranked()
        chosen = (*(family[0] for family in self._families()), *ranked[len(ranked) // 2 :][:1], *ranked)
        return list({each.case.id: each.case for each in chosen}.values())[:_MOST_SUSPECTS]

    def _ranked(self) -> list[_Suspect]:
        return sorted(self._suspects, key=lambda each: -each.ratio)

    def _families(self) -> list[list[_Suspect]]:
        """Each has the commonest option or placing of those left, so a common slow path cannot crowd out a rare one."""
        families, rest = list[list[_Suspect]](), self._ranked()
        while len(families) + 1 < _MOST_FAMILIES:
            keys = Counter(key for each in rest for key in each.traits if key not in self._contract.counts)
            commonest = max(keys, key=keys.__getitem__, default=None)
            families.append([each for each in rest if commonest in each.traits])
            rest = [each for each in rest if commonest not in each.traits]
        return list(filter(None, [*families, rest]))

    def _calls(self) -> Iterator[Traits]:
        """Once there are suspects, every other call is like one of them, which shows where the slowness ends."""
        random, keys = self._random, self._contract.choices
        for index, fresh in enumerate(drawn_calls(self._contract)):
            if self._suspects and index % 2:
                (family,) = random.choices(families := self._families(), [_weight(x[0]) for x in families])
                (near,) = random.choices(family, list(map(_weight, family)))
                kept = {key for key in keys if random.random() < _SHARE_KEPT_NEAR_A_SUSPECT}
                yield {key: each[key] for key in keys if key in (each := near.traits if key in kept else fresh)}
            elif self._unpromised and random.random() < _SHARE_UNPROMISED:
                key = random.choice(list(self._unpromised))
                yield {**fresh, key: random.choice(self._unpromised[key])}
            else:
                yield fresh

    def _twice_worse(self, case: Case) -> _Look | None:
        """None if the base cannot make the call. The second look is in the other order."""
        base, head = self._workers
        request = CaseRequest(
            case, timed=True, graph=False, glance=True, patience=self._job.search_seconds(base.describe().has_gpu)
        )
        if (before := base.run(request)).status is not Status.PASS:
            return None
        first = _compared(before, after := head.run(request), self._job.settings)
        if not first.excess or after.status is not Status.PASS:
            return first
        after = head.run(request)
        if (before := base.run(request)).status is not Status.PASS:
            return None
        second = _compared(before, after, self._job.settings)
        both = {
            fault: min(ratio, second.excess[fault]) for fault, ratio in first.excess.items() if fault in second.excess
        }
        return _Look(min(first.ratio, second.ratio), both)


def _weight(suspect: _Suspect) -> float:
    return math.log(suspect.ratio)


def _compared(base: CaseResult, head: CaseResult, settings: Settings) -> _Look:
    before, after = base.timing, head.timing
    if not (before and after and head.status is Status.PASS):
        return _Look(_CERTAIN, dict.fromkeys(head.faults or [Fault.LOST_OPTION], _CERTAIN))
    found = {}
    if after.median_ms > _DEVICE_GROWTH * before.median_ms + _LEAST_DEVICE_MS:
        found[Fault.SLOWER] = after.median_ms / before.median_ms
    if (growth := host_growth(base.hosts, head.hosts, before.samples_ms, after.samples_ms)) > HOST_GROWTH_IN_A_BUMP:
        found[Fault.SLOWER_HOST] = growth
    if head.hosts[0].waits > base.hosts[0].waits:
        found[Fault.SYNCHRONIZES] = _CERTAIN
    if (after.peak_bytes or 0) > settings.slowdown.peak_limit(before.peak_bytes or 0):
        found[Fault.MEMORY] = _CERTAIN
    return _Look(after.median_ms / before.median_ms, found)
