"""Writes what the oracle asks of a call: `expected.json` and `expected.safetensors`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelwatch.worker.emulated_limits import widen
from kernelwatch.worker.gates import GROUPS, gate_name
from kernelwatch.worker.isolation import HALVES, kept_half
from kernelwatch.worker.saving.call import (
    NOT_ONE_CALL,
    UnsavableError,
    name_of,
    named_tensors,
    write_json,
    write_tensors,
)
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import Expectation, Tensors


def write_nothing_expected(folder: Path) -> None:
    """All that can be asked of a function that has never answered, and has no emulation, is that it survives."""
    _write(folder, {"outputs": {}, "forms": {}, "checks": [], "wrong_sha256": None, "recurred": True}, {})


def write_expected(
    folder: Path, stage: Stage, function: Callable[..., Any], wrong_sha256: str | None = None, recurred: bool = True
) -> None:
    """Judges one plain call of `function`, and keeps what the judge compared it with."""
    results: list[Any] = []

    def watched(*arguments: Any, **keywords: Any) -> Any:
        results.append(function(*arguments, **keywords))
        return results[-1]

    trial = stage.trial.scratch()
    trial.expectations = []
    subject = stage.subject.twin(watched, trial)
    plain = Stage(subject, stage.originals)
    returned = plain.run()
    outputs = {name: output.clone(memory_format=torch.contiguous_format) for name, output in returned.items()}
    subject.judge(stage.originals, outputs)
    subject.expect(stage.originals, outputs)
    if len(results) != 1:
        raise UnsavableError(NOT_ONE_CALL)
    if trial.case.limits_from_input or trial.case.own_inputs:
        widen(subject, stage.originals, trial.gates, fully=True)

    limits = {gate.name: gate.limit for gate in trial.gates}
    checks = [(check, each) for each in trial.expectations if (check := _check(each, outputs, limits))]
    tensors: Tensors = {}
    for index, (_, each) in enumerate(checks):
        tensors |= {f"{index}/{name}": x for name, x in each.tensors.items()}
        for group in GROUPS:
            if (places := trial.places.get(gate_name(each.name, group))) and places.limits is not None:
                tensors[f"limits-{index}/{group}"] = places.limits
    for half in HALVES if trial.case.axis else ():
        tensors |= {f"kept-{half}/{name}": mask for name, mask in kept_half(stage, outputs, half).items()}
    document = {
        "outputs": {name: _source(output, named_tensors(plain), results[0]) for name, output in returned.items()},
        "forms": {name: [str(output.dtype), list(output.shape)] for name, output in outputs.items()},
        "checks": [check for check, _ in checks],
        "wrong_sha256": wrong_sha256,
        "recurred": recurred,
    }
    _write(folder, document, tensors)


def _write(folder: Path, document: dict[str, Any], tensors: Tensors) -> None:
    write_tensors(folder / "expected.safetensors", tensors)
    write_json(folder / "expected.json", document)


def _source(output: torch.Tensor, arguments: Tensors, result: Any) -> tuple[str, str | int | None]:
    if name := name_of(output, arguments):
        return "argument", name
    parts = (
        result.items() if isinstance(result, dict) else enumerate(result) if isinstance(result, tuple | list) else ()
    )
    for key, part in ((None, result), *parts):
        if part is output:
            return "result", key
    raise UnsavableError("the subject's outputs are not the very tensors that the function gave")


def _check(expectation: Expectation, outputs: Tensors, limits: dict[str, float]) -> dict[str, Any] | None:
    """None if what was compared is no view of an output."""
    actual, storage = expectation.actual, expectation.actual.untyped_storage().data_ptr()
    for name, output in outputs.items():
        if output.untyped_storage().data_ptr() == storage and output.dtype == actual.dtype:
            check = {"output": name, "view": [list(actual.shape), list(actual.stride()), actual.storage_offset()]}
            if "radius" in expectation.tensors:
                return check | {"limit": limits.get(expectation.name, 1)}
            gates = {group: gate_name(expectation.name, group) for group in GROUPS}
            return check | {"limits": {group: limits[gate] for group, gate in gates.items() if gate in limits}}
    return None
