"""What `doctor` tells a user who is setting a kernel up."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.ops.kernel import Kernel


@dataclass(frozen=True)
class Need:
    """Something besides a build that loads. `doctor` runs the first of the cases that would show its lack."""

    cases: str
    """A glob."""
    step: str
    setting: str | None = None
    """The key in the kernel's table that must be set for those cases."""


@dataclass(frozen=True)
class Advice:
    """A kernel gives one as `ADVICE`, in the module that lists its cases."""

    how_to_get: str = ""
    needs: Sequence[Need] = ()


def advice_of(kernel: Kernel[Any]) -> Advice:
    return getattr(inspect.getmodule(kernel.cases), "ADVICE", Advice())
