"""A report's red cases, merged into their causes. Every form of the report, and every alert, lists these."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelwatch.judging.model import CaseVerdict, CheckVerdict, Report
from kernelwatch.ops.findings import is_finding
from kernelwatch.ops.registry import all_ops
from kernelwatch.report.conditions import Group, Traits, explain
from kernelwatch.report.launches import why_slower
from kernelwatch.report.view import LABELS, and_more, title_of, what_stopped
from kernelwatch.results import CaseResult, Fault, Status
from kernelwatch.results.case import HOW
from kernelwatch.results.check import Glance

# One wrong formula shows as any of these, depending on the input.
_MISMATCHES = (Fault.MISMATCH, Fault.NON_FINITE, Fault.IGNORED_OPTION, Fault.LESS_ACCURATE, Fault.NOT_ISOLATED)
_NO_SLOWER = 1.03
_FRAME = re.compile(r'^  File ".*', re.MULTILINE)
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")


class Member(NamedTuple):
    check: CheckVerdict
    case: CaseVerdict


@dataclass(frozen=True)
class Trouble:
    """One cause, or a check that went wrong as a whole."""

    status: Status
    title: str
    message: str
    is_new: bool
    check: CheckVerdict
    case: CaseVerdict | None = None
    """The one that leads, whose message and command stand for all."""
    members: Sequence[Member] = field(default_factory=list)
    shared: str = ""
    """What the members have that passing cases lack."""

    @property
    def line(self) -> str:
        why = why_slower(self.case) if self.case else None
        sentences = filter(None, [self.shared, f"{self.message}. {why.finding}" if why else self.message])
        return f"{LABELS[self.status]}: {self.title}: {' '.join(sentences)}"


def causes(report: Report) -> list[Trouble]:
    """New ones first, then the gravest, then the widest."""
    found = [_whole_check(check) for check in report.checks if check.problem]
    pools: defaultdict[object, list[Member]] = defaultdict(list)
    passing: defaultdict[object, list[Member]] = defaultdict(list)
    for member in (Member(*pair) for pair in report.cases()):
        check, case = member
        if case.status is Status.PASS and case.result and case.result.traits:
            passing[_owner(case)].append(member)
        elif case.status.is_red and (case.result or not check.problem):
            pools[_pool(member)].append(member)
    for members in (alike for pool in pools.values() for alike in _by_fault(pool)):
        found += _split(report, members, passing[_owner(members[0].case)])
    return sorted(found, key=_rank)


def _rank(cause: Trouble) -> tuple[bool, int, float, int]:
    worst = max((each.case.worst_ratio or 0 for each in cause.members if cause.status is Status.SLOWER), default=0)
    return not cause.is_new, list(Status).index(cause.status), -worst, -len(cause.members)


def _whole_check(check: CheckVerdict) -> Trouble:
    return Trouble(Status.ERROR, f"{check.kernel} on {check.target}", what_stopped(check), check.is_new, check)


def _callee(case_id: str) -> tuple[str, str]:
    slot, _, path = case_id.partition("/")[0].partition("@")
    return slot, path


def _owner(case: CaseVerdict) -> object:
    """An op's shipped implementations are one build's code, and one from the settings is another's."""
    (slot, path), ran = _callee(case.id), case.result.implementation if case.result else None
    is_dispatched = slot in all_ops() and any(each.name == path for each in all_ops()[slot].implementations)
    return slot, "" if is_dispatched else path, ran.package if ran else None


def _says_nothing_of_its_input(case: CaseVerdict) -> bool:
    return Fault.IMPORT in case.faults or case.status is Status.ERROR


def _pool(member: Member) -> object:
    check, case = member
    if is_finding(case.id):  # A hunt has told its bugs apart already.
        return check.target, case.id
    if _says_nothing_of_its_input(case):
        return check.kernel, case.status, _NUMBERS.sub("", case.message)
    return _owner(case), case.status, case.since.first_bad if case.since else None


def _symptoms(case: CaseVerdict, apart: Container[str]) -> Sequence[str]:
    def symptom(fault: Fault) -> str:
        if fault in (Fault.EXCEPTION, Fault.CRASH):
            innermost = _FRAME.findall(case.result.stack)[-1:] if case.result else []
            return "".join([_NUMBERS.sub("", case.message), *innermost])
        if fault not in _MISMATCHES:
            return fault
        is_main_wrong, sides = _wrong_outputs(case)
        return Fault.MISMATCH if is_main_wrong else next((each for each in sides if each in apart), Fault.MISMATCH)

    if (why := why_slower(case)) and why.blamed:
        return why.blamed
    return list(dict.fromkeys(map(symptom, case.faults))) or [case.status]


