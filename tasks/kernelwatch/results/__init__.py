"""What a check measured. Nothing here depends on history, baselines or known failures."""

from kernelwatch.results.case import (
    WHOLE_ERROR,
    CaseResult,
    ErrorMap,
    Gate,
    Host,
    Implementation,
    Sketch,
    Timing,
    WholeError,
    Work,
)
from kernelwatch.results.check import (
    Attempt,
    BaseSide,
    CallShare,
    CheckResult,
    Ending,
    Progress,
    Race,
    WorkloadShares,
)
from kernelwatch.results.environment import Build, Environment, Yardstick
from kernelwatch.results.launches import GpuLaunch
from kernelwatch.results.outcomes import Cause, Fault, Problem, Profile, Running, Skip, Status
from kernelwatch.results.overrides import Override

__all__ = [
    "WHOLE_ERROR",
    "Attempt",
    "BaseSide",
    "Build",
    "CallShare",
    "CaseResult",
    "Cause",
    "CheckResult",
    "Ending",
    "Environment",
    "ErrorMap",
    "Fault",
    "Gate",
    "GpuLaunch",
    "Host",
    "Implementation",
    "Override",
    "Problem",
    "Profile",
    "Progress",
    "Race",
    "Running",
    "Sketch",
    "Skip",
    "Status",
    "Timing",
    "WholeError",
    "Work",
    "WorkloadShares",
    "Yardstick",
]
