"""To show nothing is green only where the store has never had more."""

import pytest

from kernelwatch.judging.past import Past
from kernelwatch.measuring.race import speed_ratio
from kernelwatch.results import BaseSide, Override, Race
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from made_up import by, case, erring, result, status, stored, twice
from services import kernelwatch

STAND_IN = by("kernelwatch.kernels.sage2.portable:sageattn", stand_in=True)
OTHER = case("sage2.attention/other")


def not_run(skip):
    return case(status="not_run", skip=skip, message="why not", implementation=None)


LOSSES = {
    "the build": (case(**STAND_IN), {}, "on a GPU, but now a stand-in ran"),
    "the GPU and so the build": (case(**STAND_IN), {"device": "cpu"}, "a stand-in ran"),
    "the GPU": (erring(0.01, ms=1), {"device": "cpu"}, "it ran on a CPU"),
    "the GPU that it needs": (not_run("no_gpu"), {"device": "cpu"}, "it was not run (why not)"),
    "the build that it needs": (not_run("not_installed"), {}, "it was not run"),
    "a tool, or memory": (not_run("hardware"), {}, "it was not run"),
    "its timing": (erring(0.01), {}, "measured its memory and time"),
    "its oracle": (twice(1), {}, "measured its error"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_weaker_evidence_could_not_tell_until_it_is_back_or_accepted(recent, loss):
    weaker, where, words = LOSSES[loss]

    def night(tonight, **fields):
        done = stored(tonight, case("b", **STAND_IN), profile="quick", **fields)
        assert done.returncode == status()
        return done

    assert night(weaker, **where).returncode == 0, "a machine that never had more"
    assert night(erring(0.01, ms=1)).returncode == 0
    for _ in range(2):
        done = night(weaker, **where)
        assert (done.returncode, words in done.stdout) == (3, True), done.output
    assert "weaker evidence accepted" in kernelwatch("baseline", "accept", "--case", "*", "--why", "sold").stdout
    assert [night(weaker, **where).returncode for _ in range(2)] == [0, 0]
    assert night(erring(0.01, ms=1)).returncode == 0
    assert night(weaker, **where).returncode == 3


@pytest.mark.parametrize("skip", ["profile", "settings", "not_supplied"])
def test_what_the_caller_left_out_is_not_missed(nights, skip):
    nights.judge(twice(1), OTHER, profile="quick")
    assert nights.judge(not_run(skip), OTHER, profile="quick").status == "not_run"


def test_another_model_may_lack_a_case_but_not_the_build(nights):
    nights.judge(twice(1), OTHER, profile="quick")
    statuses = [
        nights.judge(tonight, OTHER, profile="quick", device="NVIDIA GeForce RTX 5080").status
        for tonight in (not_run("hardware"), case(**STAND_IN))
    ]
    assert statuses == ["not_run", "error"]


def test_an_experiment_is_held_to_the_evidence_too_and_accepting_it_excuses_no_official_night(nights):
    nights.judge(case(), profile="quick")
    tried = {"profile": "quick", "overrides": [Override(flag="--no-known-failures")]}
    assert nights.judge(case(**STAND_IN), **tried).status == "error"
    nights.accept()
    assert nights.judge(case(**STAND_IN), **tried).status == "pass"
    assert nights.judge(case(**STAND_IN), profile="quick").status == "error"


def test_a_job_that_only_makes_experiments_misses_its_gpu_too(nights):
    assert [nights.judge(case(**by("mine:f")), device=each).status for each in ("H100", "cpu")] == ["pass", "error"]


def test_a_report_says_what_was_shown_of_each_metric(nights):
    unheld = dict.fromkeys(("error", "time", "memory"), "not shown")
    assert nights.judge(erring(0.01, ms=1)).shown == {"answer": "right"} | unheld
    assert set(nights.judge(erring(0.01, ms=1)).shown.values()) == {"right"}
    assert nights.judge(erring(0.02, ms=2)).shown == {
        "answer": "right",
        "error": "wrong",
        "time": "not shown",
        "memory": "right",
    }
    assert nights.judge(case("b", **STAND_IN), profile="quick").shown == {"answer": "not shown"}


def compared(bases, heads, **fields):
    made = result(*heads, comparison=BaseSide(base="a", head="b", cases=bases, **fields))
    made.comparison.environment = made.environment
    made.environment.builds["sageattention"].source = "b"
    return judge_results(plan_for_results([made], Settings()), [made], Past())


def test_two_builds_that_are_wrong_on_every_chosen_case_show_nothing():
    wrong = case(status="fail")
    assert compared([wrong], [wrong]).verdict == "could not tell"
    assert compared([wrong, OTHER], [wrong, OTHER]).verdict == "green"


def test_a_head_must_run_what_its_base_ran():
    assert compared([case(), OTHER], [not_run("hardware"), OTHER]).verdict == "could not tell"
    assert compared([not_run("hardware"), OTHER], [not_run("hardware"), OTHER]).verdict == "green"


@pytest.mark.parametrize(("head_ms", "verdict"), [([60, 130], "could not tell"), ([48, 53], "green")])
def test_a_race_that_is_too_noisy_must_still_rule_out_a_gross_slowdown(head_ms, verdict):
    rounds = {"base_ms": [50] * 10, "head_ms": head_ms * 5}
    race = Race(id=case().id, method="host-1", speed=speed_ratio(**rounds, cases=14, settings=Settings()), **rounds)
    assert race.speed.change == "too noisy to tell"
    assert compared([case()], [case()], races=[race]).verdict == verdict


def test_a_case_is_missed_once_its_reference_stops_answering_until_that_is_accepted(nights):
    assert nights.judge(not_run("no_answer"), OTHER).status == "not_run"
    nights.judge(twice(1), OTHER)
    assert [nights.judge(not_run("no_answer"), OTHER).status for _ in range(2)] == ["error"] * 2
    nights.accept()
    assert nights.judge(not_run("no_answer"), OTHER).status == "not_run"
