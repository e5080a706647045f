"""A call must leave nothing behind that changes a later call, an earlier result or the caller's process."""

from collections.abc import Iterator

import torch

from kernelwatch.calls.making import probes
from kernelwatch.results import Fault
from kernelwatch.worker.gates import gate_same_bits
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import KernelFaultError, Tensors


def copied(outputs: Tensors) -> Tensors:
    return {name: output.clone() for name, output in outputs.items()}


def other_calls(stage: Stage) -> Iterator[Stage]:
    return map(stage.of_spec, stage.trial.case.others)


def poisoned_calls(stage: Stage) -> Iterator[Stage]:
    for other in other_calls(stage):
        for tensor in other.inputs.values():
            if tensor.is_floating_point():
                tensor.fill_(torch.nan)
        yield other


def repeat(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    first = copied(stage.run())
    for count in (2, 3):
        with stage.trial.in_kernel():  # Not `run`, whose poisoning also makes torch's own kernels repeatable.
            again = stage.launch()
        for name, output in first.items():
            gate_same_bits(stage.trial, f"{name} on call {count}", again[name], output, Fault.UNREPEATABLE)
    return first


def after_nan(stage: Stage) -> Tensors:
    for poisoned in poisoned_calls(stage):
        try:
            poisoned.run()
        except KernelFaultError as error:
            if not error.could_be_refusal:
                raise
    return stage.run()


def rewritten(stage: Stage) -> Tensors:
    with stage.decoys(unseen=True):
        stage.run()
    return stage.run()


def kept(stage: Stage) -> Tensors:
    outputs = stage.run()
    before = copied(outputs)
    for _ in range(2):  # A ring of two buffers comes round on the second.
        stage.beside(stage.subject.decoys(stage.originals)).run()
    for name, output in outputs.items():
        gate_same_bits(stage.trial, f"{name} after later calls", output, before[name], Fault.UNREPEATABLE)
    return before


def many_calls(stage: Stage) -> Tensors:
    def call() -> None:
        inputs = copied(stage.originals)
        buffers = stage.subject.buffers(inputs)
        with stage.trial.in_kernel():
            stage.subject.call(inputs, buffers)

    kept_bytes = probes.bytes_kept_by_each(call, stage.trial.device)
    stage.trial.gate("bytes that each call keeps", kept_bytes, probes.MOST_BYTES_KEPT, Fault.LEAK)
    return stage.run()


def many_lengths(stage: Stage) -> Tensors:
    outputs = copied(stage.run())
    share = probes.share_that_compiles(other.run for other in other_calls(stage))
    stage.trial.gate("share of new lengths that compile or tune", share, probes.MOST_SHARE_COMPILING, Fault.RECOMPILES)
    return outputs


def torch_state(stage: Stage) -> Tensors:
    with probes.as_callers_have_it():
        stage.run()
    outputs, disturbed = stage.run(), stage.trial.disturbed
    stage.trial.gate("global settings changed", len(disturbed), 0, Fault.GLOBAL_STATE, ", ".join(sorted(disturbed)))
    return outputs
