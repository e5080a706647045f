"""What a release stored opens, whole, in every later one.

`data/store-v1` holds made-up results, as release 0601d3b stored them: ten nights of FlashKDA, of which one was retried
and one slower, three bumps, and a night of Sage2. `data/store-v2` holds ten later nights, as release 0.2 stored
them, with an acceptance and an experiment. `data/records-v1` holds the other records, as each was first stored.
Never rewrite any of them.
"""

import itertools
import json
import re
import shutil
from datetime import timedelta

import pytest

from kernelwatch.alerts.news import news_for
from kernelwatch.archive.known_log import KnownChange
from kernelwatch.archive.notices import Notice
from kernelwatch.archive.reading import parse
from kernelwatch.archive.run_folder import Pruned, RunFolder
from kernelwatch.calls.model import Workload
from kernelwatch.calls.workloads.stored import read_stored
from kernelwatch.history import RunSummary
from kernelwatch.history.baselines import Baseline
from kernelwatch.history.deeds import Deed
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.timeline import BlockHead, Shard
from kernelwatch.history.told import Told
from kernelwatch.judging.model import Report
from kernelwatch.plan import Plan
from kernelwatch.report.history.other_runs import OtherRun
from kernelwatch.results import CheckResult, Ending, Progress
from kernelwatch.run.compiled.archive import Archive
from kernelwatch.run.steps import aggregate, publish
from kernelwatch.store import open_store
from kernelwatch.watch.records import HeadFolder, Heard, Outcome, Request
from made_up import by, case, timing
from services import REPOSITORY, kernelwatch

STORE, STORE_2 = (REPOSITORY / f"tests/data/store-v{version}" for version in (1, 2))
RECORDS = REPOSITORY / "tests/data/records-v1"
KINDS = {
    "**/plan.json": Plan,
    "**/result.json": CheckResult,
    "**/ending.json": Ending,
    "**/progress/*.json": Progress,
    "**/report.json": Report,
    "history/*.json": RunSummary,
    "baselines/*/*.json": Baseline,
    "alerts/*/*.json": Told,
    "ledger/*.json": Ledger,
    "owner/*.json": Deed,
    "known/*.json": KnownChange,
    "runs/*/pruned.json": Pruned,
    "index/*/*.json": BlockHead,
    "index/*/*/*.json": Shard,
    "other-runs/*.json": OtherRun,
    "workloads/*/workload.json": Workload,
    "notices/*/*.json": Notice,
    "watch/*/*/request.json": Request,
    "watch/*/*/outcomes/*.json": Outcome,
    "watch/*/told/*/*.json": Heard,
}


@pytest.mark.parametrize("pattern", KINDS)
def test_a_stored_object_opens_with_nothing_lost(pattern):
    newest = [*STORE_2.glob(pattern), *RECORDS.glob(pattern)]
    assert newest
    for path in (*STORE.glob(pattern), *newest):
        recorded, reopened = json.loads(path.read_bytes()), parse(KINDS[pattern], path.read_bytes(), path.name)
        if isinstance(reopened, Plan):
            moved = {"summaries": recorded.pop("history"), "baselines": recorded.pop("baselines")}
            recorded |= {"past": moved} if any(moved.values()) else {}
        assert missing(recorded, json.loads(reopened.to_bytes())) == []


def missing(recorded, found, place=""):
    """Each thing in `recorded` that `found` lacks or has changed. A list may grow at its end."""
    if isinstance(recorded, list) and isinstance(found, list):
        recorded, found = dict(enumerate(recorded)), dict(enumerate(found))
    if not (isinstance(recorded, dict) and isinstance(found, dict)):
        return [] if recorded == found else [f"{place} was {recorded!r}, and is {found!r}"]
    return [
        problem
        for key, value in recorded.items()
        for problem in (missing(value, found[key], f"{place}/{key}") if key in found else [f"{place}/{key} is gone"])
    ]


def test_each_folder_in_the_docs_table_has_a_sample():
    table = (REPOSITORY / "docs/formats.md").read_text().partition("## The store")[2]
    documented = set(re.findall(r"^\| `([\w-]+)/", table, re.MULTILINE))
    sampled = {path.name for store in (STORE_2, RECORDS) for path in store.iterdir()}
    assert documented == sampled | {"receipts"}  # Those are empty.


def test_a_plan_with_a_setting_that_has_gone_can_still_be_run_and_judged(tmp_path):
    (path,) = STORE.glob("runs/20261201T02*/plan.json")
    shutil.copytree(path.parent, tmp_path / "store/runs" / path.parent.name)
    stored = json.loads(path.read_bytes())
    stored["settings"]["kernels"] = {"sage2": {"captured_tolerance_factor": 3.0, "source": "sageattention==2.2.0"}}
    (tmp_path / "store" / path.relative_to(STORE)).write_text(json.dumps(stored))
    folder = RunFolder(open_store("store"), path.parent.name)
    plan = folder.plan()
    assert plan.settings.kernels == {"sage2": {"source": "sageattention==2.2.0"}}
    assert plan.source("sage2") == "sageattention==2.2.0"
    assert publish(folder, aggregate(folder, plan)).verdict == "green"


