"""The ways of calling a function. Each returns the outputs that the oracle then judges."""

from collections.abc import Callable
from functools import partial

import torch

from kernelwatch.calls.making import probes
from kernelwatch.ops import Mode
from kernelwatch.results import Fault
from kernelwatch.worker import in_a_row
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.gates import gate_same_values
from kernelwatch.worker.in_a_row import copied
from kernelwatch.worker.isolation import isolated
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import Tensors


def _guard_bands(stage: Stage) -> Tensors:
    stage.run()  # Lazy imports and compilers should not see the patched allocator.
    with stage.guarded.guarding_allocations():
        return stage.run()


def _side_stream(stage: Stage) -> Tensors:
    with torch.cuda.stream(torch.cuda.Stream()), stage.trial.in_kernel():
        with stage.decoys():
            stage.launch()  # Compiling on the real call would give its inputs time to arrive.
            probes.delay_current_stream()
        stage.poison_buffers()
        return copied(stage.launch())


def _graph(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    with stage.trial.in_kernel():
        return copied(stage.capture()[1])


def _equals_contiguous(stage: Stage) -> Tensors:
    outputs = stage.run()
    expected = stage.beside({}).run()
    for name, output in outputs.items():
        gate_same_values(stage.trial, f"{name} against contiguous inputs", output, expected[name])
    return outputs


def _takes_effect(stage: Stage) -> Tensors:
    outputs = copied(stage.run())
    (without,) = in_a_row.other_calls(stage)
    is_ignored = fingerprint(without.run()) == fingerprint(outputs)
    stage.trial.gate("calls with the same output as without the option", is_ignored, 0, Fault.IGNORED_OPTION)
    return outputs


def _thread(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()  # Or compiling and allocating would give the new thread a CUDA context, which real ones lack.
    stage.poison_buffers()
    with stage.trial.in_kernel():
        return stage.require_tensors(probes.in_new_thread(stage.launch))


def _inference(stage: Stage) -> Tensors:
    with torch.inference_mode():  # Tensors that are made in here have no version counter.
        inside = stage.beside({})
        outputs = inside.run()
    inside.audit()
    return outputs


def _compile(stage: Stage, fullgraph: bool) -> Tensors:
    subject = stage.subject.twin(probes.compiled(stage.subject.function, fullgraph))
    with stage.trial.in_kernel():
        with stage.decoys():  # Whatever tracing takes for a constant is then wrong.
            subject.call(stage.inputs, stage.buffers)
        stage.poison_buffers()
        return stage.require_tensors(subject.call(stage.inputs, stage.buffers))


MODES: dict[Mode, Callable[[Stage], Tensors]] = {
    Mode.PLAIN: Stage.run,
    Mode.REPEAT: in_a_row.repeat,
    Mode.GUARD_BANDS: _guard_bands,
    Mode.SIDE_STREAM: _side_stream,
    Mode.GRAPH: _graph,
    Mode.EQUALS_CONTIGUOUS: _equals_contiguous,
    Mode.OTHER_NEIGHBOURS: isolated,
    Mode.NAN_NEIGHBOURS: isolated,
    Mode.AFTER_NAN: in_a_row.after_nan,
    Mode.REWRITTEN: in_a_row.rewritten,
    Mode.KEPT: in_a_row.kept,
    Mode.MANY_CALLS: in_a_row.many_calls,
    Mode.MANY_LENGTHS: in_a_row.many_lengths,
    Mode.TORCH_STATE: in_a_row.torch_state,
    Mode.TAKES_EFFECT: _takes_effect,
    Mode.THREAD: _thread,
    Mode.INFERENCE: _inference,
    Mode.COMPILE: partial(_compile, fullgraph=False),
    Mode.COMPILE_FULLGRAPH: partial(_compile, fullgraph=True),
    Mode.SANITIZER: Stage.run,
}
