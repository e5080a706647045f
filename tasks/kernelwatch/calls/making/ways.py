"""The ways of calling a function. Each returns the outputs that are then judged.

A new way is a function here, in `WAYS` under the name that `Mode` in `ops/ways.py` gives it.
"""

from collections.abc import Callable
from functools import partial

import torch

from . import autotuner, internals, probes
from .call import Tensors, is_real
from .closeness import as_integers
from .equality import gate_same_bits, gate_same_values
from .guards import poisoned_allocator
from .stage import Stage
from .witness import KernelFaultError, NeedsGpuError

_LOUDER = -16  # Enough to move a scale that members wrongly share.


def copied(outputs: Tensors) -> Tensors:
    return {name: output.clone() for name, output in outputs.items()}


# Triton's autotuner


def _plain(stage: Stage) -> Tensors:
    """A call that tunes runs every configuration on one output, so the others write what the chosen one leaves out."""
    with autotuner.noting_tunings() as fresh:
        outputs = stage.run()
    if not any(fresh) or stage.caller.aliases:
        return outputs
    while_tuning, outputs = copied(outputs), stage.run()
    _gate_alike(stage, "while the autotuner chose", while_tuning, outputs)
    return outputs


def _each_configuration(stage: Stage) -> Tensors:
    """The answer that is furthest from the chosen configuration's. A plain case of the same size judges that one."""
    furthest = chosen = copied(_plain(stage))
    most = 0.0
    for number in range(autotuner.MOST_CONFIGURATIONS):
        with autotuner.choosing(number) as taken:
            outputs = stage.run()
        if taken and (distance := max(_peak_distance(x, chosen[name]) for name, x in outputs.items())) > most:
            furthest, most = copied(outputs), distance
            stage.trial.circumstance = " and ".join(sorted({text for _, text in taken}))
        if all(count <= number + 1 for count, _ in taken):
            break
    return furthest


def _peak_distance(one: torch.Tensor, other: torch.Tensor) -> float:
    distances = (one.double() - other.double()).abs() / other.double().abs().mean()
    return float(distances.nan_to_num(torch.inf).where(as_integers(one) != as_integers(other), 0).max())


def _gate_alike(stage: Stage, words: str, outputs: Tensors, expected: Tensors) -> None:
    for name, output in outputs.items():
        gate_same_values(stage.trial, f"{name} {words}", output, expected[name], may_vary=stage.caller.may_vary)


# Memory, streams and graphs


def _guard_bands(stage: Stage) -> Tensors:
    stage.run()  # Lazy imports and compilers should not see the patched allocator.
    with stage.guarded.guarding_allocations():
        return stage.run()


def _equals_contiguous(stage: Stage) -> Tensors:
    outputs = _plain(stage)
    _gate_alike(stage, "against contiguous inputs", outputs, stage.beside({}, contiguous=True).run())
    return outputs


def _side_stream(stage: Stage) -> Tensors:
    with torch.cuda.stream(torch.cuda.Stream()), stage.trial.in_kernel():
        with stage.decoys():
            stage.launch()  # Compiling on the real call would give its inputs time to arrive.
            probes.delay_current_stream()
        stage.poison_buffers()
        return copied(stage.caller.in_form(stage.launch()))


