"""What a check measured. Nothing here depends on history, baselines or known failures."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from pydantic import JsonValue

from kernelwatch.support.records import Document, Record


class Profile(StrEnum):
    QUICK = "quick"
    NIGHTLY = "nightly"


class Status(StrEnum):
    """From worst to best."""

    FAIL = "fail"
    SLOWER = "slower"
    ERROR = "error"
    KNOWN = "known"
    PASS = "pass"
    NOT_RUN = "not_run"

    @property
    def is_red(self) -> bool:
        return self in (Status.FAIL, Status.SLOWER, Status.ERROR)


class Fault(StrEnum):
    """The way in which a case went wrong. A known failure covers only the ways that it lists."""

    MISMATCH = "mismatch"
    NON_FINITE = "non_finite"
    WRONG_FORM = "wrong_form"
    INPUT_CHANGED = "input_changed"
    OUT_OF_BOUNDS = "out_of_bounds"
    UNREPEATABLE = "unrepeatable"
    IMPORT = "import"
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"
    LOST_OPTION = "lost_option"
    DRIFT = "drift"
    SLOWER = "slower"
    MEMORY = "memory"


class Skip(StrEnum):
    """Why a case was not run."""

    PROFILE = "profile"
    NO_GPU = "no_gpu"
    NOT_INSTALLED = "not_installed"
    HARDWARE = "hardware"
    MISSING_OPTION = "missing_option"
    NOT_SUPPLIED = "not_supplied"
    SETTINGS = "settings"


class Cause(StrEnum):
    """How an attempt at a check ended."""

    COMPLETED = "completed"
    BAD_SETTINGS = "bad_settings"
    INSTALL_FAILED = "install_failed"
    UNSCHEDULABLE = "unschedulable"
    IMAGE_NOT_PULLABLE = "image_not_pullable"
    ADMISSION_ERROR = "admission_error"
    CLUSTER_UNREACHABLE = "cluster_unreachable"
    EVICTED = "evicted"
    DELETED = "deleted"
    KILLED = "killed"
    OUT_OF_MEMORY = "out_of_memory"
    DEADLINE = "deadline"
    NO_RESULT = "no_result"
    CORRUPT_RESULT = "corrupt_result"
    GPU_MISSING = "gpu_missing"
    GPU_WRONG = "gpu_wrong"
    GPU_BUSY = "gpu_busy"
    GPU_ECC = "gpu_ecc"
    GPU_MEMORY = "gpu_memory"
    STORE_UNREACHABLE = "store_unreachable"

    @property
    def may_pass(self) -> bool:
        """Whether another attempt, perhaps on another node, could end differently."""
        return self not in (
            Cause.COMPLETED,
            Cause.BAD_SETTINGS,
            Cause.INSTALL_FAILED,
            Cause.IMAGE_NOT_PULLABLE,
            Cause.OUT_OF_MEMORY,
            Cause.DEADLINE,
            Cause.NO_RESULT,
        )


class Problem(Record):
    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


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


class Build(Record):
    """A package as it was really loaded."""

    version: str | None = None
    commit: str | None = None
    code_sha256: str
    binaries: dict[str, str] = {}
    path: str
    source: str | None = None
    source_sha256: str | None = None


class Environment(Record):
    device: str
    """The GPU's model, or `cpu`."""
    facts: dict[str, str] = {}
    builds: dict[str, Build] = {}

    @property
    def has_gpu(self) -> bool:
        return self.device != "cpu"

    def flattened(self) -> dict[str, str]:
        """Everything that could explain a change, as lines to diff."""
        flat = {"device": self.device, **self.facts}
        for package, build in self.builds.items():
            flat[f"{package} code"] = build.code_sha256[:12]
            flat |= {f"{package} {name}": digest[:12] for name, digest in build.binaries.items()}
            named = {package: build.version, f"{package} commit": build.commit}
            flat |= {key: value for key, value in named.items() if value}
        return flat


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


class Change(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    UNCHANGED = "unchanged"
    TOO_NOISY = "too noisy to tell"


class Ratio(Record):
    """Head over base, with its confidence interval."""

    value: float
    low: float
    high: float
    change: Change


class Race(Record):
    """One case, timed on both builds. Each round is a fresh pair of processes."""

    id: str
    method: str
    base_ms: list[float]
    head_ms: list[float]
    speed: Ratio
    memory: Ratio | None = None


class BaseSide(Record):
    """What a comparison adds to the head's own result."""

    base: str
    head: str
    environment: Environment | None = None
    cases: list[CaseResult] = []
    races: list[Race] = []


class CheckResult(Document):
    kernel: str
    target: str
    profile: Profile
    started: datetime
    seconds: float = 0
    case_filter: str | None = None
    planned: list[str]
    reproduce: list[str] = []
    """The command that repeats this check, less its `--case`."""
    problem: Problem | None = None
    environment: Environment | None = None
    cases: list[CaseResult] = []
    figures: dict[str, float] = {}
    comparison: BaseSide | None = None
    log: str = ""


class Progress(Document):
    """Written as a check goes, so that its finished cases and log outlive it."""

    case: CaseResult | None = None
    environment: Environment | None = None
    log: str = ""


class Ending(Document):
    """How the launcher saw an attempt end."""

    problem: Problem
    node: str | None = None
    image: str | None = None


@dataclass
class Attempt:
    """All that one try at a check left behind."""

    number: int
    result: CheckResult | None = None
    ending: Ending | None = None
    corrupt: str | None = None
    cases: list[CaseResult] = field(default_factory=list)
    environment: Environment | None = None
    log: str = ""

    @classmethod
    def of(cls, result: CheckResult, ending: Ending | None, number: int = 1) -> "Attempt":
        return cls(number, result, ending, None, result.cases, result.environment, result.log)
