"""A kernel: its slots, its settings and the way to its cases."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import Field

from kernelwatch.catalog.cases import Case, Mode
from kernelwatch.catalog.charts import Chart
from kernelwatch.catalog.classes import contract_cases
from kernelwatch.catalog.contract import Contract
from kernelwatch.results import CaseResult
from kernelwatch.sources import SourceText
from kernelwatch.support.functions import FunctionName, FunctionText
from kernelwatch.support.records import Section


def package_of(function: str) -> str:
    return FunctionName.parse(function).package


@dataclass(frozen=True)
class DispatchPath:
    """What a slot's default calls on some cards: a function, with fixed keywords. Architectures are 89 for sm_89."""

    name: str
    function: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    runs_on: Container[int] = range(1000)
    picked_on: Container[int] = ()
    """There the default takes this path, and so has its known failures."""


@dataclass(frozen=True)
class Slot:
    """A function under test."""

    name: str
    default: str | None
    portable: str | None = None
    """Stands in on `quick` when the default needs a GPU that is absent, or is not installed."""
    least_architecture: int | None = None
    """The oldest card that the default runs on: 89 for sm_89. On an older one its cases are not run."""
    paths: Sequence[DispatchPath] = ()

    def path(self, name: str) -> DispatchPath:
        return next(path for path in self.paths if path.name == name)


class KernelOptions(Section):
    """The `[kernels.NAME]` table. A kernel with settings of its own subclasses this."""

    enabled: bool = True
    source: SourceText | None = None
    impl: dict[str, FunctionText] = {}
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
    contracts: Callable[[OptionsT], Iterable[Contract]] = lambda options: ()
    """Each gives its slot, and each of the slot's paths, the classes of cases and a space to hunt in."""

    def all_contracts(self, options: OptionsT) -> dict[str, Contract]:
        """By slot, and by `SLOT@PATH`."""
        own = list(self.contracts(options))
        on_paths = [each.on_path(path.name) for each in own for path in self.slot(each.base.slot).paths]
        return {contract.base.callee: contract for contract in (*own, *on_paths)}

    def all_cases(self, options: OptionsT) -> list[Case]:
        """What is not timed runs on each path too."""
        own = list(self.cases(options))
        on_paths = [
            replace(case, path=path.name)
            for slot in self.slots
            for path in slot.paths
            for case in own
            if case.slot == slot.name and not case.timed
        ]
        derived = [case for contract in self.all_contracts(options).values() for case in contract_cases(contract)]
        # The sanitizer's cases share a process that is slow to start.
        return sorted([*own, *on_paths, *derived], key=lambda case: (case.mode is Mode.SANITIZER, case.path or ""))

    def slot(self, name: str) -> Slot:
        return next(slot for slot in self.slots if slot.name == name)
