"""A kernel: its slots, its settings and the way to its cases."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, JsonValue, model_validator

from kernelwatch.ops.calls import Calls
from kernelwatch.ops.cases import Case, Mode
from kernelwatch.ops.charts import Chart
from kernelwatch.ops.classes import contract_cases
from kernelwatch.ops.contract import Contract
from kernelwatch.results import CaseResult
from kernelwatch.sources import SourceText
from kernelwatch.sources.upstream import UpstreamText
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.functions import FunctionName, FunctionText
from kernelwatch.support.records import Name, Section, SettingsPath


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
    is_named: bool = False
    """It is one of the settings' named implementations, and does not come with the kernel."""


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
    calls: Calls | None = None
    """With this, its calls can be captured and checked as a workload."""

    def all_paths(self, options: "KernelOptions") -> dict[str, DispatchPath]:
        named = options.implementations.get(self.name.partition(".")[2], {})
        return {path.name: path for path in self.paths} | {name: each.as_path(name) for name, each in named.items()}


class NamedImplementation(Section):
    function: FunctionText
    keywords: dict[str, JsonValue] = {}
    architectures: list[Annotated[str, Field(pattern=r"^sm_\d+$")]] | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _may_be_only_a_function(cls, table: Any) -> Any:
        return {"function": table} if isinstance(table, str) else table

    def as_path(self, name: str) -> DispatchPath:
        path = DispatchPath(name, self.function, self.keywords, is_named=True)
        cards = [int(each.removeprefix("sm_")) for each in self.architectures or ()]
        return replace(path, runs_on=cards) if cards else path


class KernelOptions(Section):
    """The `[kernels.NAME]` table. A kernel with settings of its own subclasses this."""

    enabled: bool = True
    folder: SettingsPath | None = None
    """Where the kernel's `cases.py` is, if it is not installed."""
    source: SourceText | None = None
    watch: UpstreamText | None = None
    """The package or git branch whose new versions are tried."""
    impl: dict[str, FunctionText] = {}
    implementations: dict[str, dict[Name, NamedImplementation]] = {}
    """By slot and then by name. They are checked beside the slot's own function, as `SLOT@NAME`."""
    loss_budget: float | None = Field(default=None, gt=0, lt=1)
    """A fraction, so 8 for 8% is refused."""
    warmup: int | None = Field(default=None, ge=0)
    iterations: int | None = Field(default=None, gt=0)

    def own_functions(self) -> dict[str, str]:
        """Those that the user names, by `SLOT` and `SLOT@NAME` less the kernel's name."""
        named = self.implementations.items()
        return self.impl | {f"{slot}@{name}": each.function for slot, table in named for name, each in table.items()}

    def callees(self) -> list[str]:
        """The slots and `SLOT@NAME`s that these settings refer to, and which must therefore exist."""
        return []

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
        on_paths = [each.on_path(name) for each in own for name in self.slot(each.base.slot).all_paths(options)]
        return {contract.base.callee: contract for contract in (*own, *on_paths)}

    def all_cases(self, options: OptionsT, saved: Sequence[Case] = ()) -> list[Case]:
        """A named implementation runs all the cases of its slot, and a path those that are saved or not timed."""
        own = [*self.cases(options), *saved]
        on_paths = [
            replace(case, path=path.name)
            for slot in self.slots
            for path in slot.all_paths(options).values()
            for case in own
            if case.callee == slot.name and (path.is_named or case.saved or not case.timed)
        ]
        derived = [case for contract in self.all_contracts(options).values() for case in contract_cases(contract)]
        # The sanitizer's cases share a process that is slow to start.
        return sorted([*own, *on_paths, *derived], key=lambda case: (case.mode is Mode.SANITIZER, case.path or ""))

    def slot(self, name: str) -> Slot:
        slots = {slot.name: slot for slot in self.slots}
        if name not in slots:
            raise UsageError(f"{self.name}: {unknown('slot', name, slots)}")
        return slots[name]