def _graph(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    with stage.trial.in_kernel():
        return copied(stage.caller.in_form(stage.capture()[1]))


# What one part of a call must, or must not, change


def _takes_effect(stage: Stage) -> Tensors:
    outputs = copied(stage.run())
    (other,) = stage.caller.other_calls()
    without = other.run()
    is_ignored = outputs.keys() == without.keys() and all(
        output.dtype == without[name].dtype and torch.equal(as_integers(output), as_integers(without[name]))
        for name, output in outputs.items()
    )
    stage.trial.gate("calls with the same output as without the option", is_ignored, 0, "ignored_option")
    return outputs


def _isolated(stage: Stage, with_nan: bool) -> Tensors:
    """Along an independent axis, the even members must not change with the odd ones and the padding, and vice versa."""

    def changed(x: torch.Tensor) -> torch.Tensor:
        most = torch.finfo(x.dtype).max / 4
        return torch.full_like(x, torch.nan) if with_nan else (x.roll(1, -1) * _LOUDER).clamp(-most, most)

    alone, members = copied(stage.run()), stage.caller.members(stage.caller.axis or "")
    for half, word in enumerate(("even", "odd")):
        kept = {name: (labels >= 0) & (labels % 2 == half) for name, labels in members.items()}
        floats = {name: x for name, x in stage.originals.items() if is_real(x)}
        inputs = {name: x.where(kept[name], changed(x)) for name, x in floats.items() if name in kept}
        for name, output in stage.beside(inputs).run().items():
            if name in kept:
                mixed = as_integers(output).where(kept[name], as_integers(alone[name])).view(output.dtype)
                label = f"{name} of the {word} members, once the rest of the {stage.caller.axis} changed"
                gate_same_values(stage.trial, label, mixed, alone[name], "not_isolated", stage.caller.may_vary)
    return alone


# Calls in a row: none may leave anything that changes a later one, an earlier result or the caller's process


def _repeat(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()
    answers = [first := copied(stage.run())]
    varying = [name for name, x in first.items() if stage.caller.may_vary and is_real(x)]
    for count in (2, 3):
        with stage.trial.in_kernel():  # Not `run`, whose poisoning also makes torch's own kernels repeatable.
            again = stage.caller.in_form(stage.launch())
        answers.append({name: again[name].clone() for name in varying})
        for name in (name for name in first if name not in varying):
            gate_same_bits(stage.trial, f"{name} on call {count}", again[name], first[name], "unrepeatable")
    return first | {name: _furthest(torch.stack([each[name] for each in answers])) for name in varying}


def _furthest(answers: torch.Tensor) -> torch.Tensor:
    """Each element's odd one out, so that the reference judges the worst of them."""
    distances = (answers.double() - answers.double().nanmedian(dim=0).values).abs().nan_to_num(nan=torch.inf)
    return answers.gather(0, distances.argmax(dim=0, keepdim=True))[0]


def _after_nan(stage: Stage) -> Tensors:
    for poisoned in stage.caller.other_calls():
        for name in (name for name, x in poisoned.originals.items() if x.is_floating_point()):
            poisoned.tensors[name].fill_(torch.nan)
        try:
            poisoned.run()
        except KernelFaultError as error:
            if not error.could_be_refusal:
                raise
    return stage.run()


def _rewritten(stage: Stage) -> Tensors:
    with stage.decoys(unseen=True):
        stage.run()
    return stage.run()


def _kept(stage: Stage) -> Tensors:
    outputs = stage.run()
    before = copied(outputs)
    for _ in range(2):  # A ring of two buffers comes round on the second.
        stage.beside(stage.other_values()).run()
    for name, output in outputs.items():
        gate_same_bits(stage.trial, f"{name} after later calls", output, before[name], "unrepeatable")
    return before


def _many_calls(stage: Stage) -> Tensors:
    def call() -> None:
        tensors = copied(stage.tensors)
        with stage.trial.in_kernel():
            stage.caller.call(tensors)

    kept_bytes = probes.bytes_kept_by_each(call, stage.trial.device)
    stage.trial.gate("bytes that each call keeps", kept_bytes, probes.MOST_BYTES_KEPT, "leak")
    return stage.run()


def _many_lengths(stage: Stage) -> Tensors:
    outputs = copied(stage.run())
    share = probes.share_that_compiles(other.run for other in stage.caller.other_calls())
    stage.trial.gate("share of new lengths that compile or tune", share, probes.MOST_SHARE_COMPILING, "recompiles")
    return outputs


def _torch_state(stage: Stage) -> Tensors:
    with probes.as_callers_have_it():
        stage.run()
    outputs, disturbed = stage.run(), stage.trial.disturbed
    stage.trial.gate("global settings changed", len(disturbed), 0, "global_state", ", ".join(sorted(disturbed)))
    return outputs


# Other kinds of caller


def _thread(stage: Stage) -> Tensors:
    with stage.decoys():
        stage.run()  # Or compiling and allocating would give the new thread a CUDA context, which real ones lack.
    stage.poison_buffers()
    with stage.trial.in_kernel():
        return stage.caller.in_form(probes.in_new_thread(stage.launch))


def _other_device(stage: Stage) -> Tensors:
    """The tensors stay where they are, as when a model spans cards and nobody has changed the current one."""
    if torch.cuda.device_count() < 2:
        raise NeedsGpuError("needs two GPUs")
    stage.poison_buffers()
    with stage.trial.in_kernel(), poisoned_allocator(), torch.cuda.device(1):
        outputs = stage.caller.in_form(stage.launch())
        stage.trial.synchronize()
    return outputs


def _inference(stage: Stage) -> Tensors:
    with torch.inference_mode():  # Tensors that are made in here have no version counter.
        inside = stage.beside({})
        outputs = inside.run()
    inside.audit()
    return outputs


def _compile(stage: Stage, fullgraph: bool) -> Tensors:
    compiled = stage.caller.calling(probes.compiled(stage.caller.function, fullgraph))
    with stage.trial.in_kernel():
        with stage.decoys():  # Whatever tracing takes for a constant is then wrong.
            compiled.call(stage.tensors)
        stage.poison_buffers()
        return stage.caller.in_form(compiled.call(stage.tensors))


def _compile_and_opcheck(stage: Stage) -> Tensors:
    """Inductor trusts what an operator declares of its writes and its outputs, which tracing alone does not try."""
    outputs, operator = copied(_compile(stage, fullgraph=False)), stage.caller.function

    def checked(*arguments: object, **keywords: object) -> object:
        untrue = probes.untrue_declarations(operator, arguments, keywords)
        stage.trial.gate("failed tests of torch.library.opcheck", len(untrue), 0, "wrong_form", "; ".join(untrue))
        return operator(*arguments, **keywords)

    if internals.is_operator(operator):
        with stage.trial.in_kernel():
            stage.caller.calling(checked).call(stage.beside({}).tensors)
    return outputs


WAYS: dict[str, Callable[[Stage], Tensors]] = {
    "plain": _plain,
    "each-configuration": _each_configuration,
    "sanitizer": Stage.run,
    "habits": Stage.run,
    "guard-bands": _guard_bands,
    "equals-contiguous": _equals_contiguous,
    "side-stream": _side_stream,
    "graph": _graph,
    "takes-effect": _takes_effect,
    "other-neighbours": partial(_isolated, with_nan=False),
    "nan-neighbours": partial(_isolated, with_nan=True),
    "repeat": _repeat,
    "after-nan": _after_nan,
    "rewritten": _rewritten,
    "kept": _kept,
    "many-calls": _many_calls,
    "many-lengths": _many_lengths,
    "torch-state": _torch_state,
    "thread": _thread,
    "inference": _inference,
    "other-device": _other_device,
    "compile": _compile_and_opcheck,
    "compile-fullgraph": partial(_compile, fullgraph=True),
}
