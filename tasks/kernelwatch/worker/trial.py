"""One case while it runs, and what it has measured so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from pydantic import JsonValue

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.closeness import Places
from kernelwatch.calls.making.witness import Witness
from kernelwatch.calls.model import UnfitError
from kernelwatch.ops import Case
from kernelwatch.results import ErrorMap, Fault, Gate, Profile, Skip, WholeError
from kernelwatch.support.redaction import withhold_values_in_error

LEAST_ERROR = 1e-5  # Summing float32 in another order moves a result by nearly this much.


class NotRunError(Exception):
    def __init__(self, skip: Skip, reason: str) -> None:
        super().__init__(reason)
        self.skip = skip


class Expectation(NamedTuple):
    """What the reference asks of a view of an output, in a form that a `repro.py` can check."""

    actual: torch.Tensor
    tensors: Tensors
    name: str
    """Of the output in `gate_close`, or of the gate whose limit multiplies `radius`."""


@dataclass
class Trial(Witness):
    passes_on = (NotRunError, UnfitError)

    case: Case
    device: torch.device
    profile: Profile = Profile.QUICK
    options: Any = None
    announce: Callable[[bool], None] = lambda inside: None
    gates: list[Gate] = field(default_factory=list)
    figures: dict[str, JsonValue] = field(default_factory=dict)
    error_map: ErrorMap | None = None
    mapped_gate: str = ""
    """The gate whose limit the map is drawn against."""
    tensor_bytes: int = 0
    """Of the inputs and buffers that the function is handed."""
    errors: dict[str, WholeError] = field(default_factory=dict)
    disturbed: set[str] = field(default_factory=set)
    expectations: list[Expectation] | None = None
    """Kept only while a call is being saved."""
    function_of: Callable[[str], Callable[..., Any]] = resolve_name
    """Loads what the settings put in an op or `OP@NAME`, of any kernel."""
    budgets: set[str] = field(default_factory=set)
    is_held_to_emulation: bool = False
    """Limits then start at one rounding, in place of the fixed tolerance, and are widened from there."""
    places: dict[str, Places] = field(default_factory=dict)
    """By the name of their gate, when each of them is held to the emulation's error in that very place."""

    place: str = ""
    """In a model, the layer and step of the call that is being made, or of the first that was wrong."""

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    def scratch(self) -> "Trial":
        """The same case, with records of its own."""
        return replace(
            self, gates=[], figures={}, error_map=None, errors={}, disturbed=set(), expectations=None, places={}
        )

    def gate(self, name: str, value: float, limit: float, fault: str = Fault.MISMATCH, where: str = "") -> None:
        self.gates.append(Gate(name=name, value=value, limit=limit, fault=Fault(fault), where=where))

    def entered(self, inside: bool) -> None:
        self.announce(inside)

    def answered(self, seconds: float) -> None:
        self.figures.setdefault("first_call_ms", round(1000 * seconds, 3))

    def fit_to_show(self, message: str) -> str:
        return withhold_values_in_error(message) if self.case.own_inputs else message

    def budget(self, name: str, value: float, limit: float, where: str = "") -> None:
        """A gate on what the method loses. An emulation loses as much, so it must not widen this limit."""
        self.gate(name, value, limit, where=where)
        self.budgets.add(name)

    def expect(self, actual: torch.Tensor, name: str = "", **tensors: torch.Tensor | None) -> None:
        """Takes the keywords of `gate_close`, or `expected` and a `radius` round each of its elements."""
        if self.expectations is not None:
            self.expectations.append(Expectation(actual, {key: x for key, x in tensors.items() if x is not None}, name))

    def track(self, name: str, error: torch.Tensor, size: torch.Tensor, dtype: torch.dtype) -> float:
        """Record a whole output's relative error for the history, from each row's squared error and squared size."""
        total_error, total_size = float(error.sum()), float(size.sum())
        value = 0.0 if total_error == 0 else math.sqrt(total_error / total_size) if total_size else math.inf
        rows = 1 / float((size / total_size).square().sum()) if 0 < total_size < math.inf else 1
        floor = max(torch.finfo(dtype).eps / 4 if dtype.is_floating_point else 0, LEAST_ERROR)
        self.errors[name] = WholeError(value=value, rows=round(rows, 1), floor=floor)
        return value
