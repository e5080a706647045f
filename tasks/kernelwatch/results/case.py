"""What one case measured."""

import math
from collections.abc import Sequence
from statistics import median, median_high

from pydantic import JsonValue

from kernelwatch.results.launches import GpuLaunch
from kernelwatch.results.model_run import ModelRun
from kernelwatch.results.outcomes import Fault, Skip, Status
from kernelwatch.support.records import Record

WHOLE_ERROR = ": whole error"
HOW = "how "
"""Begins a trait that is no field of the spec. The rest is a phrase, such as "with strided inputs"."""
LEAST_HOST_MS, LEAST_SHARE_OF_DEVICE = 0.02, 0.05
"""Growth on the host must pass this time, and this share of the time on the device, behind which it hides."""
# Nights differ in their CPUs, and a comparison's sides do not.
HOST_GROWTH_IN_A_NIGHT, HOST_GROWTH_IN_A_BUMP = 1.5, 1.25
_CHANCE_SIGMAS = 3
_PLAIN_HOST_GROWTH, _MOST_HOST_READINGS = 3, 14
GIVES_NUMBERS, IS_SWALLOWED = "has only numbers", "is swallowed"
"""Habits that hide a caller's mistake. To give one up is a fix."""
Trait = bool | int | float | str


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


class WholeError(Record):
    """A relative L2 error over a whole output, which history follows from night to night."""

    value: float
    rows: float | None = None
    """How many rows it rests on, each counted by its size. The fewer, the more another rounding can move it."""
    floor: float = 0
    """One rounding of the output's type: below this, an error says nothing."""

    def limit_over(self, level: float, growth: float) -> float:
        """As far as it may grow from a level, and as far as another rounding could move it."""
        chance = 1 + _CHANCE_SIGMAS / math.sqrt(self.rows) if self.rows else 1
        return max(level * max(growth, chance), self.floor * chance)


class Sketch(Record):
    """A few sums of a reference's output, by which two processes can tell that they held a build to one answer."""

    inputs: str
    """Their hash."""
    sums: list[float]
    """Each has random signs, so the differences of two sketches are as large as that of the outputs."""
    limit: float

    def is_unlike(self, other: "Sketch") -> bool:
        distance = math.dist(self.sums, other.sums) / math.sqrt(len(self.sums))
        return self.inputs == other.inputs and distance > max(self.limit, other.limit)


class Host(Record):
    """What a call costs the thread that makes it."""

    ms: float
    """Until it returns, on tensors that it has not seen. For a function that stalls now and then, its mean."""
    seen_ms: float
    """The same, on tensors that it has."""
    yardstick_ms: float
    """What fixed work took on the same thread, between those calls."""
    waits: bool
    """It returns only once the device has done what was queued before it. On a CPU every call does."""
    captures: bool | None = None
    """Whether a CUDA graph could record it, if that was tried."""
    spent: dict[str, float] = {}
    """The functions that took most of one call under Python's profiler, with their shares of it."""


def trifling_host_ms(device_ms: tuple[float, float], waits: bool) -> float:
    """By the device's time before and now. What a call that waits has lost there is not the host's."""
    before, now = device_ms
    return max(LEAST_HOST_MS, LEAST_SHARE_OF_DEVICE * before, 2 * (now - before) if waits else 0)


def may_be_a_busy_spell(growth: float, readings: int) -> bool:
    """One can slow the host of several processes in a row, though not by much more than twice."""
    return growth < _PLAIN_HOST_GROWTH and readings < _MOST_HOST_READINGS


def host_growth(
    before: Sequence[Host], after: Sequence[Host], before_ms: Sequence[float], after_ms: Sequence[float]
) -> float:
    """The best of `after` over the middle of `before`, in time or in yardsticks, whichever grew less. 1 if trifling."""
    if not after:  # A model has no such readings.
        return 1
    times = min(each.ms for each in after), median_high(each.ms for each in before)
    counts = min(each.ms / each.yardstick_ms for each in after), median_high(x.ms / x.yardstick_ms for x in before)
    least = trifling_host_ms((median(before_ms), median(after_ms)), all(each.waits for each in after))
    return min(times[0] / times[1], counts[0] / counts[1]) if times[0] - times[1] > least else 1


class Work(Record):
    """The least that a call must do, by its op's declaration."""

    bytes: int
    """Each input is read once, and each output written once."""
    flops: float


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
    host: Host | None = None
    work: Work | None = None
    peak_bytes: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: list[str] = []


class Implementation(Record):
    """The function that was called."""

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
    traits: dict[str, Trait] = {}
    gates: list[Gate] = []
    errors: dict[str, WholeError] = {}
    """By output, the main one first."""
    loss: float | None = None
    """On a user's tensors, what a right output loses against the exact answer."""
    peer_losses: dict[str, float] = {}
    model: ModelRun | None = None
    failed_at: str = ""
    """In a model, the first wrong call, as LAYER@STEP."""
    error_map: ErrorMap | None = None
    figures: dict[str, JsonValue] = {}
    habits: dict[str, str] = {}
    """In a comparison, what the build does beyond its op, as pairs of a subject and a predicate."""
    expected: dict[str, Sketch] = {}
    """In a comparison, by output. A reference can lean on the very thing that is being bumped."""
    interpreted: bool = False
    """It ran in Triton's interpreter."""
    output_hash: str | None = None
    data: str | None = None
    """A hash of the tensors that the case read from users' files."""
    timing: Timing | None = None
    second_timing: Timing | None = None
    """A suspected slowdown, measured again in a fresh process."""
    later_timings: list[Timing] = []
    """Taken likewise, for as long as the timings leave a gross slowdown open."""
    peers: dict[str, Timing] = {}
    launches: list[GpuLaunch] = []
    """Profiled after all timing was over, in the order of their first start."""
    recurred: bool | None = None
    """Whether it failed again in a fresh process, if that was tried."""
    saved: str | None = None
    """The folder of its `repro.py`."""
    not_saved: str | None = None
    """Why it has none, though one was asked for."""
    stack: str = ""
    """Where Python was when the process hung or died."""
    seconds: float = 0
    log: str = ""

    @property
    def timings(self) -> list[Timing]:
        return list(filter(None, [self.timing, self.second_timing, *self.later_timings]))

    @property
    def hosts(self) -> list[Host]:
        return [timing.host for timing in self.timings if timing.host]

    @property
    def stood_in(self) -> bool:
        return bool(self.implementation and self.implementation.portable)

    @property
    def is_declined(self) -> bool:
        """By the build itself, which is red once an earlier build has answered this case rightly."""
        return self.skip in (Skip.MISSING_OPTION, Skip.REFUSED)
