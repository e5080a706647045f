"""Finds the build at which a case's outcome, error or speed changed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from kernelwatch.measuring.candidates import Candidate
from kernelwatch.measuring.comparison import heats_for
from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.measuring.race import run_races
from kernelwatch.measuring.sharing import run_all
from kernelwatch.measuring.sides import job_for
from kernelwatch.measuring.suite import ready_cases
from kernelwatch.measuring.worker import Worker, no_gpu_problem
from kernelwatch.ops import Case
from kernelwatch.plan import Plan
from kernelwatch.plan.messages import Job
from kernelwatch.results import CaseResult, Fault, Host, Race, Status, WholeError
from kernelwatch.results.case import HOST_GROWTH_IN_A_BUMP, host_growth
from kernelwatch.stats.ratios import Change
from kernelwatch.support.errors import InstallError, KernelwatchError, UsageError
from kernelwatch.support.scratch import scratch_folder


@dataclass(frozen=True)
class Finding:
    what: str
    last_before: str
    suspects: list[str]
    """One build, or several when some between could not be tested. None when nothing changed."""

    def __str__(self) -> str:
        if not self.suspects:
            return self.what
        if len(self.suspects) == 1:
            return f"The change is {self.suspects[0]} (after {self.last_before}): {self.what}."
        return f"The change is one of {', '.join(self.suspects)} (after {self.last_before}): {self.what}."


class _Probe(NamedTuple):
    job: Job
    results: list[CaseResult]


def narrow(count: int, has_changed: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last index before a change and the first after it. None from `has_changed` steps round one."""
    before, after, untestable = 0, count - 1, set[int]()
    while left := [index for index in range(before + 1, after) if index not in untestable]:
        index = min(left, key=lambda each: abs(2 * each - before - after))
        changed = has_changed(index)
        if changed is None:
            untestable.add(index)
        elif changed:
            after = index
        else:
            before = index
    return before, after


def find_change(plan: Plan, builds: Sequence[Candidate], by_speed: bool, say: Callable[[str], None]) -> Finding:
    if len(builds) < 2:
        raise UsageError("a bisection needs at least two builds, oldest first")
    require_inputs(plan.settings, [])
    with scratch_folder() as scratch:
        search = _Search(plan, builds, Path(scratch), say)
        question = (None if by_speed else search.by_outcome() or search.by_error()) or search.by_speed()
        if question is None:
            return Finding(f"No change was found between {builds[0].label} and {builds[-1].label}.", "", [])
        what, has_changed = question
        say(f"Looking for where {what}")

        def answer(index: int) -> bool | None:
            try:
                changed = has_changed(search.probe(index))
            except InstallError as error:
                say(f"{builds[index].label}: skipped, it does not install ({str(error).splitlines()[-1]})")
                return None
            verdicts = {True: "after the change", False: "before the change", None: "skipped, it acts like neither end"}
            say(f"{builds[index].label}: {verdicts[changed]}")
            return changed

        before, after = narrow(len(builds), answer)
    return Finding(what, builds[before].label, [build.label for build in builds[before + 1 : after + 1]])


Question = tuple[str, Callable[[_Probe], bool | None]]


