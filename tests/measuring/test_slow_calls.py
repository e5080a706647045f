"""Timed calls are drawn from across a contract, and a comparison searches more of them."""

import json
import math
import shlex
from itertools import islice
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from example_kernel import write_example
from kernelwatch.measuring import slow_calls
from kernelwatch.ops import Axis, Op, Option, Tensor
from kernelwatch.ops.contract import Contract
from kernelwatch.ops.drawn import case_named, drawn_calls, drawn_case, listed_cases
from kernelwatch.ops.registry import get_kernel
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan.messages import Job
from kernelwatch.report.conditions import explain
from kernelwatch.results import Fault, Profile
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError
from services import kernelwatch

CONTRACTS = {
    callee: contract
    for kernel in ("sage2", "flashkda", "sol", "nvfp4")
    for callee, contract in get_kernel(kernel).contracts(Settings().options(kernel)).items()
    if "@" not in callee
}
NORM = """
import time, torch
def f(x, shape, weight, eps):
    {}
    return torch.nn.functional.rms_norm(x, shape, weight, eps)
"""


def declared(axis, **more):
    op = Op("k.f", "m:f", "m:g", arguments={"x": Tensor("rows"), "a": 0, "b": 0}, axes={"rows": axis}, **more)
    return Contract(op, 0)


@pytest.mark.parametrize("contract", CONTRACTS.values(), ids=CONTRACTS)
def test_every_drawn_call_is_promised_and_comes_back_from_its_id(contract):
    for traits in islice(drawn_calls(contract), 200):
        case = drawn_case(contract, traits)
        assert (case.promised, case.timed, case.spec) == (True, True, contract.spec_of(traits))
        assert case_named(contract, case.id) == case


@pytest.mark.parametrize("contract", CONTRACTS.values(), ids=CONTRACTS)
def test_the_listed_calls_have_each_option_and_lack_it(contract):
    ids = [case.name.removeprefix("timed/").split("+") for case in listed_cases(contract)]
    for name in (name for name, option in contract.options.items() if option.promised and name in contract.choices):
        assert {name in words for words in ids} == {True, False}, name


@pytest.mark.parametrize(
    ("axis", "is_allowed", "least_kinds"),
    [
        (Axis(70), lambda rows: 0 < rows <= 4096, 100),
        (Axis(32, range(16, 321, 16)), lambda rows: rows % 16 == 0, 50),
        (Axis(64, (64, 128, 256)), lambda rows: rows in (64, 128, 256, 4096), 4),
    ],
)
def test_no_size_is_drawn_that_the_op_would_not_take(axis, is_allowed, least_kinds):
    contract = declared(axis, middle={"rows": 4096}, larger={"rows": 256})
    sizes = {drawn_case(contract, traits).spec.rows for traits in islice(drawn_calls(contract), 200)}
    assert all(map(is_allowed, sizes))
    assert len(sizes) >= least_kinds
    assert max(sizes) > 2048


@pytest.mark.parametrize("contract", CONTRACTS.values(), ids=CONTRACTS)
def test_the_default_profile_times_them_on_a_gpu(contract):
    assert {(case.full_size, case.needs_gpu) for case in listed_cases(contract)} == {(False, True)}


def test_an_id_that_names_a_size_twice_is_refused():
    with pytest.raises(UsageError, match="names rows twice"):
        case_named(declared(Axis(70)), "k.f/timed/rows=283+rows=4")


def test_a_new_option_leaves_the_calls_that_lack_it_and_their_history_alone():
    before = {"first": Option({"a": 1})}
    old, new = (listed_cases(declared(Axis(70), options=each)) for each in (before, before | {"new": Option({"b": 1})}))
    kept = {(case.id, case.definition) for case in new if "new" not in case.name}
    assert len(kept) >= len(old) // 2
    assert kept < {(case.id, case.definition) for case in old}


@pytest.mark.parametrize("seed", range(5))
def test_a_common_slow_path_leaves_enough_of_the_search_to_name_a_rare_one(monkeypatch, seed):
    def is_rare(traits):
        return traits["tokens"] % 16 == 0 and traits["batch"] > 1

    def look(search, case):
        traits, ratio = traits_of(case), random.uniform(20, 150)
        is_slow = "initial_state" not in traits or is_rare(traits)
        return slow_calls._Look(ratio, {Fault.SLOWER: ratio}) if is_slow else slow_calls._Look(1, {})

    random, worker = Random(seed), SimpleNamespace(job=Job("flashkda", Profile.NIGHTLY, Settings()))
    monkeypatch.setattr(slow_calls._OpSearch, "_twice_worse", look)
    search = slow_calls._OpSearch(CONTRACTS["flashkda.fwd"], [worker] * 2)
    glances = list(search.glances(set(), math.inf))
    groups = explain(*([each.traits for each in glances if bool(each.faults) == is_slow] for is_slow in (True, False)))
    assert sorted(sorted(group.conditions) for group in groups) == [
        ["with batch of 2 or more", "with tokens a multiple of 16"],
        ["without initial_state"],
    ]
    assert any(is_rare(each) and "initial_state" in each for each in map(traits_of, search.worst()))


def compared(head, *more):
    """With few rounds, and with any twofold gap taken for noise."""
    write_example({"torch.nn.functional:rms_norm": "norm:f", "range(64, 520)": "range(64, 129)", "Axis(256": "Axis(64"})
    quick = "bump = {min_slowdown = 1, min_rounds = 3, max_rounds = 3, search_seconds = 600}"
    Path("kernelwatch.toml").write_text(f'kernels.rmsnorm = {{folder = "rmsnorm_checks", warmup = 1}}\n{quick}')
    for side, code in {"base": "pass", "head": head}.items():
        Path(side).mkdir()
        Path(side, "norm.py").write_text(NORM.format(code))
    sides = ("--base=./base", "--head=./head", "--case=*/timed/*=*", "--output=r.json")
    done = kernelwatch("compare", "rmsnorm", *sides, *more)
    (check,) = json.loads(Path("r.json").read_text())["checks"]
    red = [case for case in check["cases"] if case["status"] != "pass"]
    assert done.returncode == 1, done.output
    assert not any(case["id"] in kernelwatch("cases", "rmsnorm").stdout.split() for case in red)
    return " ".join(done.stdout.split()), red


def test_two_slow_paths_that_no_listed_case_takes_are_found_named_and_reproduced(own_example_kernel):
    said, red = compared("time.sleep(0.005) if x.data_ptr() % 16 or (x.shape[1] % 16 == 0 and len(x) == 4) else None")
    assert {case["status"] for case in red} == {"slower"}, said
    for words in ("rows a multiple of 16", "batch of 4 or more", "inputs that start inside their storage"):
        assert f"with {words}" in said
    assert "more calls of rmsnorm.forward for a slower head" in said

    again = kernelwatch(*shlex.split(red[0]["reproduce"])[1:])
    assert (again.returncode, "RED: 1 slower." in again.stdout) == (1, True), again.output


def test_a_hang_on_a_searched_call_is_wrong(own_example_kernel):
    hangs = "time.sleep(1000) if x.shape[1] % 16 == 0 and len(x) == 4 else None"
    said, red = compared(hangs, "--set=case_timeout_seconds=4")
    assert [case["faults"] for case in red if case["status"] != "slower"] == [["hang"]], said
