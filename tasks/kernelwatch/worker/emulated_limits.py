"""Limits that come from the input: what a plain emulation of the same arithmetic needs on it."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.closeness import Places
from kernelwatch.results import Gate
from kernelwatch.worker.bare_subject import BareSubject

_MARGIN = 2
# An error can hang on how one number rounds, so it takes many emulations to see how large it gets.
_MOST_ROUNDS = 32
# After this many, further ones could not excuse an error of so many times its limit.
_ON_ORDINARY_VALUES, _ON_HARD_VALUES, _ON_OWN_INPUTS = (2, 4), (8, 30), (8, 4)
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, however many are taken.


def judge(subject: BareSubject[Any], inputs: Tensors, outputs: Tensors) -> bool:
    """Whether the reference passes these outputs."""
    trial, audits = subject.trial, len(subject.trial.gates)
    torch.set_float32_matmul_precision("highest")  # The kernel may have switched TF32 on.
    subject.judge(inputs, outputs)
    if len(trial.gates) == audits:
        raise AssertionError(f"{trial.case.subject} recorded no gate, so the case could not have failed")
    if trial.case.limits_from_input or trial.case.own_inputs:
        widen(subject, inputs, trial.gates[audits:])
    for gate in trial.gates[audits:]:
        if trial.error_map and gate.name == trial.mapped_gate:
            trial.error_map.limit = gate.limit
    if trial.passed:
        trial.error_map = None
        if trial.case.fills:  # Here another rounding can move the error severalfold, so history cannot follow it.
            trial.errors.clear()
    return all(gate.passed for gate in trial.gates[audits:])


def widen(subject: BareSubject[Any], inputs: Tensors, gates: Sequence[Gate], fully: bool = False) -> None:
    """Raise each limit to twice the emulations' worst. Unless `fully`, this stops as soon as all gates pass.

    A limit of zero counts wrong values, which no input excuses.
    """
    measures = {gate.name: gate for gate in gates if gate.limit > 0 and gate.name not in subject.trial.budgets}
    case = subject.trial.case
    least_rounds, far_off = (
        _ON_OWN_INPUTS if case.own_inputs else _ON_HARD_VALUES if case.fills else _ON_ORDINARY_VALUES
    )
    for index in range(_MOST_ROUNDS if measures else 0):
        if not fully and all(gate.passed for gate in measures.values()):
            return
        is_far_off = any(gate.value > far_off * gate.limit for gate in measures.values())
        if is_far_off and index >= least_rounds:
            return
        trial = subject.trial.scratch()
        if (function := subject.emulation(1 + index * _GOLDEN % 1)) is None:
            return
        twin = subject.twin(function, trial)
        twin.judge(inputs, twin.answer_of(function, inputs))
        for emulated in trial.gates:
            if (gate := measures.get(emulated.name)) and math.isfinite(emulated.value):
                if places := subject.trial.places.get(gate.name):
                    _widen_each(gate, places, trial.places[gate.name])
                else:
                    gate.limit = max(gate.limit, _MARGIN * emulated.value)


def _widen_each(gate: Gate, places: Places, emulated: Places) -> None:
    """A real model's heads differ tenfold in their noise, and the noisiest must not excuse the rest."""
    places.limits = (_MARGIN * emulated.errors).clamp_min(gate.limit if places.limits is None else places.limits)
    (gate.value, gate.where), gate.limit = places.worst(), places.worst_limit()
