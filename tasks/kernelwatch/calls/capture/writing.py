"""Describes a model's call, and writes it as a saved call."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors.torch import save_file

from kernelwatch.calls.capture.spread import Candidate
from kernelwatch.calls.cases import captured_case
from kernelwatch.calls.files import CALL_FILE, MAIN, TENSOR_FILE, CallFile, Form, Place, first_problem
from kernelwatch.calls.model import Argument, Call, Tensor, UnfitError, distinct_name, safe_name
from kernelwatch.calls.tensor_files import INDEX_TYPES, MOST_INDICES
from kernelwatch.ops import Slot
from kernelwatch.ops.registry import all_slots
from kernelwatch.sources import file_sha256

Arguments = dict[str, Any]
Tensors = dict[str, torch.Tensor]
_ALIGNMENT_BYTES = 256


def described(
    slot: Slot, tensors: Tensors, dtypes: dict[str, torch.dtype], valued: list[str], plain: Arguments
) -> Call:
    """Raises `UnfitError` on a call that a check would refuse."""
    assert slot.calls
    named = {name: Argument(tensor=name) for name in tensors} | {name: Argument(value=x) for name, x in plain.items()}
    leading = list(takewhile(named.__contains__, slot.calls.positional))
    call = Call(name="", slot=slot.name, arguments=[named.pop(name) for name in leading], keywords=named)
    for name, x in tensors.items():
        is_index = type_name(x.dtype) in INDEX_TYPES and x.dim() == 1 and len(x) <= MOST_INDICES
        try:
            call.tensors[name] = Tensor(
                name=name,
                shape=list(x.shape),
                dtype=type_name(dtypes[name]),
                strides=list(x.stride()),
                offset=x.storage_offset() % (_ALIGNMENT_BYTES // dtypes[name].itemsize),
                integers=x.tolist() if is_index else None,
                has_values=name in valued,
            )
        except ValidationError as error:
            raise UnfitError(first_problem(error)) from error
    captured_case(call)
    return call


def copied(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    copy = tensor.detach().to("cpu", dtype, memory_format=torch.contiguous_format, copy=True)
    if copy.is_floating_point() and not all(extreme.isfinite() for extreme in copy.aminmax()):
        raise UnfitError("an input holds NaN or infinity")
    return copy


def write_call(
    call: Call, candidate: Candidate, values: Tensors, origin: dict[str, str], device: str, folder: Path
) -> str:
    if values:
        save_file({f"{MAIN}/{name}": x for name, x in values.items()}, folder / TENSOR_FILE)
        call.sha256 = file_sha256(folder / TENSOR_FILE)
    place = {
        "layer": candidate.layer,
        "step": str(candidate.step),
        "kind": candidate.kind,
        "bytes": str(candidate.size),
    }
    calls, tensors = all_slots()[call.slot].calls, call.tensors
    document = CallFile(
        format_version=1,
        origin=place | origin,
        device=device,
        arguments=call.arguments,
        keywords=call.keywords,
        written=[name for name in tensors if calls and name in calls.written],
        calls={MAIN: {name: Place(strides=x.strides or [], offset=x.offset) for name, x in tensors.items()}},
        slot=call.slot,
        forms={name: Form(shape=x.shape, dtype=x.dtype or "", integers=x.integers) for name, x in tensors.items()},
        sha256=call.sha256,
    )
    (folder / CALL_FILE).write_text(document.model_dump_json(indent=1, exclude_unset=True) + "\n", encoding="utf-8")
    name = f"{candidate.layer}-{candidate.step}-{call.digest[:8]}"
    return safe_name(name) if name.isascii() else distinct_name(name)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
