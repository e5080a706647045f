"""The search, on made-up functions, and `hunt` as a user runs it. benchmarks/hunts.py measures how much it finds."""

import importlib
import math
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from impls.scripts import status_of
from kernelwatch.judging.model import Report
from kernelwatch.measuring.hunting import search
from kernelwatch.measuring.hunting.failures import Failure
from kernelwatch.measuring.hunting.shrinking import fewer_traits
from kernelwatch.measuring.hunting.strategy import calls
from kernelwatch.ops.drawn import case_named
from kernelwatch.ops.findings import case_of
from kernelwatch.ops.registry import all_kernels
from kernelwatch.settings import Settings
from services import kernelwatch

CONTRACTS = {
    name: each for k in all_kernels().values() for name, each in k.contracts(Settings().options(k.name)).items()
}
PREPARE = "import os, time\nfrom kernelwatch.kernels.sage2.portable import prepare_v as right\ndef f(v):\n"


def searched(monkeypatch, symptom, most=500, seed=1):
    """The findings, and the calls made. Each call takes one second of a made-up clock."""
    made, contract = [], CONTRACTS["sage2.attention"]
    monkeypatch.setattr(search, "time", type("clock", (), {"monotonic": lambda: len(made)}))
    monkeypatch.setattr(search, "_GRACE_SECONDS", 1000)

    def call(traits):
        made.append(case := case_of(contract, traits))
        return Failure(*found.split()[:1], size=float(*found.split()[1:] or [1])) if (found := symptom(case)) else None

    findings = search.Search(contract, call, seed, most, on_gpu=False).findings()
    return sorted(case_of(contract, each).name.removeprefix("hunt/") for each in findings), made


def test_each_bug_is_reported_once_at_its_smallest_and_a_crash_is_then_avoided(monkeypatch):
    def symptom(case):
        spec = case.spec
        if any(each.offset for each in case.placements):
            return "crash"
        is_wrong = (spec.causal and spec.heads % 2 and spec.heads > 1 and spec.tokens % 4 == 3) or (
            spec.lse and spec.scale
        )
        return "mismatch" if is_wrong else None

    found, made = searched(monkeypatch, symptom, seed=2)
    assert "causal+tokens=3+heads=3+batch=1+head_dim=8" in found
    assert len(found) == 3
    assert "scale+lse+tokens=1+heads=1+batch=1+head_dim=8" in found
    assert sum(".offset=1+tokens=1+heads=1+batch=1" in each for each in found) == 1
    assert sum(symptom(case) == "crash" for case in made) < 8


