"""Hunts in each planned op, and turns what it finds into ordinary results."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.measuring.hunting.failures import Failure
from kernelwatch.measuring.hunting.search import Search
from kernelwatch.measuring.suite import left_out
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops.contract import CALL, Contract, Traits
from kernelwatch.ops.findings import HUNT, HUNTING, case_of, hunt_id
from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan import Plan
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Fault, Skip, Status

_PROGRESS_SECONDS = 5
_REFUSED, _ON_BOTH = "refused", "failing on the base too"


class Found(NamedTuple):
    result: CaseResult
    base: CaseResult | None = None


def run_hunt(
    plan: Plan,
    ids: Sequence[str],
    worker: Worker,
    follow_up: FollowUp,
    say: Callable[[str], None],
    base: Worker | None = None,
) -> Iterator[Found]:
    """With a base, only what that gets right is a finding. The ops share the time alike."""
    kernel, hunt = worker.job.kernel, plan.hunt
    assert hunt
    by_callee = get_kernel(kernel).contracts(plan.settings.options(kernel))
    contracts = [contract for callee, contract in by_callee.items() if hunt_id(callee) in ids]
    end = time.monotonic() + hunt.seconds
    for done, contract in enumerate(contracts):
        share = (end - time.monotonic()) / (len(contracts) - done)
        yield from _SlotHunt(contract, worker, base, follow_up, say).run(hunt.seed, max(share, 0))


class _SlotHunt:
    def __init__(
        self, contract: Contract, worker: Worker, base: Worker | None, follow_up: FollowUp, say: Callable[[str], None]
    ) -> None:
        self.contract, self.worker, self.base, self.follow_up, self.say = contract, worker, base, follow_up, say
        self.on_gpu = worker.describe().has_gpu
        self.patience = worker.job.search_seconds(self.on_gpu)
        self.tally: Counter[str] = Counter()
        self.failures: dict[str, Found] = {}
        self.by_chance: set[frozenset[Fault]] = set()
        self.started = self.last_said = time.monotonic()

    def run(self, seed: int, seconds: float) -> Iterator[Found]:
        # The first call imports and compiles, so it gets the full time.
        usual = CaseRequest(case_of(self.contract, {}))
        if skipped := left_out(self.worker.job, usual.case.variant(HUNT)):
            yield Found(skipped, skipped)
            return
        self.first = first = Found(self.worker.run(usual), self.base.run(usual) if self.base else None)
        is_stuck = first.result.status is Status.NOT_RUN or Fault.IMPORT in first.result.faults
        if not is_stuck:
            search = Search(self.contract, self._call, seed, self.started + seconds, self.on_gpu, self._may_stand_for)
            yield from filter(None, map(self._confirmed, search.findings()))
        result, base = (self._summary(each, seed, is_stuck) if each else None for each in first)
        assert result
        yield Found(result, base)

    def _call(self, traits: Traits) -> Failure | None:
        request = CaseRequest(case := case_of(self.contract, traits), patience=self.patience)
        result, base = self.worker.run(request) if traits else self.first.result, None
        # What a race, a stray read or hard values make of an output varies from call to call.
        failure = Failure.of(result, is_erratic=CALL in traits or bool(case.fills or case.placements))
        outcome = _REFUSED if result.skip is Skip.REFUSED else result.status.value
        if self.base and (failure or result.is_declined):
            base = self.base.run(request)
            outcome = _ON_BOTH if failure and base.status is not Status.PASS else outcome
            failure = (failure or Failure(Fault.LOST_OPTION)) if base.status is Status.PASS else None
        self.tally[outcome] += 1
        if failure:
            self.failures[result.id] = Found(result, base)
        if time.monotonic() - self.last_said > _PROGRESS_SECONDS:
            self.last_said = time.monotonic()
            self.say(f"{HUNTING}{case.callee}: {self._counts()} in {self.last_said - self.started:.0f} s\n")
        return failure

    def _is_known(self, result: CaseResult) -> bool:
        return not self.base and self.follow_up.is_known(result, self.worker.environment)

    def _may_stand_for(self, finding: Traits, other: Traits) -> bool:
        """A known failure's faults and `max_error` hold for every call that is put down to it."""
        first, second = (self.failures[case_of(self.contract, each).id].result for each in (finding, other))
        return not self._is_known(first) or self._is_known(second.model_copy(update={"id": first.id}))

    def _confirmed(self, traits: Traits) -> Found | None:
        case = case_of(self.contract, traits)
        found = self.failures[case.id]
        if self._is_known(found.result):
            return found

        def recurs(result: CaseResult) -> bool:
            return result.status.is_red or bool(self.base and result.is_declined)

        faults = frozenset(found.result.faults)

        def is_news(again: CaseResult) -> bool:
            """Failures that come by chance all look different, so one is enough. And a slow call is no hang."""
            was_slow = Fault.HANG in faults and again.seconds > self.patience / 2
            return recurs(again) or not (was_slow or faults in self.by_chance)

        again = self.follow_up.run_again(self.worker, case, is_news)
        if not is_news(again):
            return None
        if recurs(again):
            return Found(again, found.base)
        self.by_chance.add(faults)
        found.result.saved, found.result.recurred = again.saved, False
        return found

    def _counts(self) -> str:
        words = {
            Status.PASS: "right",
            _REFUSED: _REFUSED,
            Status.FAIL: "wrong",
            _ON_BOTH: _ON_BOTH,
            Status.ERROR: "with no answer",
        }
        parts = [f"{self.tally[key]} {word}" for key, word in words.items() if self.tally[key]]
        return f"{self._calls} calls ({', '.join(parts) or 'none was made'})"

    @property
    def _calls(self) -> int:
        return self.tally.total() - self.tally[Status.NOT_RUN]

    def _summary(self, first: CaseResult, seed: int, is_stuck: bool) -> CaseResult:
        name = hunt_id(self.contract.base.callee)
        if is_stuck:
            return first.model_copy(update={"id": name})
        return CaseResult(
            id=name,
            status=Status.PASS if self._calls else Status.ERROR,
            message=f"{self._counts()}, with seed {seed}",
            implementation=first.implementation,
            figures={"calls": self._calls, "right": self.tally[Status.PASS], "seed": seed},
            seconds=round(time.monotonic() - self.started, 1),
        )
