"""Gates that allow no error: an output's form, and its equality with another."""

from collections.abc import Sequence

import torch

from .closeness import as_integers, count_set, differing_rows, largest
from .witness import KernelFaultError, Witness


def require_form(
    name: str, actual: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device | None = None
) -> None:
    if list(actual.shape) != list(shape) or actual.dtype != dtype:
        found = f"{actual.dtype} {list(actual.shape)}"
        raise KernelFaultError("wrong_form", f"{name} is {found}; expected {dtype} {list(shape)}")
    if device and actual.device.type != device.type:
        raise KernelFaultError("wrong_form", f"{name} is on {actual.device}; expected {device}")


def gate_none(
    witness: Witness, name: str, wrong: torch.Tensor, fault: str = "mismatch", rows: torch.Tensor | None = None
) -> int:
    """Require that no element of a mask is set. `rows` numbers its first dimension, if that was sampled."""
    count, where = 0, ""
    if wrong.any():
        count = int(count_set(wrong))
        index = largest(wrong.view(torch.uint8))[1]
        where = f"index {index if rows is None else [int(rows[index[0]]), *index[1:]]}"
    witness.gate(name, count, 0, fault, where)
    return count


def gate_same_bits(
    witness: Witness, name: str, actual: torch.Tensor, expected: torch.Tensor, fault: str = "mismatch"
) -> int:
    require_form(name, actual, expected.shape, expected.dtype)
    return gate_none(witness, f"{name}: differing values", as_integers(actual) != as_integers(expected), fault)


def gate_same_values(
    witness: Witness,
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    fault: str = "mismatch",
    may_vary: bool = False,
) -> None:
    require_form(name, actual, expected.shape, expected.dtype)
    gate_none(witness, f"{name}: differing rows", differing_rows(actual, expected, may_vary), fault)
