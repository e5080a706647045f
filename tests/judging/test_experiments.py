"""Only a run of what the settings name counts."""

import shlex

import pytest

from kernelwatch.alerts.news import news_for
from kernelwatch.archive import baseline_log
from kernelwatch.results import Override
from kernelwatch.run.result_files import plan_for_results
from made_up import by, case, result, status, twice
from services import kernelwatch

MINE, STAND_IN = by("mine:f"), by("kernelwatch.kernels.sage2.portable:sageattn", stand_in=True)


@pytest.mark.parametrize(
    ("other", "fields"),
    [
        (MINE, {}),
        (STAND_IN, {}),
        ({}, {"device": "cpu"}),
        ({}, {"overrides": [Override(flag="--source", of="sage2", value="/wheels/x.whl")]}),
        ({}, {"format_version": 1, "reproduce": ["kernelwatch", "check", "sage2", "--source", "/wheels/x.whl"]}),
    ],
    ids=["function", "stand-in", "cpu", "source", "source in format 1"],
)
def test_a_red_night_is_cleared_only_by_the_real_thing(recent, other, fields):
    nights = recent(3)
    nights.judge(case(status="fail"), profile="quick")
    told = news_for(nights.report, None).told
    assert not nights.judge(case(**other), profile="quick", **fields).recovered
    assert nights.report.verdict == ("could not tell" if nights.report.counts else "green")
    assert not nights.report.counts or news_for(nights.report, told).recovered == []
    assert status() == 1
    if fields != {"device": "cpu"}:
        assert kernelwatch("baseline", "promote", nights.report.run, "--why", "w").returncode == 2
    assert nights.judge(case(), profile="quick").recovered
    assert (news_for(nights.report, told).recovered, status()) == (["sage2.attention/a"], 0)


def test_going_from_red_to_known_is_no_recovery(recent):
    nights = recent(2)
    nights.judge(case(status="fail"))
    told = news_for(nights.report, None).told
    entry = {"cases": ["*"], "builds": ["*"], "faults": ["mismatch"], "reason": "r", "expires": "2099-01-01"}
    nights.settings = recent(2, known_failures=[entry]).settings
    verdict = nights.judge(case(status="fail"))
    news = news_for(nights.report, told)
    assert (verdict.status, verdict.recovered, news.recovered, news.told.problems) == ("known", False, [], {})


def test_an_experiment_says_so_first_and_a_flag_that_repeats_the_settings_makes_none(tmp_path):
    check = (
        "check",
        "sage2",
        "--case",
        "*prepare_v/length/33",
        "--impl",
        "sage2.prepare_v=impls.prepare_v:by_division",
    )
    assert "experiment" in kernelwatch(*check).stdout.splitlines()[0]
    (tmp_path / "kernelwatch.toml").write_text("kernels.sage2.impl.prepare_v = 'impls.prepare_v:by_division'")
    assert "xperiment" not in kernelwatch(*check).stdout


def test_an_experiment_on_two_targets_names_its_flag_once(nights):
    made = [result(case(**by("mine:f")), target=target) for target in ("h100", "b200")]
    overrides = plan_for_results(made, nights.settings).settings.overrides
    assert [str(each) for each in overrides] == ["--impl sage2.attention=mine:f"]


def test_a_faster_or_richer_function_tried_by_hand_sets_no_norm(nights):
    lacking = case("sage2.attention/option", "not_run", skip="missing_option")
    for _ in range(6):
        nights.judge(twice(1), lacking)
    for _ in range(6):
        nights.judge(twice(0.5, **MINE), case("sage2.attention/option", **MINE))
    nights.judge(twice(1), lacking)
    assert nights.report.verdict == "green"
    assert nights.judge(twice(0.7, **MINE)).status == "slower"


def test_a_slower_function_is_red_until_it_is_accepted_and_that_accepts_nothing_official(nights):
    nights.steady(6)
    assert [nights.judge(twice(2, **MINE)).status for _ in range(3)] == ["slower"] * 3
    nights.accept()
    assert [nights.judge(twice(2, **each)).status for each in (MINE, {})] == ["pass", "slower"]


def test_a_new_function_in_the_settings_continues_the_series(nights):
    nights.steady(6)
    nights.settings = nights.settings.with_impl("sage2.attention", "mine:f")
    assert (nights.judge(twice(2, **MINE)).status, nights.report.overrides) == ("slower", [])


