"""The fixed words for how a case or an attempt turned out."""

from enum import StrEnum

from kernelwatch.support.records import Record


class Profile(StrEnum):
    QUICK = "quick"
    NIGHTLY = "nightly"


class Status(StrEnum):
    """From worst to best."""

    FAIL = "fail"
    SLOWER = "slower"
    OVER_BUDGET = "over_budget"
    ERROR = "error"
    KNOWN = "known"
    PASS = "pass"
    NOT_RUN = "not_run"

    @property
    def is_regression(self) -> bool:
        return self in (Status.FAIL, Status.SLOWER, Status.OVER_BUDGET)

    @property
    def is_red(self) -> bool:
        return self.is_regression or self is Status.ERROR


class Fault(StrEnum):
    """The way in which a case went wrong. A known failure covers only the ways that it lists."""

    MISMATCH = "mismatch"
    NON_FINITE = "non_finite"
    WRONG_FORM = "wrong_form"
    INPUT_CHANGED = "input_changed"
    OUT_OF_BOUNDS = "out_of_bounds"
    UNREPEATABLE = "unrepeatable"
    NOT_ISOLATED = "not_isolated"
    IGNORED_OPTION = "ignored_option"
    LEAK = "leak"
    GLOBAL_STATE = "global_state"
    RECOMPILES = "recompiles"
    IMPORT = "import"
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"
    LOST_OPTION = "lost_option"
    CHANGED_HABIT = "changed_habit"
    DRIFT = "drift"
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    SLOWER_HOST = "slower_host"
    SYNCHRONIZES = "synchronizes"
    UNCAPTURABLE = "uncapturable"
    MEMORY = "memory"
    OVER_BUDGET = "over_budget"


class Skip(StrEnum):
    """Why a case was not run."""

    PROFILE = "profile"
    NO_GPU = "no_gpu"
    NOT_INSTALLED = "not_installed"
    HARDWARE = "hardware"
    MISSING_OPTION = "missing_option"
    NOT_SUPPLIED = "not_supplied"
    NO_ANSWER = "no_answer"
    """The reference has none for a call that kernelwatch made up."""
    SETTINGS = "settings"
    REFUSED = "refused"
    """The function raised, on a call that its op does not promise."""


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
    OUTDATED_IMAGE = "outdated_image"
    NOT_TESTED = "not_tested"

    @property
    def worth_retrying(self) -> bool:
        """Whether another attempt, perhaps on another node, could end differently."""
        return self not in (
            Cause.COMPLETED,
            Cause.BAD_SETTINGS,
            Cause.INSTALL_FAILED,
            Cause.OUT_OF_MEMORY,
            Cause.DEADLINE,
            Cause.NO_RESULT,
            Cause.OUTDATED_IMAGE,
            Cause.NOT_TESTED,
        )


class Running(Record):
    """The case that a worker is in."""

    case: str
    stack: str = ""


class Problem(Record):
    cause: Cause
    detail: str = ""
    running: Running | None = None
    """Where a check that was cut short had got to."""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause
