"""Along an independent axis, what a neighbour or the padding holds must change nothing."""

from collections.abc import Iterator

import torch

from kernelwatch.calls.making.closeness import as_integers
from kernelwatch.ops import Mode
from kernelwatch.results import Fault
from kernelwatch.worker.gates import gate_same_values, require_form
from kernelwatch.worker.names import require_axis
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import Tensors

_LOUDER = -16  # Enough to move a scale that members wrongly share.
HALVES = (0, 1)


def kept_half(stage: Stage, tensors: Tensors, half: int) -> Tensors:
    """Masks of the even members, or of the odd ones. Padding is in neither."""
    axis = stage.trial.case.axis or ""
    labels = stage.subject.members(axis, stage.originals | tensors)
    return {name: (labels[name] >= 0) & (labels[name] % 2 == half) for name in tensors if name in labels}


def with_other_neighbours(stage: Stage) -> Iterator[Stage]:
    """One call for each half, in which the other half has changed."""
    originals, is_nan = stage.originals, stage.trial.case.mode is Mode.NAN_NEIGHBOURS

    def other(x: torch.Tensor) -> torch.Tensor:
        most = torch.finfo(x.dtype).max / 4
        return torch.full_like(x, torch.nan) if is_nan else (x.roll(1, -1) * _LOUDER).clamp(-most, most)

    for half in HALVES:
        kept = kept_half(stage, originals, half)
        yield stage.beside({name: originals[name].where(mask, other(originals[name])) for name, mask in kept.items()})


def isolated(stage: Stage) -> Tensors:
    alone = {name: output.clone() for name, output in stage.run().items()}
    members = stage.subject.members(stage.trial.case.axis or "", stage.originals | alone)
    require_axis(stage.subject, stage.originals, alone, members)
    for half, changed in zip(HALVES, with_other_neighbours(stage), strict=True):
        outputs = changed.run()
        for name, mask in kept_half(stage, alone, half).items():
            require_form(name, outputs[name], alone[name].shape, alone[name].dtype)
            kept = as_integers(outputs[name]).where(mask, as_integers(alone[name])).view(alone[name].dtype)
            label = (
                f"{name} of the {('even', 'odd')[half]} members, once the rest of the {stage.trial.case.axis} changed"
            )
            gate_same_values(stage.trial, label, kept, alone[name], Fault.NOT_ISOLATED)
    return alone
