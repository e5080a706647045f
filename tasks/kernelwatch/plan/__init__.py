"""What must report, and what the processes of a run tell each other."""

from kernelwatch.plan.model import Hunt, Kind, PastKeys, Plan, PlannedCheck, run_name
from kernelwatch.plan.planning import all_cases, cases_among, make_plan, matches, only, plan_hunt, with_hunt
from kernelwatch.results.bump import Bump

__all__ = [
    "Bump",
    "Hunt",
    "Kind",
    "PastKeys",
    "Plan",
    "PlannedCheck",
    "all_cases",
    "cases_among",
    "make_plan",
    "matches",
    "only",
    "plan_hunt",
    "run_name",
    "with_hunt",
]
