"""What a build does beyond its op, and callers may rely on. No answer here is wrong, but a bump must not change it."""

from contextlib import suppress
from functools import partial

import torch

from kernelwatch.calls.making.call import Tensors, is_real
from kernelwatch.calls.making.stage import Stage
from kernelwatch.calls.making.witness import KernelFaultError
from kernelwatch.results.case import GIVES_NUMBERS, IS_SWALLOWED


def strides_of(outputs: Tensors) -> dict[str, str]:
    """A dimension of one has no stride that matters, and autograd takes a gradient with any."""
    return {
        f"{name} has the strides": str([stride * (size > 1) for size, stride in zip(x.shape, x.stride(), strict=True)])
        for name, x in outputs.items()
        if not name.endswith(".grad")
    }


def odd_calls(stage: Stage) -> dict[str, str]:
    habits = {"an unknown keyword": "is refused"}
    with suppress(KernelFaultError):
        Stage(stage.caller.calling(partial(stage.caller.function, no_such_keyword=True)), stage.originals).run()
        habits["an unknown keyword"] = IS_SWALLOWED
    for name, x in stage.originals.items():
        if is_real(x):
            poisoned = x.clone(memory_format=torch.contiguous_format)
            poisoned.view(-1)[x.numel() // 2] = torch.nan
            with suppress(KernelFaultError):  # To refuse it hides nothing.
                for output, values in stage.beside({name: poisoned}).run().items():
                    is_finite = values.float().isfinite().all()
                    habits[f"with a NaN in {name}, {output}"] = GIVES_NUMBERS if is_finite else "shows it"
    return habits
