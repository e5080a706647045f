"""What one case measured."""

from pydantic import JsonValue

from kernelwatch.results.outcomes import Fault, Skip, Status
from kernelwatch.support.records import Record


class ErrorMap(Record):
    """The worst row error in each cell of a grid: one line a group of heads, one column a run of rows."""

    rows_per_cell: int
    heads_per_cell: int
    limit: float
    cells: list[list[float]]


class Gate(Record):
    """One measurement against one limit."""

    name: str
    value: float
    limit: float
    fault: Fault = Fault.MISMATCH
    where: str = ""

    @property
    def passed(self) -> bool:
        return self.value <= self.limit  # False for NaN

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"{self.name} is {self.value:.4g}{place} (limit {self.limit:.4g})"


class Timing(Record):
    method: str
    samples_ms: list[float]
    median_ms: float
    mean_ms: float
    min_ms: float
    p95_ms: float
    max_ms: float
    converged: bool
    host_ms: float
    peak_bytes: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: list[str] = []


class Implementation(Record):
    """The function that filled the slot."""

    name: str
    package: str
    portable: bool = False


class CaseResult(Record):
    id: str
    definition: str = ""
    status: Status
    message: str = ""
    faults: list[Fault] = []
    skip: Skip | None = None
    implementation: Implementation | None = None
    gates: list[Gate] = []
    error_map: ErrorMap | None = None
    figures: dict[str, JsonValue] = {}
    output_hash: str | None = None
    timing: Timing | None = None
    second_timing: Timing | None = None
    """A suspected slowdown, measured again in a fresh process."""
    peers: dict[str, Timing] = {}
    seconds: float = 0
    log: str = ""
