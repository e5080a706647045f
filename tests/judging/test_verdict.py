from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.archive import baseline_log
from kernelwatch.judging import nightly
from kernelwatch.judging.past import Past
from kernelwatch.judging.verdict import judge_check
from kernelwatch.results import Attempt, BaseSide, Ending, Gate, Implementation, Problem
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from kernelwatch.settings.known import KnownFailure
from kernelwatch.store import open_store
from kernelwatch.support.errors import UsageError
from made_up import Nights, case, erring, result, timing


def judged(*results, **settings):
    return judge_results(plan_for_results(results, Settings(**settings)), results, Past())


@given(st.lists(st.sampled_from(["pass", "fail", "error", "excused", "unexcused", "missing"]), min_size=1, max_size=6))
def test_green_needs_every_planned_case_and_a_regression_outranks_an_error(outcomes):
    skips = {"excused": "hardware", "unexcused": "not_installed"}
    cases = [
        case(str(index), "not_run" if outcome in skips else outcome, skip=skips.get(outcome))
        for index, outcome in enumerate(outcomes)
        if outcome != "missing"
    ]
    report = judged(result(*cases, planned=[str(index) for index in range(len(outcomes))]))
    all_well = "pass" in outcomes and set(outcomes) <= {"pass", "excused"}
    assert report.verdict.exit_status == (1 if "fail" in outcomes else 0 if all_well else 3)


def test_a_stand_in_never_passes_the_nightly_and_is_named_on_quick():
    stood_in = case(implementation=Implementation(name="portable:f", package="kernelwatch", portable=True))
    assert judged(result(stood_in)).verdict == "could not tell"
    assert judged(result(stood_in, profile="quick")).headline == "GREEN: 1 passed. No GPU kernel was tested."
    assert judged(result(case())).headline == "GREEN: 1 passed."


@pytest.mark.parametrize(
    ("attempts", "status"),
    [
        ([("fail", "evicted"), ("pass", "completed")], "fail"),
        ([("fail", "completed"), ("pass", "completed")], "fail"),
        ([("error", "evicted"), ("pass", "completed")], "pass"),
        ([("pass", "completed"), ("pass", "deleted")], "error"),
        ([("pass", None)], "error"),
        ([], "error"),
    ],
)
def test_the_last_attempt_counts_but_no_attempt_erases_a_wrong_answer(attempts, status):
    plan = plan_for_results([result(case())], Settings())
    made = [
        Attempt.of(result(case(status=outcome)), cause and Ending(problem=Problem(cause=cause)), number)
        for number, (outcome, cause) in enumerate(attempts, 1)
    ]
    check = judge_check(plan, plan.checks[0], made, Past())
    assert check.status == status
    is_carried = status == "fail" and attempts[-1][0] != "fail"
    assert any("start a new run to test a fix" in warning for warning in check.warnings) == is_carried


def known(**changes):
    entry = {
        "cases": ["*/a"],
        "builds": ["sageattention 2.2.*"],
        "faults": ["mismatch"],
        "reason": "r",
        "expires": date(2026, 12, 1),
    }
    return [KnownFailure(**(entry | changes))]


@pytest.mark.parametrize(
    ("changes", "faults", "status", "words"),
    [
        ({}, ["mismatch"], "known", ""),
        ({"builds": ["sageattention code ccc*"]}, ["mismatch"], "known", ""),
        ({"expires": date(2026, 11, 30)}, ["mismatch"], "fail", "expired on 2026-11-30"),
        ({}, ["mismatch", "crash"], "fail", "does not list (crash)"),
        ({"builds": ["sageattention 2.1.*"]}, ["mismatch"], "fail", ""),
        ({"devices": ["*B200"]}, ["mismatch"], "fail", ""),
        ({"cases": ["*/b"]}, ["mismatch"], "fail", ""),
    ],
)
def test_a_known_failure_covers_only_what_it_lists(changes, faults, status, words):
    (verdict,) = judged(result(case(status="fail", faults=faults)), known_failures=known(**changes)).checks[0].cases
    assert verdict.status == status
    assert words in verdict.message


def test_a_known_failure_that_passes_is_fixed_and_one_that_errs_is_an_error():
    assert judged(result(case()), known_failures=known()).checks[0].cases[0].fixed
    assert judged(result(case(status="error")), known_failures=known()).verdict == "could not tell"


