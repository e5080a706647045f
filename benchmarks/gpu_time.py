"""Times the nightly's checks, warm and in a fresh pod, and compares their answers.

    python benchmarks/gpu_time.py [--warm] [--folder FOLDER] [KERNEL...]

Needs a GPU, and settings that name each kernel's build. Each check is a process of its own, timed from start to exit.
The checks' home is FOLDER/home. An untimed run first fills its caches, unless --warm says that they are full.
A fresh pod is a stored plan's check with that home emptied, and a store in a local folder.
The exit status is 1 if a check is red or an answer differs.
"""

import argparse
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

WARM, FRESH = "Warm", "In a fresh pod"


class Check(NamedTuple):
    seconds: float
    status: int
    result: dict

    def answers(self):
        return {case["id"]: (case["status"], case["faults"], case["output_hash"]) for case in self.result["cases"]}


class Bench:
    def __init__(self, folder, profile):
        self.folder, self.profile = folder, profile
        self.home, self.store = folder / "home", open_store(str(folder / "store"))
        self.home.mkdir(parents=True, exist_ok=True)

    def _run(self, arguments, result, on_line):
        variables = os.environ | {"HOME": str(self.home), "PYTHONUNBUFFERED": "1"}
        command, started = [sys.executable, "-P", "-m", "kernelwatch", *arguments], time.monotonic()
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                on_line(line)
        return Check(time.monotonic() - started, process.returncode, json.loads(result.read_bytes()))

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
            check = self._run(check_arguments(kernel, self.store.locate(), plan.run, "gpu", 1), result, on_line)
        finally:
            shutil.rmtree(full if warm else self.home)
            if not warm:
                full.rename(self.home)
        return check._replace(seconds=check.seconds - saving[0])


def differences(checks):
    warm, fresh = checks[WARM].answers(), checks[FRESH].answers()
    yield from (f"{case}: {warm[case]} -> {fresh.get(case)}" for case in warm if warm[case] != fresh.get(case))
    yield from (f"{name} exited {check.status}" for name, check in checks.items() if check.status)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kernels", nargs="*", default=["sage2", "flashkda", "sol", "nvfp4"])
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--profile", default="nightly")
    parser.add_argument("--folder", type=Path, default=Path(".kernelwatch/gpu-time"))
    arguments = parser.parse_args()
    bench, measured = Bench(arguments.folder.resolve(), arguments.profile), {}
    for kernel in arguments.kernels:
        if not arguments.warm:
            bench.as_pod(kernel, warm=True)
        measured[kernel] = {WARM: bench.as_pod(kernel, warm=True), FRESH: bench.as_pod(kernel, warm=False)}
        for name, check in measured[kernel].items():
            print(f"{kernel}: {name}: {check.seconds:.1f} s on {check.result['environment']['device']}", flush=True)

    print(f"\n| Seconds | Cases | {' | '.join(measured)} | All |\n{'|---' * (len(measured) + 3)}|")
    for name in (WARM, FRESH):
        row = [checks[name] for checks in measured.values()]
        seconds = [*(check.seconds for check in row), sum(check.seconds for check in row)]
        cases = sum(len(check.result["cases"]) for check in row)
        print(f"| {name} | {cases} | {' | '.join(f'{each:.0f}' for each in seconds)} |")
    lines = [f"{kernel}: {line}" for kernel, checks in measured.items() for line in differences(checks)]
    print("", *lines or ["Every status, fault and output hash is the same."], sep="\n")
    return bool(lines)


if __name__ == "__main__":
    sys.exit(main())
