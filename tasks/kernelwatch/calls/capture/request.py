"""What a capture looks for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from kernelwatch.calls.capture.growing import CaptureRequest
from kernelwatch.calls.files import first_problem
from kernelwatch.ops import Op
from kernelwatch.ops.parts import LINEAR
from kernelwatch.ops.registry import get_kernel
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName


class Sought(NamedTuple):
    function: str
    op: Op
    adapter: str | None = None

    @property
    def module_ending(self) -> str:
        """A model may import it from inside a package of its own."""
        name = FunctionName.parse(self.function)
        return Path(name.file).stem if name.file else name.module.rpartition(".")[2]


def capture_request(
    settings: Settings,
    folder: Path,
    budget: int | str,
    calls: int,
    shapes_only: bool,
    linear: Sequence[str],
    only: Sequence[str] = (),
) -> CaptureRequest:
    chosen = {"budget": budget, "calls": calls, "shapes_only": shapes_only, "linear": list(linear), "only": list(only)}
    try:
        request = CaptureRequest.model_validate(
            {"folder": folder.expanduser().absolute(), "settings": {"kernels": settings.kernels}} | chosen
        )
    except ValidationError as error:
        raise UsageError(first_problem(error)) from error
    if linear and not any(each.function == LINEAR for each in sought(settings)):
        raise UsageError("no enabled kernel takes the inputs of linear layers")
    return request


def sought(settings: Settings) -> Iterator[Sought]:
    """Every implementation of an op of an enabled kernel."""
    for kernel in settings.enabled_kernels:
        for op in (op for op in get_kernel(kernel).ops if op.tensors):
            yield from sought_for(settings, op)


def sought_for(settings: Settings, op: Op) -> Iterator[Sought]:
    named = settings.options(op.name.partition(".")[0]).implementations_of(op).values()
    names = (op.function, op.stand_in, settings.function(op.name), *(each.function for each in named))
    yield from (Sought(name, op) for name in dict.fromkeys(names) if name)
    yield from (Sought(name, op, adapter) for name, adapter in op.capturing.adapters.items())