def test_a_seed_gives_the_same_calls_whatever_else_has_been_imported(monkeypatch, tmp_path):
    _, before = searched(monkeypatch, lambda case: None, 50)
    (tmp_path / "full_of_numbers.py").write_text(f"NUMBERS = {list(range(100, 900))}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("full_of_numbers")
    _, after = searched(monkeypatch, lambda case: None, 50)
    assert [case.id for case in after] == [case.id for case in before]


def test_a_bug_of_the_usual_call_hides_no_other(monkeypatch):
    found, _ = searched(monkeypatch, lambda case: "mismatch" if case.spec.batch > 1 or case.spec.causal else None, 150)
    assert found == ["causal+tokens=1+heads=1+batch=1+head_dim=8", "tokens=1+heads=1+head_dim=8"]


@pytest.mark.parametrize(
    ("symptom", "lengths"),
    [
        (lambda spec: "mismatch" if spec.tokens == 1 or spec.tokens > 140 else None, ["1", "141"]),
        (lambda spec: "mismatch 50" if spec.tokens > 140 else "mismatch" if spec.tokens < 20 else None, ["1", "141"]),
        (lambda spec: "mismatch" if spec.tokens % 16 == 5 else None, ["5"]),
        (lambda spec: "mismatch" if spec.tokens > 140 else None, ["141"]),
    ],
)
def test_bugs_of_one_count_are_told_apart_by_their_errors_and_their_extent(monkeypatch, symptom, lengths):
    found, _ = searched(monkeypatch, lambda case: symptom(case.spec), 600)
    assert [name.partition("+")[0] for name in found] == [f"tokens={length}" for length in lengths]


def test_a_failure_is_reported_however_late_it_comes(monkeypatch):
    assert searched(monkeypatch, lambda case: "hang", -2000)[0] == ["usual"]


def test_a_function_that_is_always_wrong_has_one_finding(monkeypatch):
    assert searched(monkeypatch, lambda case: "mismatch", 50)[0] == ["tokens=1+heads=1+batch=1+head_dim=8"]


def test_a_marginal_error_on_hard_values_is_made_plain():
    def call(traits):
        if traits.get("k") in ("offset", "repeated"):
            return Failure(
                "mismatch",
                50 if (traits["k"], traits.get("v")) == ("repeated", "constant") else 1.2 + (traits["k"] == "repeated"),
            )
        return None

    found = next(search.Search(CONTRACTS["sage2.attention"], call, 1, math.inf, on_gpu=False).findings())
    assert found.items() - CONTRACTS["sage2.attention"].least.items() == {("k", "repeated"), ("v", "constant")}


def test_on_a_gpu_the_counts_that_compile_change_seldom(monkeypatch):
    made = []

    def call(traits):
        made.append((traits.get("tokens"), traits.get("heads")))

    monkeypatch.setattr(search, "time", type("clock", (), {"monotonic": lambda: len(made)}))
    assert list(search.Search(CONTRACTS["sol.attention"], call, 1, 200, on_gpu=True).findings()) == []
    assert 3 < len(set(made)) < 8


def test_a_way_of_calling_is_not_blamed_for_the_count_that_it_brings():
    contract, start = CONTRACTS["sage2.attention"], {"heads": 3, "call": "heads-nan"}
    *_, fewest = fewer_traits(
        contract, {**start, "causal": True}, lambda x: "causal" in x and contract.spec_of(x).heads == 3
    )
    assert fewest == {"heads": 3, "causal": True}


@pytest.mark.parametrize(("least", "seed"), [(40, 1), (140, 2), (250, 3)])
def test_a_crash_of_the_longer_call_that_comes_first_is_no_second_bug(monkeypatch, least, seed):
    def symptom(case):
        return "crash" if max(spec.tokens for spec in (case.spec, *case.others)) >= least else None

    found, _ = searched(monkeypatch, symptom, 600, seed)
    assert found == [f"tokens={least}+heads=1+batch=1+head_dim=8"]


def test_a_hang_that_uses_up_the_time_is_reported_whichever_call_hung(monkeypatch):
    def symptom(case):
        if case.others:
            monkeypatch.setattr(search.time, "monotonic", lambda: 10**6)
        return "hang" if case.others else None

    (found,), _ = searched(monkeypatch, symptom, 600)
    assert "call=after-nan" in found


def test_a_wrong_answer_of_long_calls_hides_no_bug_that_follows_one(monkeypatch):
    found, _ = searched(monkeypatch, lambda case: "mismatch" if case.spec.tokens > 140 or case.others else None, 600)
    assert [name.partition("+")[0] for name in found] == ["call=after-nan", "tokens=141"]


def test_a_seed_decides_the_calls(monkeypatch):
    one, again, other = (searched(monkeypatch, lambda case: None, 30, seed)[1] for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize("callee", [name for name in CONTRACTS if "@" not in name])
@given(seed=st.integers())
def test_a_findings_id_gives_back_its_case(callee, seed):
    case = case_of(CONTRACTS[callee], next(islice(calls(CONTRACTS[callee], True, Random(seed)), 1, None)))
    assert case_named(CONTRACTS[callee], case.id) == case
    assert "," not in case.id


def hunt(*more, seconds=3):
    return kernelwatch(
        "hunt", "sage2", "--impl", "sage2.prepare_v=mine:f", "--seconds", seconds, "--seed", 1, "--output", "out", *more
    )


def test_a_finding_is_saved_can_be_checked_by_its_id_and_is_green_once_listed(tmp_path):
    (tmp_path / "mine.py").write_text(PREPARE + "    return right(v) if v.shape[1] < 40 else os.abort()")
    done = hunt()
    assert (done.returncode, "Hunted in sage2.prepare_v" in done.stdout) == (1, True), done.output
    (script,) = tmp_path.glob("out/*/repro.py")
    assert script.parent.name == "sage2.prepare_v--hunt--tokens=40+heads=1+batch=1"
    assert status_of(script) != 0
    command = next(line for line in done.stdout.splitlines() if line.startswith("  kernelwatch check")).split()[1:]
    assert kernelwatch(*command).returncode == 1
    as_workload = ("check", "sage2", "--workload", "out", "--case", "*/workload/*")
    assert [kernelwatch(*as_workload, *impl).returncode for impl in (["--impl=sage2.prepare_v=mine:f"], [])] == [1, 0]
    (tmp_path / "kernelwatch.toml").write_text(done.stdout[done.stdout.index("[[known_failures]]") :])
    again = hunt()
    assert (again.returncode, "1 known to fail" in again.stdout) == (0, True), again.output
    assert not (tmp_path / ".hypothesis").exists()


def test_a_known_finding_excuses_no_call_beyond_its_max_error(tmp_path):
    entry = 'cases = ["*/hunt/tokens=1+*"], builds = ["*"], faults = ["mismatch"], reason = "r", expires = 2099-01-01'
    (tmp_path / "kernelwatch.toml").write_text(f"known_failures = [{{{entry}, max_error = 0.5}}]")
    (tmp_path / "mine.py").write_text(PREPARE + "    return right(v * (-1 if v.shape[1] > 75 else 1.25))")
    done = hunt()
    assert (done.returncode, "1 known to fail" in done.stdout, "hunt/tokens=76+" in done.stdout) == (1, True, True), (
        done.output
    )


def test_a_hang_that_comes_once_is_still_a_finding(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text("case_timeout_seconds = 1")
    once = "    if v.shape[1] != 70 and not os.path.exists('hung'): open('hung', 'w'); time.sleep(99)\n"
    (tmp_path / "mine.py").write_text(f"{PREPARE}{once}    return right(v)")
    done = hunt()
    assert (done.returncode, "did not fail in a fresh process" in done.stdout) == (1, True), done.output


def test_a_hang_is_a_finding(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text("case_timeout_seconds = 1")
    (tmp_path / "mine.py").write_text(PREPARE + "    time.sleep(99)")
    done = hunt(seconds=1)
    assert (done.returncode, "gave no answer within 1 s" in done.stdout) == (1, True), done.output
    assert len(list(tmp_path.glob("out/*/repro.py"))) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["sage2", "--slot", "sage2.atention"], 2, "did you mean 'sage2.attention'"),
        (["sage2", "--slot", "sage2.fixtures"], 2, "to hunt in"),
        (["sage2", "--seconds", "nan"], 2, "a positive number of seconds"),
        (["sage2", "--slot", "sage2.attention", "--impl", "sage2.prepare_v=os:abort"], 2, "is not hunted in"),
        (["nvfp4", "--impl", "nvfp4.gemm=os:abort"], 2, "to hunt in"),
        (["sage2", "--slot", "sage2.attention@sm80"], 3, "no case was run"),
        (["sol"], 3, "no case was run (not today)"),
        (["sage2", "--profile", "nightly"], 3, "needs a GPU"),
        (["sage2", "--impl", "sage2.prepare_v=broken:f"], 1, "undefined symbol"),
    ],
)
def test_a_hunt_that_cannot_search_is_never_green(tmp_path, arguments, status, words):
    (tmp_path / "broken.py").write_text("raise ImportError('undefined symbol')")
    (tmp_path / "kernelwatch.toml").write_text('skip = [{cases = ["sol.*"], reason = "not today"}]')
    done = kernelwatch("hunt", *arguments)
    assert (done.returncode, words in done.output) == (status, True), done.output


def test_a_mistyped_finding_is_refused():
    done = kernelwatch("check", "sage2", "--case", "sage2.attention/hunt/casual+tokens=3")
    assert (done.returncode, "did you mean 'causal'" in done.output) == (2, True)


def test_compare_finds_only_what_the_head_lost(tmp_path):
    shared = PREPARE + "    if v.shape[-1] == 64: v = -v\n"
    lost = "    if v.shape[0] == 1 and v.shape[1] < 10: raise ValueError('too short')\n"
    for side, code in {"base": shared, "head": shared + lost}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "mine.py").write_text(code + "    return right(v)")
    arguments = [
        "compare",
        "sage2",
        "--impl",
        "sage2.prepare_v=mine:f",
        "--case",
        "*prepare_v/ragged",
        "--output",
        "r.json",
    ]
    done = kernelwatch(*arguments, "--base", "./base", "--head", "./head", "--hunt", 6, "--seed", 1)
    red = [case.id for _, case in Report.model_validate_json(Path("r.json").read_text()).cases() if case.status.is_red]
    assert (done.returncode, red) == (1, ["sage2.prepare_v/hunt/tokens=1+heads=1+batch=1"]), done.output
    assert kernelwatch(*arguments, "--base", "./head", "--head", "./base", "--hunt", 2).returncode == 0
