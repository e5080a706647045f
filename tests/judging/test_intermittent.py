"""A wrong answer that comes and goes. In these patterns, x is a wrong night and . a right one."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.alerts.news import news_for
from kernelwatch.report.causes import causes
from kernelwatch.report.known_entry import known_entries
from kernelwatch.review.history_site import HistorySite
from kernelwatch.settings import Settings
from kernelwatch.store import open_store
from made_up import Nights, by, case, days_ago, erring


@pytest.fixture
def nights(tmp_path):
    return Nights(open_store(str(tmp_path / "store")), start=days_ago(30))


def run(nights, pattern, **fields):
    """The nights' statuses, as a pattern."""
    verdicts = (nights.judge(case(status="fail" if each == "x" else "pass"), **fields) for each in pattern)
    return "".join({"fail": "x", "pass": ".", "known": "k"}[each.status] for each in verdicts)


def test_it_is_named_with_its_rate_and_stays_red_until_ten_passes_in_a_row(nights):
    assert run(nights, "..x..x.") == "..x..xx"
    rate = "intermittent: wrong in 2 of its last 5 runs on unchanged software"
    assert nights.report.checks[0].cases[0].message == f"{rate}, though not in this one"
    assert nights.report.verdict == "regression"
    assert rate in HistorySite(nights.store, nights.settings).page("index.html")
    assert run(nights, "." * 10) == "x" * 8 + ".."


def test_once_it_is_named_no_flip_sends_an_alert(nights):
    told, sent = None, []
    for each in ".x.x.x..xx.x.":
        run(nights, each)
        news = news_for(nights.report, told)
        told, sent = news.told, [*sent, *news.new, *(f"recovered: {title}" for title in news.recovered)]
    assert [line.partition(":")[0] for line in sent] == ["wrong", "recovered", "wrong"]
    assert "intermittent: wrong in 2 of its last 3 runs" in sent[-1]


@pytest.mark.parametrize("change", [{"version": "2.3.0"}, {"facts": {"torch": "2.12.0"}}])
def test_new_software_gets_a_new_chance(nights, change):
    assert run(nights, "x.x.") == "x.xx"
    assert run(nights, "..", **change) == ".."


def test_so_does_another_function(nights):
    run(nights, "x.x.")
    assert nights.judge(case(**by("sageattention:another"))).status == "pass"


def test_another_card_or_a_night_with_no_answer_is_no_new_software(nights):
    run(nights, "x.x")
    assert nights.judge(case(status="error")).status == "error"
    assert run(nights, ".", facts={"card": "another", "loaded only tonight": "1"}) == "x"


def test_a_bad_build_that_is_taken_and_dropped_twice_is_not_intermittent(nights):
    assert [run(nights, "x", version="2.3.0") + run(nights, ".") for _ in range(3)] == ["x."] * 3


@pytest.mark.parametrize("so_far", [".x.x", ".x.x."])
def test_the_reports_entry_excuses_its_right_and_its_wrong_nights(nights, so_far):
    def judge(each):
        return nights.judge(erring(0.9, status="fail") if each == "x" else erring(0.001)).status

    assert [judge(each) for each in so_far][-1] == "fail"
    (entry,) = known_entries(nights.report, causes(nights.report)[0].members)
    nights.settings = Settings(**nights.settings.as_written(), **tomllib.loads(entry))
    assert [judge(each) for each in ".x..x"] == ["known"] * 5


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.text("x.", min_size=1, max_size=9))
def test_a_wrong_night_is_always_red_and_a_right_one_only_after_a_comeback(tmp_path_factory, pattern):
    nights = Nights(open_store(str(tmp_path_factory.mktemp("store"))))
    came_back = [".x" in pattern[: end + 1].lstrip(".") for end in range(len(pattern))]
    assert run(nights, pattern) == "".join("x" if back else each for each, back in zip(pattern, came_back, strict=True))
