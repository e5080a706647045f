"""Hunts in each planned slot, and turns what it finds into ordinary results."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hypothesis.configuration import set_hypothesis_home_dir

from kernelwatch.catalog import Contract
from kernelwatch.catalog.contract import Traits
from kernelwatch.catalog.findings import HUNT, HUNTING, case_of, hunt_id
from kernelwatch.catalog.registry import get_kernel
from kernelwatch.plan import Plan
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Fault, Skip, Status
from kernelwatch.running.follow_up import FollowUp
from kernelwatch.running.hunting.search import Failure, Search
from kernelwatch.running.suite import left_out
from kernelwatch.running.worker import Worker

_PATIENCE_ON_CPU, _PATIENCE_ON_GPU = 10, 60
"""Seconds for one call of the search. What looks like a hang then gets the full time before it is reported."""
_PROGRESS_SECONDS = 5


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
    """With a base, only what that gets right is a finding. The slots share the time alike."""
    kernel, hunt = worker.job.kernel, plan.hunt
    assert hunt
    by_callee = get_kernel(kernel).all_contracts(plan.settings.options(kernel))
    contracts = [contract for callee, contract in by_callee.items() if hunt_id(callee) in ids]
    with tempfile.TemporaryDirectory(prefix="kernelwatch-") as home:
        set_hypothesis_home_dir(home)  # It would leave a folder where the user is.
        try:
            end = time.monotonic() + hunt.seconds
            for done, contract in enumerate(contracts):
                share = (end - time.monotonic()) / (len(contracts) - done)
                yield from _SlotHunt(contract, worker, base, follow_up, say).run(hunt.seed, max(share, 0))
        finally:
            set_hypothesis_home_dir(None)


def _symptom(result: CaseResult) -> str | None:
    """NaN and a mismatch are one symptom, since a race or a stray read gives now one and now the other."""
    if result.status is not Status.FAIL:
        return Status.ERROR if result.status is Status.ERROR else None
    fault = next((each for each in result.faults if each not in (Fault.NON_FINITE, Fault.MISMATCH)), Fault.MISMATCH)
    return f"{fault} {result.message.partition(':')[0]}" if fault is Fault.EXCEPTION else fault


def _excess(result: CaseResult) -> float:
    ratios = [gate.value / gate.limit if gate.limit else math.inf for gate in result.gates if not gate.passed]
    return max(ratios, default=math.inf)


class _SlotHunt:
    def __init__(
        self, contract: Contract, worker: Worker, base: Worker | None, follow_up: FollowUp, say: Callable[[str], None]
    ) -> None:
        self.contract, self.worker, self.base, self.follow_up, self.say = contract, worker, base, follow_up, say
        self.on_gpu = worker.describe().has_gpu
        self.patience = min(worker.job.call_seconds(self.on_gpu), _PATIENCE_ON_GPU if self.on_gpu else _PATIENCE_ON_CPU)
        self.tally: Counter[str] = Counter()
        self.failures: dict[str, Found] = {}
        self.started = self.last_said = time.monotonic()

    def run(self, seed: int, seconds: float) -> Iterator[Found]:
        # The first call imports and compiles, so it gets the full time.
        usual = CaseRequest(case_of(self.contract, {}))
        if skipped := left_out(self.worker.job, usual.case.variant(HUNT)):
            yield Found(skipped, skipped)
            return
        first = Found(self.worker.run(usual), self.base.run(usual) if self.base else None)
        is_stuck = first.result.status is Status.NOT_RUN or Fault.IMPORT in first.result.faults
        if not is_stuck:
            search = Search(self.contract, self._call, seed, self.started + seconds, self.on_gpu)
            yield from filter(None, map(self._confirmed, search.findings()))
        result, base = (self._summary(each, seed, is_stuck) if each else None for each in first)
        assert result
        yield Found(result, base)

    def _call(self, traits: Traits) -> Failure | None:
        request = CaseRequest(case_of(self.contract, traits), patience=self.patience)
        result = self.worker.run(request)
        self.tally["refused" if result.skip is Skip.REFUSED else result.status] += 1
        symptom, base = _symptom(result), None
        if self.base and (symptom or result.is_declined):
            base = self.base.run(request)
            symptom = (symptom or Fault.LOST_OPTION) if base.status is Status.PASS else None
        if symptom:
            self.failures[result.id] = Found(result, base)
        if time.monotonic() - self.last_said > _PROGRESS_SECONDS:
            self.last_said = time.monotonic()
            self.say(
                f"{HUNTING}{self.contract.base.callee}: {self._counts()} in {self.last_said - self.started:.0f} s\n"
            )
        return Failure(symptom, _excess(result)) if symptom else None

    def _confirmed(self, traits: Traits) -> Found | None:
        """In a fresh process, which is where its script will run."""
        case = case_of(self.contract, traits)
        found = self.failures[case.id]
        if self.follow_up.is_known(found.result, self.worker.environment) and not self.base:
            return found
        self.worker.stop()
        is_hang = Fault.HANG in found.result.faults
        again = self.follow_up.run_again(self.worker, case, lambda result: not is_hang or result.status.is_red)
        if _symptom(again) or (self.base and again.is_declined):
            return Found(again, found.base)
        if is_hang:
            return None  # It was only slow.
        found.result.message += "; it did not fail in a fresh process, so it may be a race or depend on earlier calls"
        found.result.saved = again.saved
        return found

    def _counts(self) -> str:
        words = {Status.PASS: "right", "refused": "refused", Status.FAIL: "wrong", Status.ERROR: "with no answer"}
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
