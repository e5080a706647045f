"""A function that remembers tensors by their addresses is timed on ones that it has not seen."""

import json
import re
from pathlib import Path

from example_kernel import write_example
from services import kernelwatch

RIGHT = "from impls.kda import stepwise as fwd"
REMEMBERS = """
import time
from impls.kda import stepwise
seen = set()
def fwd(q, *a, **k):
    if q.data_ptr() not in seen:
        seen.add(q.data_ptr())
        time.sleep(0.1)
    stepwise(q, *a, **k)
"""
STALLS = """
import itertools, time, torch
calls = itertools.count()
def f(*arguments):
    if next(calls) % 4 == 0:
        time.sleep({})
    return torch.nn.functional.rms_norm(*arguments)
"""


def test_a_cache_keyed_by_address_is_slower_for_its_caller():
    for side, code in {"base": RIGHT, "head": REMEMBERS}.items():
        Path(side).mkdir()
        Path(side, "flash_kda.py").write_text(code)
    sides = ("--base", "./base", "--head", "./head", "--set", "bump.min_slowdown=0.5")
    done = kernelwatch("compare", "flashkda", *sides, "--case", "*/launch-bound", "--output", "r.json")
    ((case,),) = (check["cases"] for check in json.loads(Path("r.json").read_text())["checks"])
    assert (done.returncode, case["faults"]) == (1, ["slower_host"]), done.output
    assert "only on tensors that it has not seen" in case["message"]
    assert "in time.sleep in fwd (flash_kda.py:5)" in case["message"]


def test_bisect_finds_the_build_that_brought_it():
    for side, code in {"a": RIGHT, "b": RIGHT, "c": REMEMBERS, "d": REMEMBERS}.items():
        Path(side).mkdir()
        Path(side, "flash_kda.py").write_text(code)
    builds = [f"./{side}" for side in "abcd"]
    done = kernelwatch("bisect", "flashkda", *builds, "--case", "*/launch-bound", "--set", "bump.min_slowdown=0.5")
    assert (done.returncode, "times as long on the host" in done.stdout) == (0, True), done.output
    assert re.search(r"The change is \S*/c \(", done.stdout)


def test_a_stall_on_every_fourth_call_is_slower_for_its_caller(own_example_kernel):
    write_example({"torch.nn.functional:rms_norm": "norm:f"})
    Path("kernelwatch.toml").write_text('kernels.rmsnorm = {folder = "rmsnorm_checks", warmup = 12}')
    for side, seconds in {"base": 0, "head": 0.05}.items():
        Path(side).mkdir()
        Path(side, "norm.py").write_text(STALLS.format(seconds))
    sides = ("--base", "./base", "--head", "./head", "--set", "bump.min_slowdown=100")
    done = kernelwatch("compare", "rmsnorm", *sides, "--case", "*/timed")
    assert (done.returncode, "host time grew" in done.stdout) == (1, True), done.output
