"""Runs nights on this machine's GPU as the DAG does, with no Airflow, and says where their time went.

    python benchmarks/real_nights.py STORE [KERNEL...] [--nights 6] [--gib 15] [--beside CHECKOUT]

Needs a GPU that nothing else uses, and settings that name each kernel's build. The nights are added to STORE, a folder.
Each check is a process of its own. It is timed from start to exit, and a part of it ends with its last case.

--gib caps torch's allocator at 1 GiB under that size, which leaves room for what it does not count, such as CUDA's
context. The peak is all that the driver says is in use. --beside then times the checks of another checkout.
The exit status is 1 if a night is not green, or a peak is over --gib.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pynvml

from kernelwatch.archive.ownership import admit
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.ops.turns import Turn, turn_of
from kernelwatch.plan import all_cases, make_plan
from kernelwatch.plan.launch import check_arguments
from kernelwatch.report.causes import causes
from kernelwatch.results import Profile, Status
from kernelwatch.run.result_files import COMPLETED
from kernelwatch.run.steps import aggregate, publish
from kernelwatch.settings import load_settings
from kernelwatch.store import open_store
from kernelwatch.support.gpu import require_gpu

GIB, OUTSIDE_TORCH_GIB = 2**30, 1
SHARING = (Turn.SANITIZED, Turn.COMPILED, Turn.SHARED)


class Check(NamedTuple):
    seconds: float
    status: int
    ended: dict
    """The second at which each case that ran was done."""
    peak_gib: float


def run(arguments, variables, card=None):
    command, started, peak = [sys.executable, "-P", "-m", "kernelwatch", *arguments], time.monotonic(), 0

    def follow(lines):
        words = ((line.split(), time.monotonic() - started) for line in lines)
        return {each[1]: at for each, at in words if len(each) > 1 and each[0] in (Status.PASS, Status.FAIL)}

    variables = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    with (
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as check,
        ThreadPoolExecutor(1) as pool,
    ):
        ended = pool.submit(follow, check.stdout)
        while card and check.poll() is None:
            peak = max(peak, pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2).used)
            time.sleep(0.05)
    return Check(time.monotonic() - started, check.returncode, ended.result(), peak / GIB)


def parts(check, cases):
    ends = [(turn_of(case), check.ended[case.id]) for case in cases if case.id in check.ended]
    first = min((at for _, at in ends), default=0)
    timed = max((at for turn, at in ends if turn is Turn.TIMED), default=first)
    shared = [at for turn, at in ends if turn in SHARING] or [timed]
    return {
        "Until the first case is done": first,
        "The other timed cases": timed - first,
        "Their profiles, and starting more workers": min(shared) - timed,
        "Cases that share the card": max(shared) - min(shared),
        "The rest": check.seconds - max(shared),
        "In all": check.seconds,
    }


def print_table(columns):
    print(f"| Seconds | {' | '.join(columns)} | All |\n{'|---' * (len(columns) + 2)}|")
    for name in next(iter(columns.values())):
        row = [column[name] for column in columns.values()]
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in [*row, sum(row)])} |", flush=True)


def capped(gib):
    """The variables that hold a check to that size, and the card to watch."""
    gpu = require_gpu()
    fraction = (gib - OUTSIDE_TORCH_GIB) * GIB / gpu.total_bytes
    variables = {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{fraction:.6f}"}
    return variables, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)


def night(store, arguments):
    """Whether it is fine, and each kernel's seconds."""
    settings, limits = load_settings(), capped(arguments.gib) if arguments.gib else ({},)
    plan = admit(make_plan(settings, kernels=arguments.kernels, profile=arguments.profile, store=store), store)
    (folder := RunFolder(store, plan.run)).write_plan(plan)
    checks = {}
    for each in plan.checks:
        checks[each.kernel] = run(check_arguments(each.kernel, store.locate(), plan.run, each.target, 1), *limits)
        folder.attempt(each.kernel, each.target, 1).write_ending(COMPLETED)
    report = publish(folder, aggregate(folder, plan))
    peak = max(check.peak_gib for check in checks.values())
    print(f"\n{plan.run}: {report.headline}", *(f"  {cause.line}" for cause in causes(report)), sep="\n")
    timed = [case for _, case in report.cases() if case.speed]
    held, again = sum(bool(x.speed.reference_ms) for x in timed), sum(bool(x.result.second_timing) for x in timed)
    print(f"Of {len(timed)} timed cases, {held} were held to a level, and {again} were timed again.")
    if arguments.gib:
        print(f"The peak was {peak:.1f} GiB.")
    print_table({kernel: parts(check, all_cases(settings, kernel)) for kernel, check in checks.items()})
    return report.exit_status == 0 and peak <= arguments.gib, {kernel: each.seconds for kernel, each in checks.items()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("store", type=Path)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--nights", type=int, default=6)
    parser.add_argument("--profile", type=Profile, default=Profile.NIGHTLY)
    parser.add_argument("--gib", type=float, default=0)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    store = open_store(str(arguments.store.resolve()))
    are_fine, seconds = zip(*(night(store, arguments) for _ in range(arguments.nights)), strict=True)
    if arguments.beside:
        path = {"PYTHONPATH": os.pathsep.join([str(arguments.beside.resolve() / "tasks"), *sys.path[1:]])}
        theirs = {kernel: run(["check", kernel, f"--profile={arguments.profile}"], path) for kernel in seconds[-1]}
        print(f"\n{arguments.beside} exited with {[check.status for check in theirs.values()]}.")
        print_table({kernel: {"Beside": check.seconds} for kernel, check in theirs.items()})
        ratio = sum(seconds[-1].values()) / sum(check.seconds for check in theirs.values())
        print(f"The last night took {ratio:.2f} of that.")
    return not all(are_fine)


if __name__ == "__main__":
    sys.exit(main())
