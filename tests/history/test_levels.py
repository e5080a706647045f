"""A regression stays red until it is fixed or accepted."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import kernelwatch as api
from kernelwatch.archive import baseline_log
from kernelwatch.results import Gate
from kernelwatch.store import open_store
from made_up import Nights, by, case, days_ago, erring, timing, twice
from services import REPOSITORY, kernelwatch


def test_a_slowdown_never_heals_by_waiting_or_by_filtered_runs(tmp_path):
    nights = Nights(open_store(str(tmp_path / "store")), slowdown={"history_nights": 5})
    nights.steady(6)
    for night in range(110):
        if night % 10:
            nights.judge(twice(1, "sage2.attention/other"), case_filter="*/other")
        else:
            assert nights.judge(twice(1.5), version="2.3.0").status == "slower"
    assert [nights.judge(twice(1.5), version="2.3.0").status for _ in range(8)] == ["slower"] * 8
    assert len(nights.past.ledger.seen) == 100


def test_a_gross_slowdown_is_red_on_the_second_night_and_never_becomes_the_norm(nights):
    nights.judge(twice(1))
    assert [nights.judge(twice(4)).status for _ in range(8)] == ["slower"] * 8
    assert nights.judge(twice(1)).recovered


def test_new_software_that_is_a_little_slower_in_the_first_nights_is_red_once_that_can_be_told(nights):
    nights.judge(twice(1))
    statuses = [nights.judge(twice(1.06), version="2.3.0").status for _ in range(6)]
    assert statuses == ["pass"] * 2 + ["slower"] * 4


@pytest.mark.parametrize(
    ("grown", "fault", "first_red"),
    [
        (lambda factor: case(timing=timing(1, peak_bytes=int(2**26 * factor))), "memory", 6),
        (twice, "slower", 4),
        (lambda factor: erring(0.01 * factor), "less_accurate", 23),
    ],
)
def test_a_creep_of_one_percent_a_night_is_measured_from_the_level(nights, grown, fault, first_red):
    for _ in range(5 * (fault == "slower")):
        nights.judge(grown(1))
    faults = [nights.judge(grown(1.0099**night), version=str(night)).faults for night in range(26)]
    first = faults.index([fault])
    assert first <= first_red
    assert faults[first:] == [[fault]] * (26 - first)


def test_a_change_of_timing_method_is_judged_like_any_night(nights):
    nights.steady(6)
    assert nights.judge(case(timing=timing(1.005, method="queued-1"))).status == "pass"
    lost = timing(10, peak_bytes=2**26, method="queued-1")
    verdict = nights.judge(case(timing=lost, second_timing=lost))
    assert set(verdict.faults) == {"slower", "memory"}
    assert "now timed by queued-1" in verdict.message


def test_a_change_of_timing_method_clears_no_red(nights):
    nights.steady(6, ms=0.02)
    queued = timing(0.0225, method="queued-1")
    assert [nights.judge(each).status for each in (twice(0.0225), case(timing=queued, second_timing=queued))] == [
        "slower"
    ] * 2


@pytest.mark.parametrize(
    ("before", "after", "rows", "status"),
    [
        (0.002, 0.03, 10_000, "fail"),
        (0.01, 0.013, 10_000, "fail"),
        (0.01, 0.012, 10_000, "pass"),
        (0.01, 0.02, 4, "pass"),
        (0.01, 0.04, 4, "fail"),
        (0, 0.0017, 10_000, "pass"),
        (0, 0.004, 10_000, "fail"),
    ],
)
def test_an_error_that_grows_inside_its_tolerance_is_red_unless_rounding_explains_it(
    nights, before, after, rows, status
):
    nights.judge(erring(before, rows))
    assert nights.judge(erring(after, rows)).status == status


def test_an_error_is_read_from_the_gates_of_a_result_in_format_1(nights):
    for value, faults in ((0.002, []), (0.03, ["less_accurate"])):
        gates = [Gate(name="output: whole error", value=value, limit=0.046)]
        assert nights.judge(case(gates=gates), format_version=1).faults == faults


def real_night(slot, function, store):
    Path("kernelwatch.toml").write_text(
        f'kernels.{slot.replace(".", ".impl.")} = "{function}"\ntiming.max_seconds = 0.01'
    )
    cases = ("--case", f"{slot}/length/[12],{slot}/length/6?,{slot}/values/v-*")
    kernelwatch("check", slot.partition(".")[0], *cases, "--output", "r.json")
    return kernelwatch("report", "r.json", "--store", store)


def test_a_real_function_that_loses_accuracy_inside_its_tolerance_is_red():
    assert real_night("sage2.attention", "impls.attention:exact", "store").returncode == 0
    assert api.check("sage2", cases=["*attention/length/6?"], impl={"sage2.attention": "impls.attention:noisy"})
    done = real_night("sage2.attention", "impls.attention:noisy", "store")
    assert done.returncode == 1
    assert "whole error grew" in done.stdout


def test_another_right_rounding_is_no_loss_of_accuracy(tmp_path):
    (tmp_path / "other.py").write_text(
        "from kernelwatch.kernels.sage2.portable import sageattn\n"
        "def f(q, k, v, **options):\n"
        "    return sageattn(q * 1.5, k, v * 1.5, sm_scale=128**-0.5 / 1.5, **options) / 1.5"
    )
    for function in ("kernelwatch.kernels.sage2.portable:sageattn", "other:f"):
        done = real_night("sage2.attention", function, "store")
        assert done.returncode == 0, done.output


def real_flashkda_nights():
    by_night = defaultdict(dict)
    with (REPOSITORY / "benchmarks/h200-nights.csv").open() as file:
        for row in csv.DictReader(file):
            if row["case"].startswith("flashkda."):
                by_night[row["night"]][row["case"]] = float(row["median_ms"])
    return list(by_night.values())


@pytest.mark.parametrize("slowed", ["many-short-sequences", "no_state", ""])
def test_three_percent_is_red_after_five_real_nights(nights, slowed):
    *earlier, tonight = real_flashkda_nights()
    for night in earlier:
        nights.judge(*(twice(ms, id) for id, ms in night.items()))
        assert nights.report.verdict == "green"
    victims = {id for id in tonight if id.endswith(slowed) and "launch-bound" not in id}
    nights.judge(*(twice(ms * (1.03 if id in victims else 1), id) for id, ms in tonight.items()), version="2.3.0")
    assert {verdict.id for _, verdict in nights.report.cases() if verdict.status == "slower"} == victims


@pytest.mark.parametrize("seed", range(3))
def test_more_nights_never_loosen_the_limit_of_a_steady_series(nights, seed):
    random, limits = np.random.default_rng(seed), []
    for _ in range(25):
        nights.judge(*(twice(float(np.exp(random.normal(0, 0.004))), str(index)) for index in range(6)))
        limits.append([verdict.speed.limit_ms or np.inf for _, verdict in nights.report.cases()])
    assert (np.diff(limits[1:], axis=0) <= 0).all()


def test_a_lasting_improvement_becomes_the_level_and_one_lucky_night_does_not(nights):
    nights.steady(6)
    assert [nights.judge(twice(ms)).status for ms in (0.5, 1, 0.5, 0.5, 0.5, 0.5, 1)] == ["pass"] * 6 + ["slower"]


@pytest.mark.parametrize("right_nights", [0, 5])
@pytest.mark.parametrize("filtered", [False, True], ids=["whole", "the wrong case left out"])
def test_a_wrong_build_sets_no_level_so_rolling_it_back_is_green(nights, right_nights, filtered):
    def build(cost, other, **fields):
        both = timing(cost, int(cost * 2**26))
        nights.judge(erring(cost / 100, timing=both, second_timing=both), *other, version=str(cost), **fields)
        return nights.report.verdict

    assert [build(1, [case("b")]) for _ in range(right_nights)] == ["green"] * right_nights
    assert build(0.7, [case("b", "fail")]) == "regression"
    for _ in range(3):
        build(0.7, [], case_filter="*/a") if filtered else build(0.7, [case("b", "fail")])
    assert [build(cost, [case("b")]) for cost in (1, 1, 1.3)] == ["green", "green", "regression"]


def test_a_wrong_function_of_another_package_holds_no_level_back(nights):
    wrong = case("sage2.prepare_v/a", "fail", **by("kernelwatch.kernels.sage2.prepare_v:prepare_v"))
    assert [nights.judge(twice(ms), wrong).status for ms in (1, 2)] == ["pass", "slower"]


@pytest.mark.parametrize(
    ("times", "versions"), [([1.5, 1, 1.4], "112"), ([1.5, 1, 1.4], "123"), ([1.5, 1.5, 1.5, 1, 1.4], "11112")]
)
def test_a_slow_start_is_not_the_norm(nights, times, versions):
    statuses = [nights.judge(twice(ms), version=each).status for ms, each in zip(times, versions, strict=True)]
    assert statuses == ["pass"] * (len(times) - 1) + ["slower"]
    assert [nights.judge(twice(1), version="4").status for _ in range(5)] == ["pass"] * 5
    assert nights.judge(twice(1.03), version="5").status == "slower"


def test_accepting_lasts_creep_counts_from_there_and_a_revert_is_red_again(nights):
    nights.steady(6)
    nights.judge(twice(1.03), version="2.3.0")
    nights.accept()
    assert [nights.judge(twice(1.03), version="2.3.0").status for _ in range(12)] == ["pass"] * 12
    assert nights.judge(twice(1.06), version="2.4.0").status == "slower"
    nights.judge(twice(1.03), version="2.3.0")
    baseline_log.revert(nights.store, "NVIDIA H100", "me", "oops")
    assert nights.judge(twice(1.03), version="2.3.0").status == "slower"


def test_a_fix_after_an_acceptance_lowers_the_level_again(nights):
    nights.steady(6)
    nights.judge(twice(2))
    nights.accept()
    assert [nights.judge(twice(ms)).status for ms in (2, 1.5, 1.5, 1.5, 2)] == ["pass"] * 4 + ["slower"]


def test_accepting_one_metric_leaves_the_others_and_the_other_cases(nights):
    def tonight(ms, error):
        nights.judge(erring(error, ms=ms, again=ms), twice(ms, "sage2.attention/b"))
        return [verdict.faults for _, verdict in nights.report.cases()]

    assert [tonight(1, 0.01), tonight(2, 0.012)] == [[[], []], [["slower"], ["slower"]]]
    nights.accept("*/a")
    assert tonight(2, 0.013) == [["less_accurate"], ["slower"]]
    nights.accept("*/a")
    assert tonight(2, 0.013) == [[], ["slower"]]


def test_a_lost_option_can_be_accepted_and_is_red_if_it_comes_back_and_goes_again(nights):
    lacking = case(status="not_run", skip="missing_option")
    assert [nights.judge(each, case("b")).status for each in (case(), lacking)] == ["pass", "fail"]
    nights.accept()
    assert [nights.judge(each, case("b")).status for each in (lacking, case(), lacking)] == ["not_run", "pass", "fail"]


def test_the_command_accepts_with_who_and_why_and_refuses_a_wrong_answer(tmp_path):
    def baseline(*arguments):
        return kernelwatch("baseline", *arguments, "--store", "store")

    nights = Nights(open_store(str(tmp_path / "store")), days_ago(3))
    nights.judge(twice(1), case("wrong"), case("fine"))
    nights.judge(twice(2), case("wrong", "fail"), case("fine"))
    for pattern, words in (("wrong", "known_failures"), ("fine", "no regression in a case"), ("typo", "has no case")):
        done = baseline("accept", "--case", pattern, "--why", "w")
        assert (done.returncode, words in done.stderr) == (2, True), done.output
    assert "sage2.attention/a on h100: time" in baseline("accept", "--case", "*", "--why", "a fix", "--by", "me").stdout
    assert "accept by me" in baseline("show").stdout
    nights.judge(twice(2), case("wrong", "fail"))
    assert [verdict.status for _, verdict in nights.report.cases()] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("bound", "errors", "statuses"),
    [
        ({}, [1, 5, 1000, 1000], ["known"] * 2 + ["fail"] * 2),
        ({"max_error": 2}, [1, 3], ["known", "fail"]),
        ({"max_error": 1e9}, [1, 1000], ["known"] * 2),
    ],
)
def test_a_known_mismatch_does_not_cover_any_wrong_answer(tmp_path, bound, errors, statuses):
    entry = {"cases": ["*"], "builds": ["*"], "faults": ["mismatch"], "reason": "r", "expires": "2099-01-01"}
    nights = Nights(open_store(str(tmp_path)), known_failures=[entry | bound])
    assert [nights.judge(erring(error, status="fail")).status for error in errors] == statuses


def test_other_data_starts_another_history_and_the_old_data_finds_its_own_again(nights):
    days = [("one", 1), ("two", 3), ("two", 3), ("one", 3)]
    assert [nights.judge(twice(ms, data=data)).status for data, ms in days] == ["pass"] * 3 + ["slower"]
