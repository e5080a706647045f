"""A kernel: its ops, its settings, and what the report shows of it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, JsonValue, model_validator

from kernelwatch.ops.cases import Case
from kernelwatch.ops.charts import Chart
from kernelwatch.ops.checking import check_listed, check_op
from kernelwatch.ops.classes import TIMED_RAGGED, contract_cases, larger_cases
from kernelwatch.ops.contract import Contract
from kernelwatch.ops.findings import TIMED
from kernelwatch.ops.op import Op
from kernelwatch.ops.parts import NamedImplementation
from kernelwatch.ops.turns import turn_of
from kernelwatch.results import CaseResult
from kernelwatch.sources import SourceText
from kernelwatch.sources.upstream import UpstreamText
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.functions import FunctionName, FunctionText
from kernelwatch.support.records import Name, Section, SettingsPath

Seed = Annotated[int, Field(ge=0, lt=2**62)]


def package_of(function: str) -> str:
    return FunctionName.parse(function).package


class ImplementationTable(Section):
    function: FunctionText
    keywords: dict[str, JsonValue] = {}
    architectures: list[Annotated[str, Field(pattern=r"^sm_\d+$")]] | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _may_be_only_a_function(cls, table: Any) -> Any:
        return {"function": table} if isinstance(table, str) else table

    def named(self, name: str) -> NamedImplementation:
        named = NamedImplementation(name, self.function, self.keywords, is_shipped=False)
        cards = [int(each.removeprefix("sm_")) for each in self.architectures or ()]
        return replace(named, runs_on=cards) if cards else named


class KernelOptions(Section):
    """The `[kernels.NAME]` table. A kernel with settings of its own subclasses this."""

    enabled: bool = True
    folder: SettingsPath | None = None
    """Where the kernel's `op.py` is, if it is not installed."""
    source: SourceText | None = None
    watch: UpstreamText | None = None
    """The package or git branch whose new versions are tried."""
    impl: dict[str, FunctionText] = {}
    implementations: dict[str, dict[Name, ImplementationTable]] = {}
    """By op and then by name. They are checked beside the op's own function, as `OP@NAME`."""
    seed: Seed = 0
    loss_budget: float | None = Field(default=None, gt=0, lt=1)
    """A fraction, so 8 for 8% is refused."""
    warmup: int | None = Field(default=None, ge=0)
    iterations: int | None = Field(default=None, gt=0)

    def implementations_of(self, op: Op) -> dict[str, NamedImplementation]:
        """Those that ship with it, and those that these settings name."""
        tables = self.implementations.get(op.name.partition(".")[2], {})
        return {each.name: each for each in op.implementations} | {
            name: each.named(name) for name, each in tables.items()
        }

    def own_functions(self) -> dict[str, str]:
        """Those that the user names, by `OP` and `OP@NAME` less the kernel's name."""
        named = self.implementations.items()
        return self.impl | {f"{slot}@{name}": each.function for slot, table in named for name, each in table.items()}

    def callees(self) -> list[str]:
        """The ops and `OP@NAME`s that these settings refer to, and which must therefore exist."""
        return []

    def check_files(self) -> None:
        """Raise `UsageError` for a named file that cannot serve. Called where the checks run."""


class Need(NamedTuple):
    """Something besides a build that loads. `doctor` runs the first of the cases that would show its lack."""

    cases: str
    """A glob."""
    step: str
    setting: str | None = None
    """The key in the kernel's table that must be set for those cases."""


@dataclass(frozen=True)
class Kernel:
    name: str
    ops: Sequence[Op]
    options: type[KernelOptions] = KernelOptions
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
    how_to_get: str = ""
    """What `doctor` says of a build that is missing."""
    needs: Sequence[Need] = ()

    def __post_init__(self) -> None:
        for op in self.ops:
            if not re.fullmatch(rf"{re.escape(self.name)}\.[\w-]+", op.name):
                raise UsageError(f"the op {op.name} of the kernel {self.name} must be named {self.name}.NAME")
            check_op(op)

    def contracts(self, options: KernelOptions) -> dict[str, Contract]:
        """By op, and by `OP@NAME`."""
        declared = [op for op in self.ops if op.axes]
        own = [Contract(op, options.seed) for op in declared]
        named = [Contract(op, options.seed, name) for op in declared for name in options.implementations_of(op)]
        return {contract.base.callee: contract for contract in (*own, *named)}

    def all_cases(self, options: KernelOptions, saved: Sequence[Case] = ()) -> list[Case]:
        """An implementation that ships with the kernel is timed only at the middle size, and on a user's calls."""
        contracts = self.contracts(options)
        own = [*(case for op in self.ops for case in self._cases_of(op, options, contracts.get(op.name))), *saved]
        named = [
            replace(case, implementation=name)
            for op in self.ops
            for name, each in options.implementations_of(op).items()
            for case in own
            if case.callee == op.name
            and (
                not each.is_shipped or case.saved or case.model or not case.timed or case.name in (TIMED, TIMED_RAGGED)
            )
        ]
        derived = [case for contract in contracts.values() for case in contract_cases(contract)]
        return sorted([*own, *named, *derived], key=lambda case: (turn_of(case), case.implementation or ""))

    def op(self, name: str) -> Op:
        ops = {op.name: op for op in self.ops}
        if name not in ops:
            raise UsageError(f"{self.name}: {unknown('op', name, ops)}")
        return ops[name]

    def _cases_of(self, op: Op, options: KernelOptions, contract: Contract | None) -> list[Case]:
        base = contract.base if contract else Case(op.name, "", "", None, options.seed)
        try:
            listed = list(op.cases(base, options))
        except TypeError as error:  # A field that its spec lacks.
            raise UsageError(f"the cases of {op.name}: {error}") from error
        for case in listed:
            check_listed(self.op(case.slot), case)
        ids = {case.id for case in listed}
        derived = [case for case in larger_cases(contract) if case.id not in ids] if contract else []
        # Before the large cases that end a list, since a hot card would slow the small ones.
        end = len(listed) - len(list(takewhile(lambda case: case.full_size, reversed(listed))))
        return [*listed[:end], *derived, *listed[end:]]
