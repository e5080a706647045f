"""Puts a workload's values in place of those that a subject drew."""

from kernelwatch.ops import Case
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.memory import without_repeats
from kernelwatch.worker.trial import Tensors
from kernelwatch.worker.values import Draw


def with_saved_values(case: Case, draw: Draw, inputs: Tensors) -> Tensors:
    if (saved := case.saved) is None:
        return inputs
    for name, drawn in inputs.items():
        if saved.file and name in saved.keys:
            values = draw.from_file(saved.file, saved.keys[name], None if saved.made_as else drawn.dtype)
            if (values.squeeze().shape, values.dtype) != (drawn.squeeze().shape, drawn.dtype):
                raise UsageError(
                    f"cannot use {saved.file}: {case.id} needs {name} as {drawn.dtype} {list(drawn.shape)}"
                )
            inputs[name] = values
        elif saved.file and name not in case.aliases:
            raise UsageError(f"cannot use {saved.file}: it has no values for {name}")
        if name in saved.strides and len(strides := saved.strides[name][0]) == inputs[name].dim():
            inputs[name] = without_repeats(inputs[name], strides).expand_as(inputs[name]).contiguous()
    return inputs