def test_a_job_that_only_makes_experiments_keeps_history_status_alerts_and_baselines(recent):
    nights = recent(4)
    nights.judge(twice(1, **MINE))
    assert (status(), kernelwatch("baseline", "promote", "--why", "w").returncode) == (0, 0)
    assert nights.judge(twice(1, output_hash="other", **MINE)).drift
    assert nights.judge(twice(2, **MINE)).status == "slower"
    news = news_for(nights.report, None)
    assert (status(), nights.report.counts, len(news.new)) == (1, True, 1)
    assert nights.judge(twice(1, **MINE)).recovered
    assert (status(), len(news_for(nights.report, news.told).recovered)) == (0, 1)


def test_a_function_that_moves_into_the_settings_brings_its_levels_and_its_baseline(recent):
    nights = recent(6)
    nights.judge(twice(1, **MINE), twice(1, "sage2.attention/b", **MINE))
    baseline_log.accept(nights.store, nights.summary, None, "me", "first")
    nights.judge(twice(2, **MINE))
    nights.settings = nights.settings.with_impl("sage2.attention", "mine:f")
    moved = nights.judge(twice(2, output_hash="other", **MINE))
    assert (moved.status, moved.is_new, bool(moved.drift), nights.report.overrides) == ("slower", False, True, [])
    source = [Override(flag="--source", of="sage2", value="/x.whl")]
    nights.judge(twice(2, "sage2.attention/b", **MINE), overrides=source)
    nights.accept()
    assert nights.judge(twice(2, "sage2.attention/b", **MINE)).status == "slower"


def test_experiments_with_another_build_or_function_bequeath_nothing(nights):
    nights.judge(twice(0.5), overrides=[Override(flag="--source", of="sage2", value="/x.whl")])
    nights.judge(twice(0.5, **MINE))
    assert nights.judge(twice(1)).status == "pass"


def test_a_regression_that_a_partial_run_or_another_target_found_stands(recent):
    nights = recent(5)
    nights.judge(case())
    nights.judge(case(status="fail"), case_filter="*/a")
    assert status() == 1
    nights.judge(case(), target="other")
    assert status() == 1
    nights.judge(case())
    assert status() == 0


def test_a_skip_clears_what_a_later_partial_run_found(recent, tmp_path):
    nights = recent(2)
    nights.judge(case())
    nights.judge(case(status="fail"), case_filter="*/a")
    with (tmp_path / "kernelwatch.toml").open("a") as settings:
        settings.write("skip = [{cases = ['*/a'], reason = 'we never call it so'}]")
    assert status() == 0


def test_a_red_case_that_stops_running_stands_until_the_settings_skip_it(recent, tmp_path):
    nights, real = recent(3), "sage2.attention/large/200704"
    nights.judge(case(real, "fail"), case())
    nights.judge(case(real, "not_run", skip="hardware"), case())
    assert (nights.report.verdict, status()) == ("could not tell", 1)
    with (tmp_path / "kernelwatch.toml").open("a") as settings:
        settings.write("skip = [{cases = ['*/large/*'], reason = 'our cards are too small'}]")
    assert status() == 3
    nights.judge(case(real, "not_run", skip="settings"), case())
    assert status() == 0


def test_another_gpu_model_clears_a_red_only_once_the_old_one_is_retired(recent):
    nights = recent(10)
    nights.judge(case(status="fail"))
    statuses = [(nights.judge(case(), device="NVIDIA B200"), status())[1] for _ in range(9)]
    assert statuses == [1] * 7 + [0] * 2


def test_the_reproducing_command_keeps_what_made_it_red(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text(
        "kernels.sage2.impl.prepare_v = 'impls.prepare_v:rounds_twice'\n"
        "known_failures = [{cases = ['*'], builds = ['*'], faults = ['mismatch'], reason = 'r', expires = 2099-01-01}]"
    )
    check = ("check", "sage2", "--case", "*prepare_v/length/33")
    assert kernelwatch(*check, "--output", "r.json").returncode == 0
    for done in (kernelwatch(*check, "--no-known-failures"), kernelwatch("report", "r.json", "--no-known-failures")):
        command = next(line for line in done.stdout.splitlines() if line.startswith("  kernelwatch check"))
        assert (done.returncode, kernelwatch(*shlex.split(command)[1:]).returncode) == (1, 1)


@pytest.mark.parametrize("first", ["pass", "fail"], ids=["an accepted loss", "a wrong answer that is now refused"])
def test_a_refusal_that_is_no_longer_red_ends_the_regression(recent, first):
    nights, refused, other = recent(4), case(status="not_run", skip="refused"), case("b")
    nights.judge(case(status=first), other)
    if first == "pass":
        nights.judge(refused, other)
        nights.accept()
    told = news_for(nights.report, None).told
    assert (status(), len(told.problems)) == (1, 1)
    nights.judge(refused, other)
    assert (nights.report.verdict, status(), news_for(nights.report, told).told.problems) == ("green", 0, {})
