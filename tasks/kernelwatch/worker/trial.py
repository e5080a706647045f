"""One case while it runs: what it has measured so far, and the ways in which it can stop early."""

import errno
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from pydantic import JsonValue

from kernelwatch.calls.making.closeness import Places
from kernelwatch.calls.making.internals import InternalsError
from kernelwatch.ops import Case
from kernelwatch.results import ErrorMap, Fault, Gate, Profile, Skip, WholeError
from kernelwatch.support.redaction import withhold_values_in_error

Tensors = dict[str, torch.Tensor]
# CUDA's own words. Extensions and Triton pass them on with no code or type to test.
_HARDWARE_FAULT = re.compile(r"uncorrectable (ECC|NVLink) error")
_LEAST_ERROR = 1e-5  # Summing float32 in another order moves a result by nearly this much.


class NotRunError(Exception):
    def __init__(self, skip: Skip, reason: str) -> None:
        super().__init__(reason)
        self.skip = skip


class KernelFaultError(Exception):
    """The function under test went wrong in a way that leaves nothing to compare."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault

    @property
    def could_be_refusal(self) -> bool:
        return self.fault is Fault.EXCEPTION and not isinstance(self.__cause__, SystemExit)


class NotTheKernelError(Exception):
    """The card, the disk or a peer went wrong while the function under test was running."""


class Expectation(NamedTuple):
    """What the oracle asks of a view of an output, in a form that a `repro.py` can check."""

    actual: torch.Tensor
    tensors: Tensors
    name: str
    """Of the output in `gate_close`, or of the gate whose limit multiplies `radius`."""


@dataclass
class Trial:
    case: Case
    device: torch.device
    profile: Profile = Profile.QUICK
    options: Any = None
    announce: Callable[[bool], None] = lambda inside: None
    gates: list[Gate] = field(default_factory=list)
    figures: dict[str, JsonValue] = field(default_factory=dict)
    error_map: ErrorMap | None = None
    tensor_bytes: int = 0
    """Of the inputs and buffers that the function is handed."""
    errors: dict[str, WholeError] = field(default_factory=dict)
    disturbed: set[str] = field(default_factory=set)
    """The parts of torch's global state that the function has changed, in this case or an earlier one."""
    expectations: list[Expectation] | None = None
    """Kept only while a call is being saved."""
    function_of: Callable[[str], Callable[..., Any]] = resolve_name
    """Loads what the settings put in a slot or `SLOT@NAME`, of any kernel."""
    budgets: set[str] = field(default_factory=set)
    is_held_to_emulation: bool = False
    """Limits then start at one rounding, in place of the fixed tolerance, and are widened from there."""
    places: dict[str, Places] = field(default_factory=dict)
    """By the name of their gate, when each of them is held to the emulation's error in that very place."""

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    def scratch(self) -> "Trial":
        """The same case, with records of its own."""
        return replace(
            self, gates=[], figures={}, error_map=None, errors={}, disturbed=set(), expectations=None, places={}
        )

    def gate(self, name: str, value: float, limit: float, fault: Fault = Fault.MISMATCH, where: str = "") -> None:
        """Record a measurement that must not exceed its limit."""
        self.gates.append(Gate(name=name, value=value, limit=limit, fault=fault, where=where))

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
        floor = max(torch.finfo(dtype).eps / 4 if dtype.is_floating_point else 0, _LEAST_ERROR)
        self.errors[name] = WholeError(value=value, rows=round(rows, 1), floor=floor)
        return value

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def device_works(self) -> bool:
        """An illegal access poisons the CUDA context for good."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    @contextmanager
    def in_kernel(self, fault: Fault = Fault.EXCEPTION) -> Iterator[None]:
        """Whatever raises, crashes or hangs in here is the kernel's failure. Elsewhere it is our error."""
        self.synchronize()
        self.announce(True)
        dtype, device, grad = torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()
        try:
            yield
            self.synchronize()
        except (NotRunError, KernelFaultError, NotTheKernelError, InternalsError, torch.OutOfMemoryError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            first_line = ""
            with suppress(Exception):  # Even this runs the kernel's code.
                first_line = str(error).strip().partition("\n")[0]
            first_line = withhold_values_in_error(first_line) if self.case.own_inputs else first_line
            message = f"{type(error).__name__}: {first_line}"
            if _HARDWARE_FAULT.search(first_line):
                raise NotTheKernelError(f"the card failed: {first_line}") from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise NotTheKernelError(f"the disk is full: {first_line}") from error
            raise KernelFaultError(fault if self.device_works() else Fault.CRASH, message) from error
        finally:
            # Left as the function set them, these would change the oracle and every later case.
            torch.set_default_dtype(dtype)
            torch.set_grad_enabled(grad)
            if torch.get_default_device() != device:
                torch.set_default_device(None)
            self.announce(False)
