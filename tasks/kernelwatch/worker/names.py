"""A kernel's cases name tensors and keywords that only its subject knows. A misspelt one would test nothing."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from kernelwatch.ops import Contract, Layout
from kernelwatch.ops.contract import Traits
from kernelwatch.ops.findings import is_finding
from kernelwatch.results import Skip
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError, Tensors
from kernelwatch.worker.values import Draw


class MisnamedError(LookupError):
    pass


class _CalledError(Exception):
    pass


def _refuse(names: Iterable[str], message: str) -> None:
    for name in sorted(names):
        raise MisnamedError(message.format(repr(name)))


def require_arguments(subject: Subject[Any], contract: Contract) -> None:
    """Some calls leave an argument out, so it is enough that one has it."""
    absent = {*contract.arguments, *(name for group in contract.aliases.values() for name in group)}
    undrawn = {name for name, argument in contract.arguments.items() if argument.exponents or argument.hard}
    calls: list[Traits] = [{}, *({name: True} for name in contract.options), contract.most]
    for case in (contract.case("", traits) for traits in calls):
        twin = subject.twin(trial=replace(subject.trial.scratch(), case=case))
        draw = Draw(case, twin.trial.device)
        draw.unwritten = undrawn
        inputs = twin.inputs(draw)
        absent -= {*inputs, *twin.buffers(inputs)}
        if not (absent or undrawn):
            return
    _refuse(absent, "the contract names {}, but the subject has no such input or buffer")
    _refuse(undrawn, "the contract gives values to {}, but no input of that name is drawn")


def named_inputs(subject: Subject[Any], draw: Draw, is_of_contract: bool) -> Tensors:
    """The subject's inputs, which must hold whatever the case sets out to vary."""
    case = subject.trial.case
    hard, filled = set(draw.unwritten), {fill.name for fill in case.fills}
    draw.unwritten |= filled
    inputs = subject.inputs(draw)
    _refuse(hard & draw.unwritten, "the case has hard values for {}, but no input of that name is drawn")
    if case.layout not in (Layout.CONTIGUOUS, Layout.SAVED):
        _refuse(set(subject.views) - inputs.keys(), "the subject's views name {}, but it has no such input")
    placed = {*case.aliases, *(placement.name for placement in case.placements)}
    absent = placed - inputs.keys()
    absent = (absent and absent - subject.buffers(inputs).keys()) | draw.unwritten
    if case.saved or is_finding(case.id):  # These may mix an argument's traits with an option that leaves it out.
        return inputs
    if not is_of_contract:
        _refuse(absent, "the case names {}, but the subject draws no such input, and has no such buffer")
    elif absent and (absent == placed | filled or absent & set(case.aliases)):
        raise NotRunError(Skip.NOT_SUPPLIED, f"this call has no {min(absent)}")
    return inputs


def require_axis(subject: Subject[Any], inputs: Collection[str], outputs: Collection[str], members: Tensors) -> None:
    """`members` are those of the inputs and outputs that have the case's axis."""
    axis = subject.trial.case.axis or ""
    for kind, names in (("input", inputs), ("output", outputs)):
        if not members.keys() & set(names):
            raise MisnamedError(f"the subject's axis {axis!r} names no {kind}; it has {', '.join(names)}")
    # An option may add a tensor, so a name that this call lacks is wrong only if it resembles one that is left out.
    left_out = {name.lower() for name in (*inputs, *outputs) if name not in members}
    lacking = set(subject.axes.get(axis, ())) - {*inputs, *outputs}
    alike = (name for name in lacking if get_close_matches(name.lower(), left_out, cutoff=0.75))
    _refuse(alike, "the subject's axes name {}, but it has no such input or output")


def require_passed(subject: Subject[Any], keywords: Collection[str]) -> None:
    """Before a build is excused for lacking these."""
    passed: set[str] = set()

    def look(*arguments: object, **given: object) -> None:
        passed.update(given)
        raise _CalledError

    inputs = subject.inputs(Draw(subject.trial.case, subject.trial.device))
    with suppress(_CalledError):
        subject.twin(look).call(inputs, subject.buffers(inputs))
    _refuse(set(keywords) - passed, "the case needs the keyword {}, but the subject does not pass it")
