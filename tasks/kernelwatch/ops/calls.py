"""How a slot's calls are captured, and how a saved one becomes a case."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import validate_call

from kernelwatch.ops.cases import Case
from kernelwatch.support.errors import UsageError, unknown

LINEAR = "a chosen linear layer"
"""Among a slot's adapters, this stands for the call of each layer that `--linear` picks."""


@dataclass(frozen=True)
class Calls:
    read: Callable[..., Case]
    """Takes the slot's arguments, with a `workloads.Tensor` for each tensor, and raises `UnfitError` on a bad call.

    A tensor's parameter has the name of the subject's input or buffer. Those before `*` are matched by position.
    """
    written: tuple[str, ...] = ()
    """The buffers, whose values are not kept."""
    narrowed: tuple[str, ...] = ()
    """The inputs that a capture casts from float32 to bfloat16."""
    variant_keywords: tuple[str, ...] = ()
    """These choose among implementations, and do not change the right answer."""
    adapters: Mapping[str, str] = field(default_factory=dict)
    """For other functions whose calls are captured, the `module:function` that gives the slot's arguments."""
    mend: str | None = None
    """A `module:function` that every captured call's arguments go through."""

    def __post_init__(self) -> None:
        for name in {*self.written, *self.narrowed} - self.parameters.keys():
            raise UsageError(f"{self.read.__name__}: {unknown('parameter', name, self.parameters)}")

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.read).parameters

    @cached_property
    def positional(self) -> list[str]:
        return [name for name, each in self.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]

    @cached_property
    def validated(self) -> Callable[..., Case]:
        return validate_call(self.read)
