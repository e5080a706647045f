"""What a release stored opens, whole, in every later one.

`data/store-v1` holds made-up results, as release 0601d3b stored them: ten nights of FlashKDA, of which one was retried
and one slower, three bumps, and a night of Sage2. Never rewrite it.
"""

import json
import shutil
from datetime import timedelta

import pytest

from kernelwatch.history import RunSummary
from kernelwatch.history.baselines import Baseline
from kernelwatch.judging.model import Report
from kernelwatch.pipeline.alerts import Told
from kernelwatch.plan import Plan
from kernelwatch.results import CheckResult, Ending, Progress
from made_up import timing
from services import REPOSITORY, kernelwatch
from surface import missing

STORE = REPOSITORY / "tests/data/store-v1"
KINDS = {
    "**/plan.json": Plan,
    "**/result.json": CheckResult,
    "**/ending.json": Ending,
    "**/progress/*.json": Progress,
    "**/report.json": Report,
    "history/*.json": RunSummary,
    "baselines/*/*.json": Baseline,
    "alerts/*/*.json": Told,
}


@pytest.mark.parametrize("pattern", KINDS)
def test_a_stored_object_opens_with_nothing_lost(pattern):
    paths = list(STORE.glob(pattern))
    assert paths
    for path in paths:
        reopened = KINDS[pattern].from_bytes(path.read_bytes(), path.name)
        assert missing(json.loads(path.read_bytes()), json.loads(reopened.to_bytes())) == []


def test_the_sample_holds_every_kind_of_object():
    documents = {path for pattern in KINDS for path in STORE.glob(pattern)}
    others = {path.name for path in STORE.rglob("*") if path.is_file() and path not in documents}
    assert others == {".store", "claimed", "started", "report.html", "junit.xml", "summary.md"}


@pytest.mark.parametrize(("milliseconds", "status"), [(1.4, 0), (1.5, 1)])
def test_its_nights_judge_tonight(tmp_path, milliseconds, status):
    shutil.copytree(STORE, tmp_path / "store")
    (last,) = STORE.glob("runs/20261128T02*/checks/h200/flashkda/001/result.json")
    tonight = CheckResult.from_bytes(last.read_bytes(), "")
    tonight.started, tonight.cases = tonight.started + timedelta(days=5), tonight.cases[:3]
    tonight.planned = tonight.planned[:3]
    tonight.cases[2].timing = tonight.cases[2].second_timing = timing(milliseconds)
    (tmp_path / "r.json").write_bytes(tonight.to_bytes())
    done = kernelwatch("report", "r.json", "--store", "store")
    assert done.returncode == status, done.output
    assert "too little history" not in done.stdout


def test_the_commands_read_it():
    assert kernelwatch("report", "--store", STORE).stdout.startswith("GREEN: 1 passed.")
    assert "first green" in kernelwatch("baseline", "show", "--store", STORE).stdout
    log = kernelwatch("baseline", "show", "--log", "--store", STORE).stdout
    assert [line.rpartition(": ")[2] for line in log.splitlines()[1:]] == ["promoted too early", "night 7", "night 6"]
    for run in (STORE / "runs").glob("2*"):
        stored = json.loads(max(run.glob("reports/*/report.json")).read_bytes())
        assert kernelwatch("report", "--store", STORE, "--run", run.name).stdout.startswith(stored["headline"])
