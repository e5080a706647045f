"""A pruned store answers as its unpruned twin does."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kernelwatch.archive.pruning import prune
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.review.history_site import HistorySite
from kernelwatch.run.result_files import import_results, plan_for_results
from kernelwatch.settings import Settings
from kernelwatch.store import open_store
from kernelwatch.support.errors import UsageError
from made_up import Nights, case, result, stored, twice
from services import REPOSITORY, kernelwatch

NIGHTS, BROKE = 16, 3


def night(store, index, days_ago):
    cases = [twice(1), case("sage2.attention/b", "fail" if index >= BROKE else "pass")]
    made = [result(*cases, started=datetime.now(UTC) - timedelta(days=days_ago))]
    return import_results(store, plan_for_results(made, Nights(store).settings), made).split("/")[1]


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """A night every 20 days. One case has been red since the fourth."""
    store = open_store(str(tmp_path_factory.mktemp("year")))
    return store, [night(store, index, 20 * (NIGHTS - 1 - index)) for index in range(NIGHTS)]


@pytest.fixture(params=["folder", "s3"])
def copy(year, request, tmp_path):
    store = request.getfixturevalue("minio").new_store() if request.param == "s3" else open_store(str(tmp_path / "s"))
    for path in (path for path in year[0].root.rglob("*") if path.is_file()):
        if path.name != "report.html":
            store.put(str(path.relative_to(year[0].root)), path.read_bytes())
    for path in year[0].root.rglob("report.html"):
        store.put(str(path.relative_to(year[0].root)), path.read_bytes())
    return store


def answers(store):
    flags = ("--store", store.locate())
    status, history = kernelwatch("status", *flags), kernelwatch("history", "--format", "csv", *flags)
    assert (status.returncode, history.returncode, "1 wrong" in status.stdout) == (1, 0, True)
    Path("r.json").write_bytes(
        result(twice(1.3), case("sage2.attention/b", "fail"), started=datetime.now(UTC)).to_bytes()
    )
    assert kernelwatch("report", "r.json", "--output", "next", *flags).returncode == 1
    cases = json.loads(Path("next/report.json").read_text())["checks"][0]["cases"]
    verdicts = [(each["status"], each["message"], each["since"]["last_good"], each["levels"]) for each in cases]
    return status.returncode, status.stdout.replace(store.locate(), ""), history.stdout, verdicts


@pytest.mark.parametrize("stopped_after", [None, 9])
def test_a_pruned_store_answers_as_its_twin_does(year, copy, stopped_after, monkeypatch, request):
    if copy.locate().startswith("s3:"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue("minio").url)
    twin, runs, age = open_store(str(shutil.copytree(year[0].root, Path.cwd() / "twin"))), year[1], timedelta(days=90)
    foretold = prune(copy, Settings(), age, "me", dry_run=True)
    assert (foretold.runs, foretold.as_evidence) == (9, runs[BROKE - 1 : BROKE + 1])
    if stopped_after:
        left, delete = iter(range(stopped_after)), copy.delete
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(copy, "delete", lambda key: delete(key) if next(left, None) is not None else _interrupt())
            prune(copy, Settings(), age, "me")
    else:
        assert prune(copy, Settings(), age, "me") == foretold
    assert answers(copy) == answers(twin)

    prune(copy, Settings(), age, "me")
    assert prune(copy, Settings(), age, "me").objects == 0
    assert [each.key for each in copy.objects(f"runs/{runs[0]}")] == [f"runs/{runs[0]}/pruned.json"]
    site = HistorySite(copy, Settings())
    assert [bool(site.report_file(run, "report.html")) for run in runs] == [0, 0, 1, 1, *[0] * 7, *[1] * 5]
    assert "was pruned on" in site.no_report(runs[0])
    assert "was pruned on" in kernelwatch("report", "--run", runs[0], "--store", copy.locate()).stderr
    with pytest.raises(UsageError, match="was pruned"):
        RunFolder(copy, runs[0]).find_plan()


def _interrupt():
    raise KeyboardInterrupt


def test_an_old_run_that_is_being_made_again_and_a_backfill_are_left_alone(year):
    store = open_store(str(shutil.copytree(year[0].root, Path.cwd() / "store")))
    RunFolder(store, year[1][0]).new_attempt("sage2", "h100")
    backfill = night(store, BROKE, days_ago=200)
    assert kernelwatch("prune", "--store", "store").stdout.startswith("Pruned 8 runs")
    assert all(RunFolder(store, run).plan() for run in (year[1][0], backfill))


def test_the_oldest_format_keeps_the_reports_that_its_history_needs():
    shutil.copytree(REPOSITORY / "tests/data/store-v1", "store")
    for path in Path("store").rglob("report.json"):
        path.with_name("report.html").write_text("a page")

    def seen():
        site = HistorySite(open_store(str(Path.cwd() / "store")), Settings())
        return kernelwatch("history", "--format", "csv", "--store", "store").stdout, site.page("bumps.html")

    before = seen()
    assert not kernelwatch("prune", "--older-than", "1d", "--store", "store").stdout.startswith("Pruned 0")
    assert seen() == before


def test_nothing_goes_from_a_store_that_has_lost_its_past_or_for_a_mistyped_age():
    stored(case(), hours_ago=9000)
    assert kernelwatch("prune", "--older-than", "3m", "--store", "store").returncode == 2
    for path in (*Path("store").glob("history/*"), *Path("store").rglob("report.json")):
        path.unlink()
    done = kernelwatch("prune", "--store", "store")
    assert (done.returncode, list(Path("store").rglob("pruned.json"))) == (3, [])