def _wrong_outputs(case: CaseVerdict) -> tuple[bool, list[str]]:
    """Whether the main output is wrong, and which others are, such as a log-sum-exp."""
    if not (case.result and case.result.errors):
        return True, []
    main = next(iter(case.result.errors))
    wrong = {gate.name.partition(": ")[0] for gate in case.result.gates if ": " in gate.name and not gate.passed}
    return main in wrong, sorted(wrong - {main})


def _side_outputs_that_fail_apart(members: list[Member]) -> set[str]:
    """One that is mostly wrong along with the main output is only a keener witness of the same bug."""
    alone, along = Counter[str](), Counter[str]()
    for is_main_wrong, sides in (_wrong_outputs(case) for _, case in members):
        (along if is_main_wrong else alone).update(sides)
    return {name for name in alone if alone[name] >= along[name]}


def _by_fault(members: list[Member]) -> Iterator[list[Member]]:
    """A case with several faults goes with the commonest."""
    apart = _side_outputs_that_fail_apart(members)
    left = [(each, _symptoms(each.case, apart)) for each in members]
    while left:
        ((commonest, _),) = Counter(each for _, symptoms in left for each in symptoms).most_common(1)
        yield [each for each, symptoms in left if commonest in symptoms]
        left = [(each, symptoms) for each, symptoms in left if commonest not in symptoms]


def _traits_of(check: CheckVerdict, call: CaseResult | Glance) -> Traits:
    where = [f"on target {check.target}", f"on the {_callee(call.id)[1] or 'default'} path"]
    return call.traits | {HOW + words: True for words in where}


def _traits(members: list[Member]) -> list[Traits]:
    return [_traits_of(check, case.result) if case.result else {} for check, case in members]


def _split(report: Report, members: list[Member], passing: list[Member]) -> Iterator[Trouble]:
    first = members[0].case
    if first.status is Status.SLOWER:
        passing = [each for each in passing if each.case.speed or each.case.race]
    elif first.status is Status.OVER_BUDGET:
        passing = [each for each in passing if each.case.result and each.case.result.loss is not None]
    if _says_nothing_of_its_input(first) or not (passing and first.result and first.result.traits):
        yield _trouble(report, members, _lead(members), "")
        return
    alike, unlike = _glanced(members)
    for group in explain(_traits(members) + alike, _traits(passing) + unlike):
        own, alone = ([members[at] for at in each if at < len(members)] for each in (group.members, group.alone))
        if own:
            yield _trouble(report, own, _lead(alone or own), _shared(group))  # So that one fix makes it pass.


def _glanced(members: list[Member]) -> tuple[list[Traits], list[Traits]]:
    """The search's calls with these faults, and those with none. They count only if it could see this slowdown."""
    check, ids = members[0].check, {case.id for _, case in members}
    found = [each for each in check.glances if each.id in ids]
    faults, raced = {fault for each in found for fault in each.faults}, {case.id for case in check.cases}
    faults &= {fault for _, case in members for fault in case.faults}
    callees = {each.id.partition("/")[0] for each in found}
    others = [each for each in check.glances if each.id.partition("/")[0] in callees and each.id not in raced]
    least = min((each.ratio for each in found), default=1) ** 0.5  # A brief timing near the line may be noise.
    alike = [each for each in others if faults.intersection(each.faults) and each.ratio > least]
    unlike = [each for each in others if not each.faults and each.ratio < _NO_SLOWER]
    return [_traits_of(check, each) for each in alike], [_traits_of(check, each) for each in unlike]


def _shared(group: Group) -> str:
    failing, such = len(group.members), len(group.members) + group.passing_alike
    if not group.conditions:
        return f"{failing} of {such} cases, and no one condition sets them apart." * (failing > 1)
    share = f"{failing} of {such} such cases" if such > 1 else "the one such case"
    return f"Only {' and '.join(group.conditions)} ({share})."


def _size(member: Member) -> tuple[bool, int, int]:
    """A plain call comes before a smaller one that needs a harness to show."""
    traits = member.case.result.traits if member.case.result else {}
    counts = [value for value in traits.values() if isinstance(value, int) and value > 0]
    return any(name.startswith(HOW) for name in traits), math.prod(counts), len(traits)


def _lead(members: list[Member]) -> Member:
    """The smallest, but not one that is barely slower when others are much slower."""
    excesses = [(each.case.worst_ratio or 1) - 1 if each.case.status is Status.SLOWER else 0 for each in members]
    return min((each for each, excess in zip(members, excesses, strict=True) if excess >= max(excesses) / 2), key=_size)


def _trouble(report: Report, members: list[Member], lead: Member, shared: str) -> Trouble:
    check, case = lead
    others = [each for each in members if each is not lead]
    title = and_more(title_of(report, check, case.id), len(others))
    is_new = any(each.case.is_new for each in members)
    return Trouble(case.status, title, case.message, is_new, check, case, [lead, *others], shared)
