"""Settling a red, and managing known failures. test_ui.py does the same through a browser."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kernelwatch.archive import baseline_log, known_log
from kernelwatch.history.baselines import current_keys
from kernelwatch.review.history_site import HistorySite
from kernelwatch.review.settling import Settling
from kernelwatch.settings import load_settings
from kernelwatch.support.errors import UsageError
from made_up import case, erring, stored, twice
from services import kernelwatch

TODAY = datetime.now(UTC).date()
SOON = TODAY + timedelta(days=7)
SLOW, WRONG = "sage2.attention/slow", "sage2.attention/wrong[1]"
SETTINGS = 'store = "store"\n' + "".join(f"kernels.{name}.enabled = false\n" for name in ("flashkda", "sol", "nvfp4"))


def entry(pattern, expires=SOON):
    return f"""
[[known_failures]]
cases = ["{pattern}"]
builds = ["*"]
faults = ["mismatch"]
reason = "Not yet fixed."
expires = {expires}
"""


def write(*entries):
    Path("kernelwatch.toml").write_text(SETTINGS + "".join(entries))


def night(ms=1, wrong=False, error=0.5, **fields):
    answer = erring(error, id=WRONG, status="fail") if wrong else erring(0.001, id=WRONG)
    return stored(twice(ms, SLOW), answer, **fields).returncode


def settling(run=None):
    settings = load_settings()
    return Settling(settings.open_store(), settings, run)


def settle(title, until=SOON, why="the reason", run=None):
    now = settling(run)
    number = [red.cause.title for red in now.reds].index(title)
    now.settle(now.revision, number, until, "ada", why)


def listed():
    return dict(re.findall(r"^[0-9a-f]{8}  (.*?): (.*)$", kernelwatch("known").stdout, re.MULTILINE))


def name_of(pattern):
    return re.search(rf"^(\w+)  {re.escape(pattern)}", kernelwatch("known").stdout, re.MULTILINE)[1]


@pytest.fixture
def red():
    write()
    assert [night(), night(), night(2, wrong=True)] == [0, 0, 1]


def test_what_is_settled_is_green_from_the_next_run_and_red_again_once_undone(red):
    settle(SLOW, None)
    settle(WRONG)
    assert night(2, wrong=True) == 0
    assert kernelwatch("known", "--undo", name_of("sage2.attention/wrong"), "--by", "bob").returncode == 0
    assert night(2, wrong=True) == 1
    assert [red.cause.title for red in settling().reds] == [WRONG]
    log = kernelwatch("known", "--log").stdout
    assert re.search(rf"UTC: bob took back.*\n.*UTC: ada marked .* until {SOON}, from run .*: the reason", log)


@pytest.mark.parametrize(
    "worse", [{"ms": 2.4}, {"error": 1.5}, {"version": "2.3.0"}, {"device": "NVIDIA A100"}, {"hours_ago": -24 * 9}]
)
def test_a_mark_covers_only_what_was_seen(red, worse):
    settle(SLOW)
    settle(WRONG)
    assert night(2.05, wrong=True) == 0
    assert night(**({"ms": 2, "wrong": True} | worse)) == 1


def test_a_mark_does_not_cover_a_bug_that_was_fixed_and_is_back_until_it_is_marked_again(red):
    settle(WRONG)
    assert [night(wrong=True), night(facts={"torch": "2.12"}), night(wrong=True)] == [0, 0, 1]
    settle(WRONG, why="it is back")
    assert night(wrong=True) == 0


def test_no_known_failures_sets_the_marks_aside_too(red):
    settle(WRONG)
    assert night(wrong=True, flags=("--store", "store", "--no-known-failures")) == 1
    assert settling().reds[0].why_not == "This run is an experiment. Settle an official run."


@pytest.mark.parametrize(
    ("title", "how", "refusal"),
    [
        (WRONG, {"until": None}, "only be marked as known"),
        (WRONG, {"why": " \n"}, "give a reason"),
        (WRONG, {"why": "x" * 501}, "at most 500"),
        (SLOW, {"until": TODAY - timedelta(days=1)}, "between today and"),
        (SLOW, {"until": TODAY + timedelta(days=3650)}, "between today and"),
    ],
)
def test_a_refusal_changes_nothing(red, title, how, refusal):
    with pytest.raises(UsageError, match=refusal):
        settle(title, **how)
    assert not {"known", "baselines"} & {path.name for path in Path("store").iterdir()}


def test_a_second_click_and_a_stale_page_are_refused(red):
    for title, until in ((SLOW, None), (WRONG, SOON)):
        settle(title, until)
        with pytest.raises(UsageError, match="This is settled"):
            settle(title, until)
    store = load_settings().open_store()
    (seen,) = current_keys(store)
    baseline_log.revert(store, "NVIDIA H100", "ada", "undone", seen)
    with pytest.raises(UsageError, match="someone has changed"):
        baseline_log.revert(store, "NVIDIA H100", "ada", "undone", seen)


def test_an_old_slowdown_that_has_been_mended_cannot_be_accepted(red):
    old = settling().report.run
    assert night() == 0
    with pytest.raises(UsageError, match="A later run has judged"):
        settle(SLOW, None, run=old)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("{")])
def test_a_lost_undo_does_not_bring_the_excuse_back(red, harm):
    settle(WRONG)
    kernelwatch("known", "--undo", name_of("sage2.attention/wrong"))
    harm(Path("store", known_log.read_marked(load_settings().open_store()).key))
    assert night(wrong=True) == 1
    assert "is torn or gone" in settling().report.warnings[0]


def test_the_list_says_what_each_entry_did_in_the_last_night():
    entries = [entry(f"*/{name}") for name in ("a*", "fixed", "unused")] + [entry("*/old", TODAY - timedelta(days=1))]
    write(*entries)
    stored(*(case(f"sage2.attention/{name}", "fail") for name in ("a1", "a2", "old")), case("sage2.attention/fixed"))
    write(*entries, entry("*/new"))
    states = {"*/a*": "covers 2 cases", "*/fixed": "fixed", "*/unused": "unused", "*/old": "expired"}
    assert listed() == states | {"*/new": "holds from the next run"}
    assert "Covered: sage2.attention/a1, sage2.attention/a2" in kernelwatch("known").stdout
    page = HistorySite(load_settings().open_store(), load_settings()).page("known.html")
    assert "covers 2 cases" in page
    assert "<form" not in page
    Path("kernelwatch.toml").unlink()
    assert kernelwatch("known", "--store", "store").stdout.count("It is in the settings") == len(states)
    assert "expires after" in kernelwatch("status", "--store", "store").stdout


def test_a_renewal_holds_only_while_its_entry_is_in_the_settings_as_it_was():
    expired = entry("*/wrong*", TODAY - timedelta(days=1))
    write(expired)
    assert night(wrong=True) == 1
    assert kernelwatch("known", "--renew", name_of("*/wrong*")).returncode == 0
    assert night(wrong=True) == 0
    assert f"expires after {TODAY + timedelta(days=90)}" in kernelwatch("known").stdout
    for edited in ([], [entry("*/wrong*", TODAY - timedelta(days=2))]):
        write(*edited)
        assert night(wrong=True) == 1


def test_a_renewal_does_not_excuse_a_case_that_had_passed():
    write(entry("*/wrong*"))
    assert [night(), night(wrong=True)] == [0, 1]
    kernelwatch("known", "--renew", name_of("*/wrong*"))
    assert night(wrong=True) == 1


@pytest.mark.parametrize(
    "flags", [["--renew", "nosuch"], ["--until", "2027-01-01"], ["--undo", "a", "--log"], ["--store", "nowhere"]]
)
def test_bad_usage(red, flags):
    assert kernelwatch("known", *flags).returncode == 2


def test_only_the_latest_figure_can_be_accepted(red):
    first = settling().report.run
    assert night(1.5, wrong=True) == 1
    with pytest.raises(UsageError, match="A later run has judged this again"):
        settle(SLOW, None, run=first)
    settle(WRONG, run=first)
    assert night(1, wrong=True) == 0
