"""Runs count in the order in which they were stored, and no clock hides a red."""

from datetime import datetime, timedelta

import pytest

from kernelwatch.run import steps
from kernelwatch.support import order
from made_up import case, status, stored, twice
from services import kernelwatch

YEAR = 365 * 24


@pytest.fixture(autouse=True)
def settings_file(recent):
    pass


@pytest.mark.parametrize(("green_age", "red_age"), [(-50 / 60, 0), (0, YEAR), (-YEAR, 0), (0, -YEAR)])
@pytest.mark.parametrize("red", [case(status="fail"), twice(2)], ids=["wrong", "slower"])
def test_a_red_that_is_stored_after_a_green_stands_whatever_their_dates(green_age, red_age, red):
    assert stored(twice(1), hours_ago=green_age).returncode == 0
    assert (stored(red, hours_ago=red_age).returncode, status(), kernelwatch("report").returncode) == (1, 1, 1)
    assert (stored(twice(1)).returncode, status()) == (0, 0)


def test_an_old_green_that_is_stored_late_clears_no_red_and_sets_no_level():
    stored(twice(1), hours_ago=30)
    stored(twice(2), hours_ago=1)
    for hours_ago in (12, 11, 10):
        said = stored(twice(0.5), hours_ago=hours_ago).stdout
        assert ("only what is red in it counts" in said, "Recovered" in said) == (True, False)
        assert (status(), kernelwatch("report").returncode) == (1, 1)
    assert (stored(twice(1)).returncode, status()) == (0, 0)


def test_another_targets_later_date_misdates_nothing():
    stored(case(), target="b200")
    assert "counts" not in stored(case(), hours_ago=5).stdout


def test_a_green_in_the_future_is_not_recent():
    stored(case(), hours_ago=-YEAR)
    assert status() == 3


@pytest.mark.parametrize("hours_fast", [YEAR, -YEAR])
def test_the_clock_of_the_machine_that_stores_may_be_wrong_too(monkeypatch, hours_fast):
    class WrongClock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=hours_fast)

    def on_it(tonight):
        with monkeypatch.context() as patch:
            for module in (order, steps):
                patch.setattr(module, "datetime", WrongClock)
            stored(tonight, hours_ago=-hours_fast)
        return status()

    stored(twice(1))
    assert on_it(twice(1)) == 3
    assert (stored(twice(2)).returncode, status()) == (1, 1)
    assert (stored(twice(1)).returncode, status()) == (0, 0)
    assert on_it(twice(2)) == 1


def test_accepting_means_last_night_and_not_an_old_result_that_came_after_it():
    for ms, hours_ago in ((1, 30), (1.3, 1), (3, 200)):
        stored(twice(ms), hours_ago=hours_ago)
    assert kernelwatch("baseline", "accept", "--case", "*", "--why", "w").returncode == 0
    assert [stored(twice(ms)).returncode for ms in (1.3, 2.5)] == [0, 1]
