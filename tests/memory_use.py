"""What a full-size case would take of a card's memory, found on tensors that have sizes and no values."""

import weakref
from pkgutil import resolve_name
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernelwatch.calls.making.stage import Stage
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

META, aten = torch.device("meta"), torch.ops.aten


class Meter(TorchDispatchMode):
    """Counts the bytes that are alive, and makes up an answer wherever the code asks for a value."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if not any(isinstance(each, torch.Tensor) and each.is_meta for each in arguments[:1]):
            result = operation(*arguments, **keywords)
        elif operation is aten._local_scalar_dense.default:
            return 1.0 if arguments[0].is_floating_point() else arguments[0].dtype == torch.bool or 0
        elif operation is aten.index.Tensor and any(x is not None and x.dtype == torch.bool for x in arguments[1]):
            result = arguments[0].flatten().clone()  # A mask takes all.
        elif operation is aten.count_nonzero.default:
            self._count(torch.empty_like(arguments[0], dtype=torch.int64))  # As CUDA's does.
            result = operation(*arguments, **keywords)
        elif operation is aten.equal.default:
            self._count(torch.empty_like(arguments[0], dtype=torch.bool))  # As CUDA's does.
            return False
        elif operation is aten._to_copy.default and keywords.get("device") == torch.device("cpu"):
            return torch.ones(arguments[0].shape, dtype=arguments[0].dtype)
        else:
            result = operation(*arguments, **keywords)
        self._count(result)
        return result

    def _count(self, result):
        for tensor in (each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.is_meta):
            storage = tensor.untyped_storage()
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))


def peak_gib(case, function, options):
    """Of drawing, calling, hashing and judging. `function` need only allocate what the real one does."""
    trial = Trial(case, META, options=options)
    subject = resolve_name(case.subject)(trial, function)
    with Meter() as meter:
        with patch("torch.Generator", lambda device, generator=torch.Generator: generator()):
            draw = Draw(case, META)
        stage = Stage(subject, subject.inputs(draw))
        outputs = stage.launch()
        stage.audit()
        fingerprint(outputs)
        subject.judge(stage.originals, outputs)
    return meter.peak / 2**30