def test_a_failure_has_its_last_good_and_first_bad_run_and_what_changed(nights):
    nights.judge(case())
    good = nights.report.run
    assert nights.judge(case(status="fail"), version="2.3.0").is_new
    bad = nights.report.run
    nights.judge(case(status="error"), version="2.3.0")
    still = nights.judge(case(status="fail"), version="2.4.0")
    assert not still.is_new
    assert (still.since.last_good, still.since.first_bad) == (good, bad)
    assert still.since.changed == {"sageattention": ("2.2.0", "2.3.0")}
    assert still.reproduce == "kernelwatch check sage2 --case sage2.attention/a"
    assert nights.judge(case()).recovered


@pytest.mark.parametrize(("drift_is_red", "status"), [(False, "pass"), (True, "fail")])
def test_changed_bits_are_drift(tmp_path, drift_is_red, status):
    nights = Nights(open_store(str(tmp_path)), drift_is_red=drift_is_red)
    nights.judge(case())
    baseline_log.accept(nights.store, nights.summary, None, "me", "because")
    assert nights.judge(case()).drift is None
    assert nights.judge(case(output_hash="other"), device="NVIDIA B200").drift is None
    drifted = nights.judge(case(output_hash="other"), version="2.3.0")
    assert (drifted.status, drifted.drift.changed) == (status, {"sageattention": ("2.2.0", "2.3.0")})


def test_a_red_run_cannot_be_promoted_and_a_partial_one_keeps_the_other_cases(nights):
    nights.judge(case(status="fail"))
    with pytest.raises(UsageError, match="only a green run"):
        baseline_log.accept(nights.store, nights.summary, None, "me", "because")
    for cases in ([case(), case("b")], [case("b", output_hash="new")]):
        nights.judge(*cases)
        baseline_log.accept(nights.store, nights.summary, None, "me", "because")
    assert nights.judge(case(output_hash="other")).drift
    assert not nights.judge(case("b", output_hash="new")).drift
    baseline_log.revert(nights.store, "NVIDIA H100", "me", "oops")
    assert nights.judge(case("b", output_hash="new")).drift


def test_an_option_that_was_never_there_is_not_run_but_one_that_goes_is_red(nights):
    lacking = case(status="not_run", skip="missing_option")
    assert nights.judge(lacking, case("b")).status == "not_run"
    nights.judge(case())
    assert [nights.judge(lacking, case("b")).faults for _ in range(2)] == [["lost_option"]] * 2


def wrong(value, name="error", **fields):
    return case(status="fail", gates=[Gate(name=name, value=value, limit=0.1)], **fields)


@pytest.mark.parametrize(
    ("base", "head", "status"),
    [
        (case(), wrong(1), "fail"),
        (wrong(1), wrong(1), "known"),
        (wrong(1), wrong(10), "fail"),
        (wrong(1), wrong(1, "another"), "fail"),
        (wrong(1), case(status="fail", faults=["crash"]), "fail"),
        (wrong(1), case(), "pass"),
        (case(), case(status="not_run", skip="missing_option"), "fail"),
        (case(status="not_run", skip="missing_option"), wrong(1), "fail"),
        (case(status="fail", faults=["import"]), case(), "error"),
        (case(status="fail", faults=["import"]), case(status="fail", faults=["import"]), "fail"),
        (case(status="error"), case(), "error"),
    ],
)
def test_a_head_is_judged_against_its_base(base, head, status):
    report = judged(result(head, comparison=BaseSide(base="a", head="b", cases=[base])))
    assert report.checks[0].cases[0].status == status


@pytest.mark.parametrize(
    ("base", "head", "status"),
    [
        (case(), erring(1, status="fail"), "fail"),
        (erring(1, status="fail"), erring(3, status="fail", gates=wrong(3).gates), "known"),
        (erring(1, status="fail"), erring(1000, status="fail", gates=wrong(1000).gates), "fail"),
    ],
)
def test_a_known_failure_excuses_no_head_that_is_clearly_worse_than_its_base(base, head, status):
    report = judged(result(head, comparison=BaseSide(base="a", head="b", cases=[base])), known_failures=known())
    assert report.checks[0].cases[0].status == status


def test_a_head_that_loses_accuracy_inside_its_tolerance_is_red():
    report = judged(result(erring(0.03), comparison=BaseSide(base="a", head="b", cases=[erring(0.01)])))
    assert report.checks[0].cases[0].faults == ["less_accurate"]


def test_the_order_of_the_rules_changes_no_status(nights, monkeypatch):
    def verdict():
        nights.count = 1
        found = nights.judge(erring(0.03, timing=timing(2, 2**26)))
        return found.status, set(found.faults), found.exceeded

    nights.judge(erring(0.01, ms=1))
    expected = verdict()
    monkeypatch.setattr(nightly, "_LEVEL_RULES", nightly._LEVEL_RULES[::-1])
    assert verdict() == expected
    assert expected[:2] == ("fail", {"less_accurate", "memory"})
