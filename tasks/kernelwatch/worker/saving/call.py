"""Writes the call that a subject makes: `call.json` and `tensors.safetensors`."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from kernelwatch.calls.making.saved_call import DECOYS, FORMAT_VERSION, MAIN, MOST_FILE_BYTES
from kernelwatch.ops import Mode
from kernelwatch.worker.in_a_row import other_calls, poisoned_calls
from kernelwatch.worker.isolation import with_other_neighbours
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import Tensors

_ALIGNMENT = 256
_OTHER_CALLS: dict[Mode, Callable[[Stage], Iterator[Stage]]] = {
    Mode.OTHER_NEIGHBOURS: with_other_neighbours,
    Mode.NAN_NEIGHBOURS: with_other_neighbours,
    Mode.AFTER_NAN: poisoned_calls,
    Mode.MANY_LENGTHS: other_calls,
}
_WITH_DECOYS = (
    *(Mode.REPEAT, Mode.REWRITTEN, Mode.KEPT, Mode.THREAD, Mode.SIDE_STREAM),
    *(Mode.GRAPH, Mode.COMPILE, Mode.COMPILE_FULLGRAPH),
)
NOT_ONE_CALL = "the case is not one call of the function on the subject's own tensors"


class UnsavableError(Exception):
    pass


class _SeenError(UnsavableError):
    pass


def named_tensors(stage: Stage) -> Tensors:
    """Each once, under its first name."""
    everything = stage.inputs | stage.buffers
    return {name: x for name, x in everything.items() if name_of(x, everything) == name}


def name_of(value: object, tensors: Tensors) -> str | None:
    return next((name for name, tensor in tensors.items() if tensor is value), None)


def arguments_of(stage: Stage) -> dict[int | str, Any]:
    """By position or keyword. The function itself is not called."""
    seen: dict[int | str, Any] = {}

    def look(*arguments: Any, **keywords: Any) -> None:
        seen.update([*enumerate(arguments), *keywords.items()])
        raise _SeenError

    with stage.trial.in_kernel(), suppress(_SeenError):
        stage.subject.twin(look).call(stage.inputs, stage.buffers)
    tensors = named_tensors(stage)
    if not seen or not all(name_of(value, tensors) or _is_plain(value) for value in seen.values()):
        raise UnsavableError(NOT_ONE_CALL)
    return {key: {"tensor": name} if (name := name_of(x, tensors)) else {"value": x} for key, x in seen.items()}


def _is_plain(value: object) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    return type(value) in (type(None), bool, int, str) or (type(value) is float and abs(value) < torch.inf)


def write_call(folder: Path, stage: Stage, arguments: dict[int | str, Any], origin: dict[str, str]) -> None:
    mode, stages = stage.trial.case.mode, {MAIN: stage}
    stages |= {f"other-{index}": each for index, each in enumerate(_OTHER_CALLS.get(mode, lambda _: ())(stage))}
    for each in stages.values():
        each.poison_buffers()
    calls = {call: named_tensors(each) for call, each in stages.items()}
    values = {f"{call}/{name}": x for call, tensors in calls.items() for name, x in tensors.items()}
    if mode in _WITH_DECOYS:
        decoys = stage.subject.decoys(stage.originals)
        values |= {f"{DECOYS}/{name}": x for name, x in decoys.items() if name in calls[MAIN]}
    write_tensors(folder / "tensors.safetensors", values)
    document = {
        "origin": origin,
        "device": stage.trial.device.type,
        "arguments": [value for key, value in arguments.items() if isinstance(key, int)],
        "keywords": {key: value for key, value in arguments.items() if isinstance(key, str)},
        "written": [name_of(buffer, calls[MAIN]) for buffer in stage.buffers.values()],
        "calls": {call: {name: _layout(x) for name, x in tensors.items()} for call, tensors in calls.items()},
    }
    write_json(folder / "call.json", document)


def _layout(tensor: torch.Tensor) -> dict[str, Any]:
    offset = tensor.storage_offset() % (_ALIGNMENT // tensor.element_size())
    return {"strides": list(tensor.stride()), "offset": offset}


def write_tensors(path: Path, tensors: Tensors) -> None:
    if sum(tensor.nbytes for tensor in tensors.values()) >= MOST_FILE_BYTES:
        raise UnsavableError(f"its tensors are larger than the limit of {MOST_FILE_BYTES >> 30} GiB")
    copies = {name: x.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, x in tensors.items()}
    save_file(copies, path)


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION} | document, indent=1) + "\n", encoding="utf-8")
