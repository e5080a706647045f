"""Writes an `op.py` for a person to read and edit."""

import dataclasses
import json
import os
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelwatch.adding.inferring import infer
from kernelwatch.calls.making.functions import signature_of
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.example import ExampleError, Keywords, calls_of, seeded, sizes_taken

_MOST_CALLS, _WIDTH, _INDENT = 20, 120, "    "
_COMMENTS = {
    "may_refuse": "It may raise on sizes and options other than the usual ones. Delete this line to require them all.",
    "axes": "For each: its usual size, those that a hunt draws, and those that get a case.",
    "larger": "The size at which hard values are tried.",
    "middle": "The sizes at which a GPU times it.",
}


class Declaration(NamedTuple):
    text: str
    remarks: list[str]


class _Code(str):
    """It is written as it is."""


def declare(
    kernel: str,
    names: Mapping[str, str],
    function: Callable[..., Any] | None,
    reference: Callable[..., Any],
    example: Callable[..., object],
    folder: Path,
    by_design: Mapping[str, Any] = {},
) -> Declaration:
    """`names` are those of the function, the reference and the example. Each call of the example becomes an op."""
    try:
        count = len(calls := calls_of(example, {}, 0))
        if count > _MOST_CALLS:
            raise UsageError(f"the example gives {count} calls, and may give {_MOST_CALLS}")
        with seeded(0), torch.no_grad():
            inferred = [infer(reference, _call_at(example, index), sizes_taken(example)) for index in range(count)]
    except ExampleError as error:
        raise UsageError(str(error)) from error
    if function:
        _require_fit(function, reference, calls)
    ops, remarks = [], []
    for index, (arguments, own) in enumerate(inferred):
        name = f"{kernel}.forward" + f"-{index + 1}" * bool(index)
        first = {key: _from_here(text, folder) for key, text in names.items()} | (
            {"example_index": index} if index else {}
        )
        ops.append(_op(name, first | {"may_refuse": True} | dict(by_design) | arguments, own))
        remarks += [f"{name}: {each}" for each in own]
    body = f"KERNEL = Kernel({_literal(kernel)}, [\n{textwrap.indent(''.join(ops), _INDENT)}])\n"
    used = [each for each in ("Axis", "Kernel", "Op", "Option", "Tensor", "Value") if f"{each}(" in body]
    imports = f"from kernelwatch.ops import {', '.join(used)}\n\n"
    if "{HERE}" in body:
        imports = f"from pathlib import Path\n\n{imports}HERE = Path(__file__).parent\n"
    return Declaration(
        f'"""Edit this freely, but import no torch here: Airflow reads it too."""\n\n{imports}{body}', remarks
    )


def _require_fit(function: Callable[..., Any], reference: Callable[..., Any], calls: list[Keywords]) -> None:
    if function is reference:
        raise UsageError("the reference is the function under test, so no case could fail")
    try:
        if signature := signature_of(function):
            for call in calls:
                signature.bind(**call)
    except TypeError as error:
        raise UsageError(f"the function does not take the example's keywords: {error}") from error


def _call_at(example: Callable[..., object], index: int) -> Callable[[Mapping[str, int]], Keywords]:
    return lambda sizes: calls_of(example, sizes, 0)[index]


def _from_here(name: str, folder: Path) -> str:
    """A file is named from the folder, so that a checkout can move."""
    if not name.startswith("/"):
        return name
    file, _, attribute = name.rpartition(":")
    relative = f"/{os.path.relpath(file, folder)}:{attribute}".replace("{", "{{").replace("}", "}}")
    return _Code("f" + _literal("{HERE}" + relative))


def _op(name: str, arguments: Mapping[str, Any], remarks: list[str]) -> str:
    lines = [f"{_literal(name)},"]
    for key, value in arguments.items():
        lines += [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        if len(line := f"{key}={_literal(value)},") > _WIDTH - 2 * len(_INDENT) and isinstance(value, dict):
            lines += [f"{key}={{", *(f"{_INDENT}{_literal(k)}: {_literal(each)}," for k, each in value.items()), "},"]
        else:
            lines.append(line)
    comments = "".join(f"# {each}\n" for each in remarks)
    return f"{comments}Op(\n" + "".join(f"{_INDENT}{line}\n" for line in lines) + "),\n"


def _literal(value: Any) -> str:
    if isinstance(value, _Code):
        return value
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if not dataclasses.is_dataclass(value):
        return repr(value)
    parts, is_in_order = [], True
    for field in dataclasses.fields(value):
        each = getattr(value, field.name)
        if each == field.default:
            is_in_order = False
        else:
            is_named = field.kw_only is True or not is_in_order or field.name == "optional"
            parts.append(f"{field.name}=" * is_named + _literal(each))
    return f"{type(value).__name__}({', '.join(parts)})"
