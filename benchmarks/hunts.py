"""Scores `kernelwatch hunt` on a CPU: the planted bugs that it finds, and its findings in right implementations.

python benchmarks/hunts.py planted [--seconds 60] [--seed 1] [BUG...]
python benchmarks/hunts.py right [--calls 1000] [--seed 1] [FUNCTION...]
"""

import argparse
import os
import sys
import time
from contextlib import closing
from pathlib import Path

from kernelwatch.measuring.follow_up import NO_FOLLOW_UP
from kernelwatch.measuring.hunting.hunt import run_hunt
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops.findings import hunt_id, is_finding
from kernelwatch.plan import Hunt, make_plan, plan_hunt
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile, Status
from kernelwatch.settings import Settings

# Exact ones, and emulations that round otherwise than those which set the limits.
RIGHT = {
    "impls.attention:exact": "sage2.attention",
    "kernelwatch.kernels.sage2.portable:sageattn": "sage2.attention",
    "impls.prepare_v:by_division": "sage2.prepare_v",
    "kernelwatch.kernels.sage2.portable:prepare_v": "sage2.prepare_v",
    "impls.kda:stepwise": "flashkda.fwd",
    "impls.kda:in_bfloat16": "flashkda.fwd",
    "impls.sol:masked": "sol.attention",
    "comfy_kitchen:sol_attn": "sol.attention",
    "impls.nvfp4:quantize": "nvfp4.quantize",
    "kernelwatch.kernels.nvfp4.portable:quantize_into": "nvfp4.quantize_into",
}


def hunt(slot, function, seconds, seed):
    kernel, settings = slot.partition(".")[0], Settings().with_impl(slot, function)
    plan = plan_hunt(make_plan(settings, kernels=[kernel]), Hunt(seconds=seconds, seed=seed), [slot])
    with Worker(Job(kernel, Profile.QUICK, settings)) as worker:
        yield from (found.result for found in run_hunt(plan, [hunt_id(slot)], worker, NO_FOLLOW_UP, lambda text: None))


def planted(names, seconds, seed):
    from planted import BUGS

    found = 0
    for name in names or BUGS:
        started = time.monotonic()
        with closing(hunt(BUGS[name], f"planted:{name}", seconds, seed)) as results:
            first = next(results)
        found += (is_found := is_finding(first.id) and first.status is Status.FAIL)
        print(
            f"{name} {time.monotonic() - started:5.1f} s",
            first.id if is_found else f"missed: {first.message}",
            flush=True,
        )
    print(f"found {found} of {len(names or BUGS)}")


def right(functions, calls, seed):
    total = findings = 0
    for function in functions or RIGHT:
        made, rounds = 0, 0
        while made < calls:
            *wrong, summary = hunt(RIGHT[function], function, 20, 1000 * seed + rounds)
            made, rounds, findings = made + summary.figures["right"], rounds + 1, findings + len(wrong)
            for result in wrong:
                print(f"  {result.id}: {result.message[:200]}", flush=True)
        total += made
        print(f"{function}: {made} calls answered", flush=True)
    print(f"{findings} findings in {total} calls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planted", "right"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    if arguments.what == "planted":
        planted(arguments.names, arguments.seconds, arguments.seed)
    else:
        right(arguments.names, arguments.calls, arguments.seed)
