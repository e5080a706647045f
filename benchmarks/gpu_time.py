"""Times the nightly's checks beside a release's, warm and in a fresh pod, and compares their answers.

    python benchmarks/gpu_time.py --release CHECKOUT [--before CHECKOUT] [--warm] [--folder FOLDER] [KERNEL...]

Needs a GPU, and settings that name each kernel's build. Each check is a process of its own, timed from start to exit.
The checks' home is FOLDER/home. An untimed run first fills its caches, unless --warm says that they are full.
A fresh pod is a stored plan's check with that home emptied, and a store in a local folder. --before names another
checkout whose whole nightly is timed and compared too. The exit status is 1 if a check is red or an answer differs.
"""

import argparse
import glob
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.plan import make_plan
from kernelwatch.plan.launch import check_arguments
from kernelwatch.results import Profile
from kernelwatch.settings import load_settings
from kernelwatch.settings.targets import Target
from kernelwatch.store import open_store

THIS = Path(__file__).parents[1]
RELEASE, SAME_CASES = "The release", "Its cases now"
BEFORE, WARM, FRESH = "The whole nightly before", "The whole nightly, warm", "The whole nightly, fresh pod"
COMPARED = ((RELEASE, SAME_CASES), (BEFORE, WARM), (WARM, FRESH))


class Check(NamedTuple):
    seconds: float
    status: int
    result: dict

    def answers(self):
        return {case["id"]: (case["status"], case["faults"], case["output_hash"]) for case in self.result["cases"]}

    def medians(self):
        return {case["id"]: case["timing"]["median_ms"] for case in self.result["cases"] if case["timing"]}


class Bench:
    def __init__(self, folder, profile):
        self.folder, self.profile = folder, profile
        self.home, self.store = folder / "home", open_store(str(folder / "store"))
        self.home.mkdir(parents=True, exist_ok=True)

    def _run(self, checkout, arguments, result, on_line=lambda line: None, **more):
        path = os.pathsep.join(filter(None, [str(checkout.resolve() / "tasks"), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"HOME": str(self.home), "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | more
        command, started = [sys.executable, "-P", "-m", "kernelwatch", *arguments], time.monotonic()
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                on_line(line)
        return Check(time.monotonic() - started, process.returncode, json.loads(result.read_bytes()))

    def by_hand(self, checkout, kernel, name, cases=()):
        result = self.folder / f"{kernel}-{name}.json"
        filters = [word for case in cases for word in ("--case", glob.escape(case))]
        arguments = ["check", kernel, "--profile", self.profile, "--output", result, *filters]
        # A pod calls its compilers through a launcher, so ninja would build a shared extension again each time.
        return self._run(checkout, arguments, result, TORCH_EXTENSIONS_DIR=str(self.folder / "extensions"))

    def as_pod(self, kernel, warm):
        """A pod claims only empty caches. A warm one then gets the full ones, and is not timed saving them."""
        settings = load_settings().model_copy(update={"targets": {"gpu": Target(pod={"image": "none"})}})
        plan = make_plan(settings, kernels=[kernel], profile=Profile(self.profile))
        RunFolder(self.store, plan.run).write_plan(plan)
        result = Path(self.store.locate(f"runs/{plan.run}/checks/gpu/{kernel}/001/result.json"))
        full, saving = self.home.rename(self.folder / "full"), [0]
        self.home.mkdir()
        if warm:
            shutil.rmtree(self.store.locate(f"compiled/gpu/{kernel}"), ignore_errors=True)

        def on_line(line):
            if line.startswith("compile cache"):
                print(f"{kernel}: {line}", end="")
            if warm and line.startswith("compile cache: none yet"):
                shutil.copytree(full, self.home, copy_function=os.link, dirs_exist_ok=True)
            if warm and line.startswith("compile cache: saved"):
                saving[0] = time.time() - result.stat().st_mtime

        try:
            check = self._run(THIS, check_arguments(kernel, self.store.locate(), plan.run, "gpu", 1), result, on_line)
        finally:
            shutil.rmtree(full if warm else self.home)
            if not warm:
                full.rename(self.home)
        return check._replace(seconds=check.seconds - saving[0])

    def measure(self, kernel, release, before):
        yield WARM, self.as_pod(kernel, warm=True)
        yield RELEASE, (released := self.by_hand(release, kernel, "release"))
        yield SAME_CASES, self.by_hand(THIS, kernel, "same", released.result["planned"])
        yield FRESH, self.as_pod(kernel, warm=False)
        if before:
            yield BEFORE, self.by_hand(before, kernel, "before")


def differences(checks):
    for first, second in (pair for pair in COMPARED if checks.keys() >= set(pair)):
        old, new = checks[first].answers(), checks[second].answers()
        for case in (case for case in old if old[case] != new.get(case)):
            yield f"{first} -> {second}: {case}: {old[case]} -> {new.get(case)}"
    yield from (f"{name} exited {check.status}" for name, check in checks.items() if check.status)


def shift(checks):
    """A quicker check can read other times, since a card's clocks follow its load."""
    old, new = checks[RELEASE].medians(), checks[SAME_CASES].medians()
    ratios = sorted((new[case] / old[case], case) for case in old.keys() & new.keys())
    return " to ".join(f"{ratio:.3f} ({case})" for ratio, case in ratios[:1] + ratios[-1:]) or "none was timed"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kernels", nargs="*", default=["sage2", "flashkda", "sol", "nvfp4"])
    parser.add_argument("--release", type=Path, required=True)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--profile", default="nightly")
    parser.add_argument("--folder", type=Path, default=Path(".kernelwatch/gpu-time"))
    arguments = parser.parse_args()
    bench, measured = Bench(arguments.folder.resolve(), arguments.profile), {}
    for kernel in arguments.kernels:
        if not arguments.warm:
            bench.as_pod(kernel, warm=True)
            bench.by_hand(arguments.release, kernel, "untimed")
        if arguments.before and not arguments.warm:
            bench.by_hand(arguments.before, kernel, "untimed")
        measured[kernel] = {}
        for name, check in bench.measure(kernel, arguments.release, arguments.before):
            measured[kernel][name] = check
            print(f"{kernel}: {name}: {check.seconds:.1f} s on {check.result['environment']['device']}", flush=True)

    print(f"\n| Seconds | Cases | {' | '.join(measured)} | All |\n{'|---' * (len(measured) + 3)}|")
    for name in (RELEASE, SAME_CASES, *[BEFORE] * bool(arguments.before), WARM, FRESH):
        row = [checks[name] for checks in measured.values()]
        seconds = [*(check.seconds for check in row), sum(check.seconds for check in row)]
        cases = sum(len(check.result["cases"]) for check in row)
        print(f"| {name} | {cases} | {' | '.join(f'{each:.0f}' for each in seconds)} |")
    print("\nMedian times over the release's:", *(f"{k}: {shift(checks)}" for k, checks in measured.items()), sep="\n")
    lines = [f"{kernel}: {line}" for kernel, checks in measured.items() for line in differences(checks)]
    print("", *lines or ["Every status, fault and output hash is the same."], sep="\n")
    return bool(lines)


if __name__ == "__main__":
    sys.exit(main())
