"""What must report, and what the processes of a run tell each other."""

from kernelwatch.plan.model import Bump, Kind, PastKeys, Plan, PlannedCheck, run_name
from kernelwatch.plan.planning import all_cases, make_plan, matches, only

__all__ = ["Bump", "Kind", "PastKeys", "Plan", "PlannedCheck", "all_cases", "make_plan", "matches", "only", "run_name"]
