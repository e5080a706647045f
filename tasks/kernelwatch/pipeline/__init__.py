"""The steps that join the layers below: plan, check, aggregate, publish and alert."""

from kernelwatch.pipeline.past import load_past, with_past
from kernelwatch.pipeline.result_files import COMPLETED, import_results, judge_results, plan_for_results, read_results
from kernelwatch.pipeline.steps import aggregate, judge_stored, publish, read_report

__all__ = [
    "COMPLETED",
    "aggregate",
    "import_results",
    "judge_results",
    "judge_stored",
    "load_past",
    "plan_for_results",
    "publish",
    "read_report",
    "read_results",
    "with_past",
]
