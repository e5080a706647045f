"""What a check measured. Nothing here depends on history, baselines or known failures."""

from kernelwatch.results.case import CaseResult, ErrorMap, Gate, Implementation, Timing
from kernelwatch.results.check import Attempt, BaseSide, CheckResult, Ending, Progress, Race
from kernelwatch.results.environment import Build, Environment
from kernelwatch.results.outcomes import Cause, Fault, Problem, Profile, Skip, Status

__all__ = [
    "Attempt",
    "BaseSide",
    "Build",
    "CaseResult",
    "Cause",
    "CheckResult",
    "Ending",
    "Environment",
    "ErrorMap",
    "Fault",
    "Gate",
    "Implementation",
    "Problem",
    "Profile",
    "Progress",
    "Race",
    "Skip",
    "Status",
    "Timing",
]
