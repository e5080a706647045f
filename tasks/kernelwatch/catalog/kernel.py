"""A kernel: its slots, its settings and the way to its cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import Field

from kernelwatch.catalog.cases import Case
from kernelwatch.catalog.charts import Chart
from kernelwatch.results import CaseResult
from kernelwatch.sources import SourceText
from kernelwatch.support.records import Section


def package_of(function: str) -> str:
    return function.partition(":")[0].partition(".")[0]


@dataclass(frozen=True)
class Slot:
    """A function under test. Functions are named `module:function`."""

    name: str
    default: str | None
    portable: str | None = None
    """Stands in on `quick` when the default needs a GPU that is absent, or is not installed."""
    least_architecture: int | None = None
    """The oldest card that the default runs on: 89 for sm_89. On an older one its cases are not run."""


class KernelOptions(Section):
    """The `[kernels.NAME]` table. A kernel with settings of its own subclasses this."""

    enabled: bool = True
    source: SourceText | None = None
    impl: dict[str, str] = {}
    warmup: int | None = Field(default=None, ge=0)
    iterations: int | None = Field(default=None, gt=0)

    def check_files(self) -> None:
        """Raise `UsageError` for a named file that cannot serve. Called where the checks run."""


OptionsT = TypeVar("OptionsT", bound=KernelOptions)


@dataclass(frozen=True)
class Kernel(Generic[OptionsT]):
    name: str
    slots: Sequence[Slot]
    options: type[OptionsT]
    cases: Callable[[OptionsT], Iterable[Case]]
    packages: Sequence[str] = ()
    """Top-level modules that make up a build: all must come from the source, when one is named."""
    peers: Sequence[str] = ()
    """Other kernels that the cases measure against."""
    totals: Callable[[Sequence[CaseResult]], dict[str, float]] | None = None
    """Figures that span several cases."""
    charts: Callable[[Sequence[CaseResult]], Iterable[Chart]] | None = None
    """What the report draws from one check's results."""
    shown_figures: Mapping[str, str] = field(default_factory=dict)
    """The figures that the report shows beside each case, and their labels."""
    known_failures: Path | None = None
    """A TOML file of the `[[known_failures]]` that ship with the kernel."""

    def slot(self, name: str) -> Slot:
        return next(slot for slot in self.slots if slot.name == name)
