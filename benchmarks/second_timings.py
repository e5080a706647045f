"""Whether a case reads the same time when it is measured again as it did in its check.

    python benchmarks/second_timings.py KERNEL [--case PATTERN] [--again PATTERN] [--profile quick]

Needs a GPU, and settings that name the kernel's build. A card's clocks follow its recent load, and a second timing has
neither the earlier cases nor the oracle before it. If it reads quicker for that, it can clear a real slowdown.
--case chooses among the check's timed cases, and --again among those. Each case takes two more processes.
The exit status is 1 if a suspect's second timing is further from its first than `slowdown.min_slowdown`, or is missing.
At the power cap that also happens by chance, so run it several times before you blame the method.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from kernelwatch.judging.speed import slowed_between
from kernelwatch.measuring.check import run_suite, unfinished_result
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.measuring.second_timing import measure_again
from kernelwatch.measuring.suite import install_sources, ready_cases
from kernelwatch.measuring.worker import Worker, no_gpu_problem
from kernelwatch.plan import make_plan, matches
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.settings import load_settings


def checked(worker, plan, cases):
    worker.stop()
    run_suite(worker, cases, Recorder(), check := unfinished_result(plan, plan.checks[0]))
    return check


def as_suspects(worker, cases, check, suspects):
    """Each suspect's second timing, and the change of the card that judging would take out of it."""

    def not_yet(so_far):
        return [case.id for case in so_far.cases if case.id in suspects and len(case.timings) == 1]

    measure_again(worker, cases, not_yet, Recorder(), check := check.model_copy(deep=True))
    card_change = slowed_between(check.yardstick, check.second_yardstick)
    return {case.id: (case.second_timing, card_change) for case in check.cases if case.id in suspects}


def over(first, timing, card_change=1):
    return timing and timing.median_ms / card_change / first.median_ms


def cell(value, timing):
    if not timing:
        return "Not timed"
    clocks = [f"{timing.sm_clock_mhz} MHz", *timing.throttle_reasons] if timing.sm_clock_mhz else []
    return ", ".join([f"{value:.4g}", *clocks])


def compare_timings(worker, plan, cases, again):
    """Prints a row for each case, and gives the ratios that judging would use."""
    check = checked(worker, plan, cases)
    firsts = {case.id: case.timing for case in check.cases if case.timing and matches(case.id, again)}
    together = as_suspects(worker, cases, check, firsts)
    print(f"On {worker.environment.device}. The last three columns are over the first.\n")
    print(f"| Case | In its check, ms | One of many suspects | The only suspect | Checked alone |\n{'|---' * 5}|")
    for case in (case for case in cases if case.id in firsts):
        first = firsts[case.id]
        seconds = [together[case.id], as_suspects(worker, cases, check, [case.id])[case.id]]
        alone = checked(worker, plan, [case]).cases[0].timing
        cells = [cell(over(first, *each), each[0]) for each in (*seconds, (alone, 1))]
        print(f"| {case.id} | {cell(first.median_ms, first)} | {' | '.join(cells)} |", flush=True)
        yield from (over(first, *each) for each in seconds)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kernel")
    parser.add_argument("--case")
    parser.add_argument("--again", action="append")
    parser.add_argument("--profile", type=Profile, default=Profile.NIGHTLY)
    arguments = parser.parse_args()
    kernel = arguments.kernel
    plan = make_plan(load_settings(), kernels=[kernel], profile=arguments.profile, case_filter=arguments.case)
    with tempfile.TemporaryDirectory() as scratch:
        sources = install_sources(plan.settings, kernel, plan.source(kernel), Path(scratch))
        cases = [case for case in ready_cases(plan, plan.checks[0], Path(scratch)) if case.timed]
        with Worker(Job(kernel, plan.profile, plan.settings, sources)) as worker:
            if problem := no_gpu_problem(worker):
                return problem.detail
            ratios = list(compare_timings(worker, plan, cases, arguments.again or ["*"]))
    if not ratios:
        return "None of those cases was timed."
    apart = [ratio for ratio in ratios if not ratio or abs(ratio - 1) > plan.settings.slowdown.min_slowdown]
    print(f"\n{len(apart)} of {len(ratios)} second timings are missing, or too far from the first.")
    return bool(apart)


if __name__ == "__main__":
    sys.exit(main())