def test_a_stored_compile_cache_unpacks(tmp_path):
    (path,) = RECORDS.glob("compiled/*/*/*/*.zip")
    archive = Archive(path.read_bytes(), path.name)
    archive.unpack({"triton": tmp_path / "triton", "objects": tmp_path / "objects"})
    assert archive.manifest.packages["flash_kda"].source == "a.whl"
    assert [(tmp_path / name).read_text() for name in ("triton/KEY/k.cubin", "objects/KEY.o")] == ["made up"] * 2


def test_records_that_are_found_by_a_hash_are_still_found():
    store = open_store(str(RECORDS))
    assert HeadFolder.of(store, "nvfp4", "comfy-kitchen==0.2.10").latest_trial().outcome().verdict == "regression"
    assert read_stored("store:workloads/c9177ae5cd902afbc9e1098ba4934284", store).calls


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


@pytest.fixture
def upgraded(tmp_path):
    """`upgraded(change)` stores the sample's last night again, a day later each time, after changing it."""
    shutil.copytree(STORE, tmp_path / "store")
    (last,) = STORE.glob("runs/20261128T02*/checks/h200/flashkda/001/result.json")
    days = itertools.count(4)

    def night(change=lambda cases: None):
        tonight = CheckResult.from_bytes(last.read_bytes(), "")
        tonight.started += timedelta(days=next(days))
        tonight.cases, tonight.planned = tonight.cases[:4], tonight.planned[:4]
        change(tonight.cases)
        (tmp_path / "r.json").write_bytes(tonight.to_bytes())
        return kernelwatch("report", "r.json", "--store", "store")

    yield night
    for path in (path for path in STORE.rglob("*") if path.is_file() and "runs" not in path.parts):
        assert (tmp_path / "store" / path.relative_to(STORE)).read_bytes() == path.read_bytes()


def less_accurate(cases):
    cases[0].gates[1].value = 0.01


def other_bits(cases):
    cases[3].output_hash = "other"


def test_format_1_gives_its_errors_and_its_baseline(upgraded):
    assert "whole error grew to 0.01 from a level of 0.005" in upgraded(less_accurate).stdout
    assert "Changed bits (drift): flashkda.fwd/length/1" in upgraded(other_bits).stdout


def test_format_1_judges_speed_even_after_its_runs_have_expired(upgraded, tmp_path):
    def slower(cases):
        cases[2].timing = cases[2].second_timing = timing(1.45)

    shutil.rmtree(tmp_path / "store/runs")
    assert [upgraded(change).returncode for change in (less_accurate, slower)] == [0, 1]


@pytest.mark.parametrize("runs_remain", [True, False])
def test_format_1_runs_of_another_function_than_the_settings_name_go_on_as_experiments(upgraded, tmp_path, runs_remain):
    """So a job that always gave --impl is not shut out of its own store."""
    settings = "kernels.flashkda.impl.fwd = 'mine:f'\nkernels.sage2.impl.attention = 'mine:f'"
    (tmp_path / "kernelwatch.toml").write_text(settings)
    if not runs_remain:
        for run in sorted((tmp_path / "store/runs").glob("2*"))[:7]:
            shutil.rmtree(run)
    done = upgraded(other_bits)
    assert "This is an experiment" in done.stdout
    for words in ("does not count", "too little history"):
        assert words not in done.stdout
    assert "Changed bits" in done.stdout


def test_format_2_goes_on_judging_from_its_ledger(tmp_path):
    shutil.copytree(STORE_2, tmp_path / "store")
    (last,) = STORE_2.glob("runs/20261210T02*/checks/h200/flashkda/001/result.json")
    tonight, statuses = CheckResult.from_bytes(last.read_bytes(), ""), []
    tonight.cases, tonight.planned = tonight.cases[:4], tonight.planned[:4]
    for milliseconds in (2.1, 2.2):
        tonight.started += timedelta(days=2)
        tonight.cases[2].timing = tonight.cases[2].second_timing = timing(milliseconds)
        (tmp_path / "r.json").write_bytes(tonight.to_bytes())
        statuses.append(kernelwatch("report", "r.json", "--store", "store").returncode)
    assert statuses == [0, 1]


def test_a_problem_that_format_1_told_of_is_ended_by_the_real_build_alone(nights):
    problems = {"sage2.attention/a on h100": "fail", "sage2 on h100": "error", "the run": "error"}
    told = parse(
        Told, json.dumps({"format_version": 1, "as_of": "2026-11-01T00:00Z", "problems": problems}).encode(), ""
    )
    nights.judge(case(**by("portable:f", stand_in=True)), profile="quick", case_filter="*")
    assert list(news_for(nights.report, told).told.problems) == ["sage2.attention/a on h100"]
    nights.judge(case())
    assert news_for(nights.report, told).told.problems == {}


def test_a_ledger_of_release_0_2_still_expects_the_real_build_on_a_gpu():
    path = min(STORE_2.glob("ledger/*.json"))
    series = parse(Ledger, path.read_bytes(), "").series["flashkda.fwd/short"][0]
    assert (series.shown(), series.trail.answered) == ({"real build", "GPU"}, series.trail.seen)


def test_a_format_1_baseline_holds_after_a_later_entry_has_carried_it_forward(upgraded):
    def slower(cases):
        cases[2].timing = cases[2].second_timing = timing(2)

    assert upgraded(slower).returncode == 1
    assert kernelwatch("baseline", "accept", "--case", "*/long", "--why", "w", "--store", "store").returncode == 0
    assert "Changed bits (drift): flashkda.fwd/length/1" in upgraded(other_bits).stdout
