"""A store has one owner, and knows when it has lost its past."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from kernelwatch.alerts.news import tell_of_foreign_night
from kernelwatch.archive.notices import set_notice
from kernelwatch.archive.reports import read_report, revision_of
from kernelwatch.history import baselines
from kernelwatch.settings import load_settings
from kernelwatch.settings.model import Alert
from kernelwatch.store import open_store
from made_up import by, case, status, stored, twice
from services import http_server, kernelwatch

ONLY_SAGE2 = "".join(f"kernels.{name}.enabled = false\n" for name in ("flashkda", "sol", "nvfp4"))
WRONG = case(status="fail")


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    (tmp_path / "team").mkdir()
    monkeypatch.chdir(tmp_path / "team")
    Path("kernelwatch.toml").write_text(f"store = 'store'\n{ONLY_SAGE2}")


def colleague(*cases, settings="drift_is_red = true\n", **fields):
    Path("../theirs").mkdir(exist_ok=True)
    Path("../theirs/kernelwatch.toml").write_text(settings + ONLY_SAGE2)
    return stored(*cases, flags=("--store", "store", "--settings", "../theirs/kernelwatch.toml"), **fields)


def edit_settings(line="schedule = ''"):
    Path("kernelwatch.toml").write_text(f"{line}\n{Path('kernelwatch.toml').read_text()}")


def is_official(done):
    return "xperiment" not in done.stdout


@pytest.mark.parametrize("function", [{}, by("mine:f")], ids=["official", "a store of experiments"])
def test_a_colleagues_runs_clear_no_red_raise_none_and_move_no_level(function):
    stored(twice(1, **function))
    stored(twice(2, **function))
    for _ in range(4):
        done = colleague(twice(0.5, **function))
        assert (done.returncode, "It does not count" in done.stdout, status()) == (0, True, 1)
    assert (stored(twice(1, **function)).returncode, status()) == (0, 0)
    done = colleague(twice(2, **function))
    assert (done.returncode, status()) == (1, 0)
    run = done.stdout.partition("kernelwatch adopt ")[2].split()[0]
    assert kernelwatch("baseline", "accept", run, "--case", "*", "--why", "w").returncode == 2


def test_the_owner_can_store_the_very_file_that_a_colleague_has():
    stored(case())
    colleague(WRONG)
    assert (kernelwatch("report", "r.json", "--store", "store").returncode, status()) == (1, 1)


def test_one_step_hands_a_store_over_with_its_levels():
    stored(twice(1), hours_ago=30)
    command = colleague(twice(1)).stdout.partition("take the store over, run: kernelwatch ")[2].split()[:2]
    done = kernelwatch("status")
    assert (done.returncode, " ".join(command) in done.stdout) == (3, True)
    assert kernelwatch(*command, "--why", "moved").returncode == 0
    assert (colleague(twice(2)).returncode, status()) == (1, 1)
    assert (is_official(stored(twice(1))), status()) == (False, 1)
    assert kernelwatch("adopt", "--why", "and back").returncode == 0
    assert (is_official(stored(twice(1))), status()) == (True, 0)


def test_edits_a_new_host_and_a_moved_folder_lock_nobody_out(tmp_path, monkeypatch):
    stored(case())
    edit_settings()
    assert is_official(stored(case()))
    monkeypatch.setattr(socket, "gethostname", lambda: "rebuilt")
    assert is_official(stored(case()))
    edit_settings("drift_is_red = true")
    assert is_official(stored(case()))
    monkeypatch.chdir((tmp_path / "team").rename(tmp_path / "moved"))
    assert is_official(stored(case()))


def test_a_first_settings_file_is_the_same_installation():
    settings = Path("kernelwatch.toml").rename("later.toml")
    stored(case())
    settings.rename("kernelwatch.toml")
    assert is_official(stored(case()))


@pytest.mark.parametrize(("in_ci", "counts"), [("", False), ("true", True)])
def test_the_same_path_on_another_host_with_other_settings_is_someone_else_except_in_ci(monkeypatch, in_ci, counts):
    monkeypatch.setenv("CI", in_ci)
    stored(case())
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    edit_settings()
    assert is_official(stored(case())) == counts


@pytest.mark.parametrize("how", ["deleted", "torn", "from before there were deeds"])
def test_a_store_with_no_deed_stays_with_whoever_made_its_nights(how):
    stored(WRONG)
    for deed in Path("store/owner").iterdir():
        deed.write_text("{") if how == "torn" else deed.unlink()
    for plan in Path("store/runs").glob("*/plan.json") if how.startswith("from") else ():
        plan.write_text(json.dumps(json.loads(plan.read_text()) | {"installation": None, "settings_file": None}))
    assert (is_official(colleague(case())), status()) == (False, 1)
    edit_settings()
    assert (is_official(stored(case())), status()) == (True, 0)


def lose(*folders):
    for folder in folders:
        shutil.rmtree(f"store/{folder}", ignore_errors=True)


def test_a_deleted_history_is_rebuilt_from_the_reports():
    for _ in range(5):
        stored(twice(1))
    lose("history", "ledger", "index")
    done = stored(twice(1.5))
    assert (done.returncode, "was rebuilt from its report. So were 4 more" in done.stdout) == (1, True)


@pytest.mark.parametrize("nights", [1, 7])
def test_a_store_that_has_lost_runs_says_so_until_a_person_starts_afresh(nights):
    for _ in range(nights):
        stored(twice(1))
    assert kernelwatch("baseline", "afresh", "--why", "w").returncode == 2
    lose("history", "runs")
    assert (status(), kernelwatch("doctor", "--no-builds").stdout.count("baseline afresh")) == (3, 1)
    assert [stored(twice(1)).returncode for _ in range(7)] == [3] * 7
    assert (stored(WRONG).returncode, kernelwatch("baseline", "afresh", "--why", "w").returncode) == (1, 0)
    assert (stored(twice(1)).returncode, status(), stored(twice(2)).returncode) == (0, 0, 1)
    assert "torn or gone" not in kernelwatch("status").output
    lose("history", "runs")
    assert stored(twice(1)).returncode == 3


def test_runs_that_are_restored_late_count_again():
    for _ in range(2):
        stored(twice(1))
    shutil.copytree("store", "backup")
    lose("history", "runs")
    assert [stored(twice(2), version="2.3.0").returncode for _ in range(6)] == [3] * 6
    shutil.copytree("backup", "store", dirs_exist_ok=True)
    assert [stored(twice(ms), version=version).returncode for ms, version in ((2, "2.3.0"), (1, "2.2.0"))] == [1, 0]


def test_deleting_only_the_red_night_clears_nothing():
    stored(case())
    stored(WRONG)
    min(Path("store/history").iterdir()).unlink()
    assert status() == 1


def test_deleted_baselines_are_no_recovery():
    for ms in (1.1, 1.1, 1.1, 1.1, 1):
        stored(twice(ms))
    assert kernelwatch("baseline", "promote", "--why", "w").returncode == 0
    assert stored(twice(1.1)).returncode == 1
    lose("baselines")
    done = stored(twice(1.1))
    assert (done.returncode, "Recovered" in done.stdout, status()) == (3, False, 1)
    assert "is torn or gone" in kernelwatch("doctor", "--no-builds").stdout
    assert kernelwatch("baseline", "afresh", "--why", "w").returncode == 0
    assert (stored(twice(1.1)).returncode, status()) == (0, 0)


def test_what_an_earlier_release_stored_gets_receipts():
    stored(twice(1))
    kernelwatch("baseline", "promote", "--why", "w")
    lose("receipts")
    stored(twice(1))
    lose("baselines")
    assert baselines.current_keys(open_store("store")) == ["baselines/nvidia-h100/999999.json"]


def test_a_check_refuses_what_is_no_store(minio):
    check = ("check", "sage2", "--case", "*prepare_v/length/33", "--store")
    edit_settings(f"store_endpoint_url = '{minio.url}'")
    for name in ("..", "missing", "s3://bucket/mistyped"):
        done = kernelwatch(*check, name)
        assert (done.returncode, "there is no store at" in done.stderr) == (2, True), done.output


def test_a_manual_nightly_hides_no_later_quick_night_and_a_quick_run_no_lost_nightly():
    stored(case(), case("b"), profile="nightly")
    assert (stored(WRONG, profile="quick").returncode, status()) == (1, 1)
    assert (stored(case(status="error"), profile="quick").returncode, status()) == (3, 1)
    assert (stored(case(), profile="quick").returncode, status()) == (0, 0)
    assert (stored(case(status="error"), profile="quick").returncode, status()) == (3, 3)
    stored(case(status="error"), profile="nightly")
    stored(case(), profile="quick")
    assert (status(), status("--profile", "nightly")) == (3, 3)


def test_a_manual_nightly_that_could_not_tell_is_over_once_it_is_stale():
    stored(case(status="error"), profile="nightly", hours_ago=30)
    stored(case(), profile="quick")
    assert kernelwatch("status").returncode == 0


@pytest.mark.parametrize("answer", [{"case_filter": "*/a"}, {}], ids=["the same again", "a whole night"])
def test_a_later_partial_run_that_could_not_tell_stands_until_it_is_answered(answer):
    stored(case(), case("b"))
    stored(case(status="error"), case_filter="*/a")
    stored(case("b"), case_filter="b")
    assert status() == 3
    stored(case(), **answer)
    assert status() == 0


def test_an_undelivered_alert_is_no_green_and_a_colleagues_test_of_it_changes_nothing():
    edit_settings("alerts = [{kind = 'webhook', url_env = 'NOT_SET'}]")
    stored(case())
    Path("../theirs.toml").write_text("alerts = [{kind = 'webhook', url_env = 'NOT_SET'}]")
    assert (kernelwatch("test-alert", "--settings", "../theirs.toml", "--store", "store").returncode, status()) == (
        3,
        0,
    )
    assert (kernelwatch("test-alert").returncode, status()) == (3, 3)
    set_notice(open_store("store"), load_settings().alerts[0].channel, None)
    assert status() == 0


def test_a_huge_file_is_refused_unread():
    with Path("r.json").open("wb") as file:
        file.truncate(4 * 2**30)
    done = kernelwatch("report", "r.json")
    assert (done.returncode, "512 MiB at most" in done.stderr) == (2, True)


def test_a_scheduled_night_that_does_not_count_tells_its_channels_and_leaves_no_record(monkeypatch):
    stored(case())
    run = colleague(case()).stdout.partition("kernelwatch adopt ")[2].split()[0]
    store, received = open_store("store"), []
    report = read_report(store, revision_of(store, run))
    with http_server(lambda _, body: (received.append(body), (200, ""))[1]) as url:
        monkeypatch.setenv("HOOK", url)
        assert tell_of_foreign_night([Alert(kind="webhook", url_env="HOOK")], report, None) == []
    assert f"kernelwatch adopt {run}" in received[0]["scope"][-1]
    assert store.names("alerts") == store.names("notices") == []