class _Search:
    def __init__(self, plan: Plan, builds: Sequence[Candidate], scratch: Path, say: Callable[[str], None]) -> None:
        self.plan, self.builds, self.scratch, self.say = plan, builds, scratch, say
        self.kernel = plan.checks[0].kernel
        self.cases = ready_cases(plan, plan.checks[0], scratch)
        self.first, self.last = self._end(0), self._end(len(builds) - 1)

    def probe(self, index: int) -> _Probe:
        folder = self.scratch / str(index)
        job = job_for(self.plan, self.kernel, self.builds[index].source(folder), folder)
        with Worker(job) as worker:
            if problem := no_gpu_problem(worker):
                raise KernelwatchError(problem.detail)
            return _Probe(job, run_all(worker, self.cases, timed=False))

    def by_outcome(self) -> Question | None:
        pairs = [(_outcome(a), _outcome(b)) for a, b in zip(self.first.results, self.last.results, strict=True)]
        changed = [i for i, (old, new) in enumerate(pairs) if old and new and old != new]
        if not changed:
            return None
        # A case that appears with its option is less of a change than one that flips, as is one that always fails.
        changed.sort(key=lambda i: (_Outcome(Status.NOT_RUN) in pairs[i], _Outcome(Status.PASS) not in pairs[i]))
        (old, new), case = pairs[changed[0]], self.cases[changed[0]]
        if len(changed) > 1:
            self.say(f"{len(changed)} cases differ between the ends; name another with --case to follow it")
        self.cases = [case]

        def has_changed(probe: _Probe) -> bool | None:
            return {old: False, new: True}.get(_outcome(probe.results[0]))

        return f"{case.id} goes from {old} to {new}", has_changed

    def by_error(self) -> Question | None:
        """Among right answers: a loss that crosses its budget, or else the error that moves most."""
        settings = self.plan.settings
        pairs = [
            (case, old, new)
            for case, old, new in zip(self.cases, self.first.results, self.last.results, strict=True)
            if old.status is new.status is Status.PASS
        ]
        budget, growth = settings.options(self.kernel).loss_budget, settings.slowdown.max_error_growth
        moved = [
            _Move(case, "loss", attrgetter("loss"), old.loss, new.loss, budget)
            for case, old, new in pairs
            if budget and old.loss is not None and new.loss is not None and (old.loss > budget) != (new.loss > budget)
        ] or [
            _Move(case, f"error ({name})", partial(_error_of, name), before.value, after.value, line)
            for case, old, new in pairs
            for name, before in old.errors.items()
            if (after := new.errors.get(name)) and (line := _line_between(before, after, growth))
        ]
        if not moved:
            return None
        move = max(moved, key=lambda each: abs(each.new - each.old) / each.line)
        self.cases = [move.case]

        def has_changed(probe: _Probe) -> bool | None:
            value = move.of(probe.results[0]) if probe.results[0].status is Status.PASS else None
            return None if value is None else (value > move.line) != (move.old > move.line)

        return f"{move.case.id} goes from {move.old:.3g} to {move.new:.3g} in its {move.what}", has_changed

    def by_speed(self) -> Question | None:
        moved = [(race, cost, ratio) for race in self._races(self.last) for cost, ratio in _moved_costs(race)]
        if not moved:
            return None
        race, cost, ratio = max(moved, key=lambda each: abs(math.log(each[2])))
        place = [case.id for case in self.cases].index(race.id)
        self.cases, self.first = [self.cases[place]], _Probe(self.first.job, [self.first.results[place]])

        def has_changed(probe: _Probe) -> bool | None:
            races = self._races(probe)
            return math.log(cost.ratio(races[0])) / math.log(ratio) > 0.5 if races else None

        return f"{race.id} comes to {cost.words.format(ratio)}", has_changed

    def _races(self, probe: _Probe) -> list[Race]:
        heats = heats_for(self.cases, self.first.results, probe.results)
        with Worker(self.first.job) as base, Worker(probe.job) as head:
            return run_races((base, head), heats, self.plan.settings, lambda text: None)

    def _end(self, index: int) -> _Probe:
        probe = self.probe(index)
        if not any(_outcome(result) not in (None, _Outcome(Status.NOT_RUN)) for result in probe.results):
            raise KernelwatchError(
                f"{self.builds[index].label} cannot be an end of the search: {probe.results[0].message}"
            )
        return probe


class _Move(NamedTuple):
    case: Case
    what: str
    of: Callable[[CaseResult], float | None]
    old: float
    new: float
    line: float
    """It parts the builds before the change from those after it."""


def _error_of(output: str, result: CaseResult) -> float | None:
    return result.errors[output].value if output in result.errors else None


def _line_between(one: WholeError, other: WholeError, growth: float) -> float | None:
    """None unless a night would call the larger one less accurate."""
    low, high = sorted((one, other), key=attrgetter("value"))
    is_apart = high.value > high.limit_over(low.value, growth)
    return math.sqrt(max(low.value, high.floor) * high.value) if is_apart else None


class _Cost(NamedTuple):
    words: str
    ratio: Callable[[Race], float]


def _if_lost(has: Callable[[Host], bool]) -> Callable[[Race], float]:
    return lambda race: _LOST if any(map(has, race.base_hosts)) and not any(map(has, race.head_hosts)) else 1


_LOST = 100  # As a ratio, which puts it before any slowdown.
_ON_DEVICE = _Cost("take {:.2f} times as long", lambda race: race.speed.value)
_ON_HOST = (
    _Cost(
        "take {:.2f} times as long on the host",
        lambda race: host_growth(race.base_hosts, race.head_hosts, race.base_ms, race.head_ms),
    ),
    _Cost("wait for the GPU", _if_lost(lambda host: not host.waits)),
    _Cost("break CUDA graphs", _if_lost(lambda host: bool(host.captures))),
)


def _moved_costs(race: Race) -> list[tuple[_Cost, float]]:
    moved = [(cost, ratio) for cost in _ON_HOST if (ratio := cost.ratio(race)) > HOST_GROWTH_IN_A_BUMP]
    return moved + [(_ON_DEVICE, race.speed.value)] * (race.speed.change in (Change.SLOWER, Change.FASTER))


class _Outcome(NamedTuple):
    status: Status
    way: str = ""
    """A build that fails in another way does not show the change that is sought."""

    def __str__(self) -> str:
        return f"{self.status} ({self.way})" if self.way else self.status


def _outcome(result: CaseResult) -> _Outcome | None:
    """None when the build says nothing about the case."""
    if result.status is Status.ERROR or Fault.IMPORT in result.faults:
        return None
    exception = result.message.partition(":")[0]
    return _Outcome(result.status, ", ".join(exception if f is Fault.EXCEPTION else f for f in sorted(result.faults)))
