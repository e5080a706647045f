"""Runs a few of a nightly's own cases, and judges them by the nightly's own rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelwatch.history.ledger import Ledger
from kernelwatch.judging.cases import judge_case
from kernelwatch.judging.findings import Context
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case, Mode
from kernelwatch.ops.kernel import Need
from kernelwatch.ops.registry import all_ops
from kernelwatch.plan import Plan, matches
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Skip, Status

_SUBJECTS = "kernelwatch.worker.fitness"  # Named, never imported here: it needs torch.
_MOST_TRIES = 4


class Tried(NamedTuple):
    case: Case
    result: CaseResult
    is_red: bool


def load_each_function(worker: Worker, cases: Sequence[Case]) -> Iterator[Tried]:
    """All that can be learned of a GPU's kernel with no GPU."""
    for case in {case.callee: case for case in cases}.values():
        result = worker.run(CaseRequest(_in_place_of(case, "Loads")))
        yield Tried(case, result, result.status.is_red or result.skip is Skip.NOT_INSTALLED)


def run_one_of_each_kind(worker: Worker, plan: Plan, cases: Sequence[Case], needs: Sequence[Need]) -> Iterator[Tried]:
    """A function that has failed is not tried further."""
    failed: set[str] = set()
    for alike in _kinds(cases, needs):
        for case in alike[:_MOST_TRIES] if alike[0].callee not in failed else ():
            result = worker.run(CaseRequest(case))
            status = judge_case(Context(plan, result, worker.environment), Ledger()).status
            # A known failure or a refusal would hide a build that cannot run at all, so the next case is asked.
            if status is Status.KNOWN or result.skip is Skip.REFUSED:
                continue
            yield Tried(case, result, status.is_red)
            if status.is_red:
                failed.add(case.callee)
            break


def compile_with_triton(worker: Worker, passed: Case) -> CaseResult:
    """Not run unless a case has used Triton in this worker."""
    return worker.run(CaseRequest(_in_place_of(passed, "TritonCompiles")))


def _kinds(cases: Sequence[Case], needs: Sequence[Need]) -> list[list[Case]]:
    """Each function, reference and keyword may load or compile something that the others do not. Plain cases lead."""
    kinds: defaultdict[object, list[Case]] = defaultdict(list)
    keywords: dict[object, set[str]] = {}
    for case in sorted(cases, key=lambda case: (_is_large(case), not case.promised, case.mode is not Mode.PLAIN)):
        kind = case.callee, case.subject, next((need for need in needs if matches(case.id, [need.cases])), None)
        passed = all_ops()[case.slot].optional_keywords(case.spec)
        seen = keywords.setdefault(kind, set(passed))
        is_apart = case.promised and not (_is_large(case) or case.implementation or seen.issuperset(passed))
        kinds[case.id if is_apart else kind].append(case)
        seen.update(passed)
    return list(kinds.values())


def _is_large(case: Case) -> bool:
    return case.full_size or case.timed


def _in_place_of(case: Case, subject: str) -> Case:
    return replace(Case(case.slot, case.name, f"{_SUBJECTS}:{subject}", case.spec), implementation=case.implementation)
