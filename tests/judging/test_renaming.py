"""A target that changes its name keeps its past."""

import pytest

from made_up import by, case, status, twice

HERE, B = {"node": "n1"}, "sage2.attention/b"


@pytest.fixture
def slowed(recent):
    nights = recent(15)
    for ms in (1, 1, 1, 1, 1, 2):
        nights.judge(twice(ms), twice(1, B), target="oldpool", facts=HERE, version=str(ms))
    return nights


@pytest.mark.parametrize(("facts", "named"), [(HERE, []), ({"node": "n2"}, ["newpool"])], ids=["node", "settings"])
def test_its_red_stands_until_it_is_fixed_and_no_longer(slowed, facts, named):
    if named:
        slowed.settings = slowed.settings.model_copy(update={"targets": dict.fromkeys(named)})
    first_bad = slowed.report.run
    verdict = slowed.judge(twice(2), target="newpool", facts=facts, version="2", case_filter="*/a")
    assert (verdict.status, verdict.is_new, verdict.since.first_bad, status()) == ("slower", False, first_bad, 1)
    assert "held to the past of oldpool" in slowed.report.checks[0].warnings[0]
    assert slowed.judge(twice(2, B), target="newpool", facts=facts, version="3", case_filter="*/b").status == "slower"
    assert slowed.judge(twice(1), twice(1, B), target="newpool", facts=facts, version="4").recovered
    assert status() == 0


def test_what_was_accepted_comes_along_through_two_renames(slowed):
    slowed.accept()
    nights = [("second", 2), ("third", 2), ("third", 3)]
    statuses = [slowed.judge(twice(ms), target=name, facts=HERE, version=str(ms)).status for name, ms in nights]
    assert statuses == ["pass", "pass", "slower"]


def test_a_rename_hides_no_lost_gpu(slowed):
    lost = case(B, **by("portable:f", stand_in=True))
    assert slowed.judge(lost, target="newpool", facts=HERE, device="cpu", profile="quick").status == "error"


def test_a_target_that_the_settings_still_name_is_not_renamed(slowed):
    slowed.settings = slowed.settings.model_copy(update={"targets": dict.fromkeys(["oldpool", "newpool"])})
    assert (slowed.judge(twice(2), target="newpool", facts=HERE).status, status()) == ("pass", 1)


def test_two_names_that_go_on_sharing_a_machine_clear_nothing_of_each_other(slowed):
    for target, ms in [("other", 1), ("oldpool", 2), ("other", 1)]:
        slowed.judge(twice(ms), twice(1, B), target=target, facts=HERE, version=str(ms))
    assert status() == 1


def test_a_name_that_comes_back_in_the_settings_takes_what_was_learnt_meanwhile(recent):
    nights = recent(12)
    for target, ms in [("local", 2)] * 5 + [("h100", 1)] * 4:
        nights.judge(twice(ms), target=target, facts=HERE, version=str(ms))
    back = [nights.judge(twice(ms), target="local", facts=HERE, version=str(ms)).status for ms in (2, 2, 1)]
    assert (back, status()) == (["slower", "slower", "pass"], 0)
    assert sorted(series.key.target for series in nights.past.ledger.series[case().id]) == ["h100", "local"]
