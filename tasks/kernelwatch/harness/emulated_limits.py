"""Limits that come from the input: what a plain emulation of the same arithmetic needs on it."""

import math
from collections.abc import Sequence
from typing import Any

from kernelwatch.harness.in_a_row import copied
from kernelwatch.harness.subject import Subject
from kernelwatch.harness.trial import Tensors, Trial
from kernelwatch.results import Gate

_MARGIN = 2
# On hard values an error can hang on how one number rounds, so it takes many emulations to see how large it gets.
_ROUNDS, _ROUNDS_ON_HARD_VALUES = 4, 32
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, however many are taken.


def judge_emulation(subject: Subject[Any], inputs: Tensors, trial: Trial, coarseness: float = 1) -> Tensors | None:
    """Records on `trial` how the subject's emulation does, and returns its outputs."""
    if (function := subject.emulation(coarseness)) is None:
        return None
    twin = subject.twin(function, trial)
    outputs = twin.call(copied(inputs), twin.buffers(inputs))
    twin.judge(inputs, outputs)
    return outputs


def widen(subject: Subject[Any], inputs: Tensors, gates: Sequence[Gate], fully: bool = False) -> None:
    """Raise each limit to twice the emulations' worst. Unless `fully`, this stops as soon as all gates pass.

    A limit of zero counts wrong values, which no input excuses.
    """
    measures = {gate.name: gate for gate in gates if gate.limit > 0}
    for index in range(_ROUNDS_ON_HARD_VALUES if subject.trial.case.fills else _ROUNDS):
        if not measures or (not fully and all(gate.passed for gate in measures.values())):
            return
        trial = subject.trial.scratch()
        if judge_emulation(subject, inputs, trial, 1 + index * _GOLDEN % 1) is None:
            return
        for emulated in trial.gates:
            if (gate := measures.get(emulated.name)) and math.isfinite(emulated.value):
                gate.limit = max(gate.limit, _MARGIN * emulated.value)
