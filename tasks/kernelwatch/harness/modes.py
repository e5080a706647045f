"""The ways of calling a function. Each returns the outputs that the oracle then judges."""

from collections.abc import Callable

import torch

from kernelwatch.catalog import Mode
from kernelwatch.harness.gates import gate_same_bits, gate_same_values
from kernelwatch.harness.stage import Stage
from kernelwatch.harness.trial import Tensors
from kernelwatch.results import Fault

_PENDING_CYCLES = 200_000_000  # About 0.1 s: far longer than the host needs to launch everything.


def _copied(outputs: Tensors) -> Tensors:
    return {name: output.clone() for name, output in outputs.items()}


def _repeat(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    first = _copied(stage.run())
    for repeat in (2, 3):
        with stage.trial.in_kernel():  # Not `run`, whose poisoning also makes torch's own kernels repeatable.
            again = stage.launch()
        for name, output in first.items():
            gate_same_bits(stage.trial, f"{name} on call {repeat}", again[name], output, Fault.UNREPEATABLE)
    return first


def _guard_bands(stage: Stage) -> Tensors:
    stage.run()  # Lazy imports and compilers should not see the patched allocator.
    with stage.guarded.guarding_allocations():
        return stage.run()


def _side_stream(stage: Stage) -> Tensors:
    with torch.cuda.stream(torch.cuda.Stream()), stage.trial.in_kernel():
        with stage.decoys():
            stage.launch()  # Compiling on the real call would give its inputs time to arrive.
            torch.cuda.synchronize()
            torch.cuda._sleep(_PENDING_CYCLES)
        stage.poison_buffers()
        return _copied(stage.launch())


def _graph(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    with stage.trial.in_kernel():
        return _copied(stage.capture()[1])


def _equals_contiguous(stage: Stage) -> Tensors:
    outputs = stage.run()
    expected = Stage(stage.subject, stage.originals).run()
    for name, output in outputs.items():
        gate_same_values(stage.trial, f"{name} against contiguous inputs", output, expected[name])
    return outputs


MODES: dict[Mode, Callable[[Stage], Tensors]] = {
    Mode.PLAIN: Stage.run,
    Mode.REPEAT: _repeat,
    Mode.GUARD_BANDS: _guard_bands,
    Mode.SIDE_STREAM: _side_stream,
    Mode.GRAPH: _graph,
    Mode.EQUALS_CONTIGUOUS: _equals_contiguous,
}
