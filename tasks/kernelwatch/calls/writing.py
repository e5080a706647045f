"""Writes a call's folder, for a capture and for a failure alike."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import save_file

from kernelwatch.calls.files import CALL_FILE, MAIN, TENSOR_FILE, CallFile, Form, Place, first_problem
from kernelwatch.calls.making.call import Tensors, type_name
from kernelwatch.calls.model import MOST_TENSOR_BYTES, SavedCall, SavedTensor, UnfitError
from kernelwatch.calls.tensor_files import INDEX_TYPES, MOST_INDICES
from kernelwatch.ops.registry import all_ops
from kernelwatch.sources import file_sha256

_ALIGNMENT_BYTES = 256


def place_of(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> Place:
    """Only as much of the offset is kept as decides the alignment."""
    offset = tensor.storage_offset() % (_ALIGNMENT_BYTES // (dtype or tensor.dtype).itemsize)
    return Place(strides=list(tensor.stride()), offset=offset)


def described(name: str, tensor: torch.Tensor, dtype: torch.dtype, has_values: bool) -> SavedTensor:
    is_index = type_name(dtype) in INDEX_TYPES and tensor.dim() == 1 and len(tensor) <= MOST_INDICES
    try:
        return SavedTensor(
            name=name,
            shape=list(tensor.shape),
            dtype=type_name(dtype),
            integers=tensor.tolist() if is_index else None,
            has_values=has_values,
            **dict(place_of(tensor, dtype)),
        )
    except ValidationError as error:
        raise UnfitError(first_problem(error)) from error


def write_tensors(path: Path, tensors: Tensors) -> None:
    """safetensors takes only contiguous tensors that share no memory."""
    if sum(tensor.nbytes for tensor in tensors.values()) >= MOST_TENSOR_BYTES:
        raise UnfitError(f"its tensors are larger than the limit of {MOST_TENSOR_BYTES >> 30} GiB")
    save_file(
        {name: x.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, x in tensors.items()}, path
    )


def write_call(
    folder: Path,
    call: SavedCall,
    values: Tensors,
    origin: Mapping[str, str],
    device: str,
    other_calls: Mapping[str, Mapping[str, Place]] = {},
    **more: object,
) -> None:
    """`values` are by their keys in the file. The call is given their hash, and `more` goes into its JSON."""
    if values:
        write_tensors(folder / TENSOR_FILE, values)
        call.sha256 = file_sha256(folder / TENSOR_FILE)
    declared, tensors = all_ops()[call.slot].tensors, call.tensors.items()
    document = CallFile.model_validate(
        {
            "format_version": 1,
            "origin": origin,
            "device": device,
            "written": [name for name in call.tensors if declared[name].written],
            "calls": {
                MAIN: {name: Place(strides=x.strides or [], offset=x.offset) for name, x in tensors},
                **other_calls,
            },
            "forms": {name: Form(shape=x.shape, dtype=x.dtype or "", integers=x.integers) for name, x in tensors},
            **{key: getattr(call, key) for key in ("arguments", "keywords", "slot", "sha256")},
            **more,
        }
    )
    (folder / CALL_FILE).write_text(document.model_dump_json(indent=1, exclude_unset=True) + "\n", encoding="utf-8")
