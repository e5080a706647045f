"""`kernelwatch history`, and the index that keeps its pages quick."""

import csv
import io
import json
import math
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from impls.trouble import MARKUP
from kernelwatch.archive.index import read_timeline, update_index
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.cli import execute
from kernelwatch.doctor.damage import inspect_store
from kernelwatch.history.timeline import SHARDS
from kernelwatch.report.history.pages import page_of
from kernelwatch.report.trend import lay_out
from kernelwatch.results import BaseSide, Override
from kernelwatch.review.history_site import HistorySite
from kernelwatch.run.result_files import import_results, judge_results, plan_for_results
from kernelwatch.run.steps import publish
from kernelwatch.settings import Settings
from kernelwatch.store import open_store
from made_up import Nights, by, case, days_ago, erring, result, twice
from services import REPOSITORY, kernelwatch

COLUMNS = "run,created,target,device,case,implementation,status,median_ms,peak_bytes,error"


def rows(store, *flags):
    done = kernelwatch("history", "--store", store, "--format", "json", *flags)
    assert done.returncode == 0, done.output
    return json.loads(done.stdout, parse_constant=pytest.fail)


def test_each_format_has_a_row_for_each_run_and_case(nights):
    nights.judge(erring(0.03, ms=2.5), case("sage2.attention/b"))
    nights.judge(erring(math.inf, status="fail"))
    nights.judge(erring(0.02, ms=2.5, **by("mine:f")))
    listed = rows("store")
    assert [list(row.values())[1:] for row in listed[:1]] == [
        [
            "2026-12-01T02:00:00+00:00",
            "h100",
            "NVIDIA H100",
            "sage2.attention/a",
            "sageattention:sageattn",
            "pass",
            2.5,
            2**24,
            0.03,
        ]
    ]
    assert [(row["status"], row["error"]) for row in listed[1:]] == [
        ("pass", None),
        ("fail", "Infinity"),
        ("pass", 0.02),
    ]
    assert (rows("store", "--official"), rows("store", "--case", "*/b")) == (listed[:3], listed[1:2])
    text = kernelwatch("history", "--store", "store", "--format", "csv").stdout
    assert text.splitlines()[0] == COLUMNS == ",".join(listed[0])
    assert [row["run"] for row in csv.DictReader(io.StringIO(text))] == [row["run"] for row in listed]
    table = kernelwatch("history", "--store", "store").stdout.splitlines()
    assert ["(experiment)" in line for line in table] == [False] * 4 + [True]


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "-2", "+2", '\t=cmd|"x",y\nz'])
def test_a_csv_cell_is_never_a_formula(nights, text):
    nights.judge(case(text), device=text)
    (row,) = csv.DictReader(io.StringIO(kernelwatch("history", "--store", "store", "--format", "csv").stdout))
    assert row["case"] == row["device"] == f"'{text}"


def test_it_says_why_it_has_nothing_to_print(nights):
    assert kernelwatch("history", "--store", "store").returncode == 2
    nights.judge(case())
    done = kernelwatch("history", "--store", "store", "--case", "attention", "--format", "json")
    assert (json.loads(done.stdout), "must match a whole id" in done.stderr) == ([], True)


def test_a_format_1_store_gives_its_errors_and_its_pages():
    shutil.copytree(REPOSITORY / "tests/data/store-v1", "old")
    before = sorted(Path("old").rglob("*"))
    found = {(row["run"], row["case"]): row for row in rows("old")}
    compared = 0
    for path in Path("old").glob("runs/*/reports/*/report.json"):
        report = json.loads(path.read_text())
        for each in (each for check in report["checks"] for each in check["cases"] if not report["bump"]):
            for gate in [g for g in (each["result"] or {}).get("gates", ()) if g["name"].endswith("whole error")][:1]:
                assert float(found[report["run"], each["id"]]["error"]) == pytest.approx(float(gate["value"]), 1e-5)
                compared += 1
    assert compared
    assert kernelwatch("history", "--store", "old", "--html", "site").returncode == 0
    assert any("Relative error" in page.read_text() for page in Path("site").glob("case-*.html"))
    assert sorted(Path("old").rglob("*")) == before


def everything(store):
    timeline = read_timeline(store, Settings())
    return timeline.runs, [timeline.shard(digit) for digit in SHARDS]


@pytest.fixture(params=["folder", "S3"])
def long(request, tmp_path):
    store = request.getfixturevalue("minio").new_store() if request.param == "S3" else open_store(str(tmp_path / "s"))
    nights = Nights(store, start=result().started.replace(year=2025))
    for index in range(32 + 2 * 4 + 3):
        nights.judge(*(erring(0.03, id=f"s.f/{name}", ms=1 + index / 1e4) for name in range(index % 3, 6)))
    return nights


def test_the_index_changes_nothing_but_how_much_is_read(long, monkeypatch):
    plain = everything(long.store)
    for _ in range(2):
        update_index(long.store, long.settings)
    assert [len(long.store.names(f"index/{size}")) for size in (32, 4)] == [2 * 1, 2 * 2]
    assert everything(long.store) == plain
    read, get = [], long.store.get
    monkeypatch.setattr(long.store, "get", lambda key: (read.append(key), get(key))[1])
    assert "43 runs" in HistorySite(long.store, long.settings).case("s.f/5")
    assert sorted(key.partition("/")[0] for key in read) == ["history"] * 3 + ["index"] * 6


@pytest.mark.parametrize("long", ["folder"], indirect=True)
@pytest.mark.parametrize("torn", ["index/*/*.json", "index/*/*/*.json"])
def test_a_torn_index_loses_nothing(long, torn):
    plain = everything(long.store)
    update_index(long.store, long.settings)
    for path in long.store.root.glob(torn):
        path.write_text("{")
    assert everything(long.store) == plain
    assert list(inspect_store(long.store)) == []


def test_a_cleared_run_appears_once_with_its_last_verdict(nights):
    def publish_result(made):
        plan = plan_for_results([made], nights.settings)
        folder = RunFolder(nights.store, plan.run)
        folder.write_plan(plan)
        publish(folder, folder.add_report(judge_results(plan, [made], nights.past).to_bytes()))

    for _ in range(3):
        nights.judge(case())
    publish_result(result(case(status="error"), night=20))
    assert nights.store.names("index")
    publish_result(result(case(), night=20))
    assert [row["status"] for row in rows("store")] == ["pass"] * 4
    runs, shards = everything(nights.store)
    assert [run.summary.verdict for run in runs] == ["green"] * 4
    assert [len(seen) for shard in shards for seen in shard.values()] == [4]


def test_the_overview_has_what_keeps_status_red_and_no_experiment_clears_it(nights):
    def overview():
        return HistorySite(nights.store, nights.settings).page("index.html")

    nights.steady(6)
    assert 'id="regressions"' not in overview()
    nights.judge(twice(2))
    first_bad = nights.report.run
    nights.judge(twice(2))
    nights.judge(case(ms=1), overrides=[Override(flag="--no-known-failures")])
    assert first_bad in overview().partition('id="regressions"')[2].partition("</table>")[0]
    nights.steady(1)
    assert 'id="regressions"' not in overview()


def text_of(html, start, end):
    return " ".join(re.sub("<[^>]*>", " ", html.partition(start)[2].partition(end)[0]).split())


WRONG, PARTIAL = {"status": "fail"}, {"case_filter": "*/a"}
ENDINGS = {
    "green": ([({}, {})], "✓ green"),
    "a partial pass after an error": ([({"status": "error"}, {}), ({}, PARTIAL)], "? could not tell"),
    "a partial pass after a red": ([(WRONG, {}), ({}, PARTIAL)], "✕ red"),
    "a partial red": ([({}, {}), (WRONG, PARTIAL)], "✕ red"),
    "a pass on another model": ([(WRONG, {}), ({}, {"device": "NVIDIA B200"})], "✕ red"),
    "a stand-in's pass": ([(WRONG, {}), (by("portable:f", stand_in=True), {"device": "cpu"})], "✕ red"),
    "a pass in the future": ([(WRONG, {}), ({}, {"started": days_ago(-9)})], "? could not tell"),
    "only a partial run": ([({}, PARTIAL)], "? could not tell"),
    "stale": ([({}, {"started": days_ago(3)})], "? could not tell"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_page_is_greener_than_status(nights, ending):
    runs, verdict = ENDINGS[ending]
    for index, (of_case, of_run) in enumerate(runs):
        made = result(case(**of_case), **({"started": days_ago(1) + timedelta(minutes=index)} | of_run))
        import_results(nights.store, plan_for_results([made], nights.settings), [made])
    site = HistorySite(nights.store, nights.settings)
    with pytest.raises(SystemExit) as ended:
        execute(["status", "--store", "store"])
    assert ended.value.code == {"✓": 0, "✕": 1, "?": 3}[verdict[0]]
    assert text_of(site.page("index.html"), 'id="standing">', "</p>").startswith(verdict)
    assert ("No case stands as wrong" in site.page("index.html")) == (ending == "green")
    if 'id="regressions"' in site.page("index.html"):
        assert re.findall('data-status="(.*?)"', site.page("cases.html"))[0] == "fail"
        assert text_of(site.case(case().id), "<h2>", "</h2>") == "✕ wrong on h100, NVIDIA H100 open regression"
    else:
        assert verdict != "✕ red" or ending == "a partial pass after a red"


def test_a_case_that_the_latest_complete_run_lacks_does_not_show_as_passing(nights):
    nights.judge(case("s.f/a"), case("s.f/b"))
    nights.judge(case("s.f/a"), planned=["s.f/a", "s.f/b"])
    site = HistorySite(nights.store, nights.settings)
    assert re.findall('data-status="(.*?)"', site.page("cases.html")) == ["pass", "not_run"]
    assert [text_of(site.case(name), "<h2>", " on ") for name in ("s.f/a", "s.f/b")] == ["✓ pass", "○ not run"]


def test_a_site_of_some_cases_says_so_and_keeps_the_open_regressions(nights):
    nights.judge(case("s.f/a"), case("s.f/b"), case("s.f/c", "fail"))
    files = dict(HistorySite(nights.store, nights.settings, ["*/a"]).files())
    assert {name for name in files if name.startswith("case-")} == {page_of("s.f/a"), page_of("s.f/c")}
    assert all(b"the cases that match */a" in files[f"{name}.html"] for name in ("index", "cases", "compare"))


def test_bumps_are_listed_with_a_record_or_with_only_a_report(nights):
    made = result(case(status="fail"), comparison=BaseSide(base="a==1", head=MARKUP, cases=[case()]))
    import_results(nights.store, plan_for_results([made], nights.settings), [made])
    whole = HistorySite(nights.store, nights.settings).page("bumps.html")
    assert ("a==1" in whole, "✕ red" in whole, "<script>alert" in whole) == (True, True, False)
    for gone in ("runs", "other-runs"):
        shutil.copytree("store", gone, ignore=shutil.ignore_patterns(gone))
        assert HistorySite(open_store(gone), nights.settings).page("bumps.html") == whole


VALUES = st.none() | st.floats(0, 1e12) | st.sampled_from([math.inf, math.nan])


@given(st.lists(st.tuples(VALUES, st.none() | st.floats(0, 1e12)), min_size=1))
def test_any_values_are_drawn_inside_the_plot_and_in_their_order(nights):
    values, levels = zip(*nights, strict=True)
    if (trend := lay_out("", values, levels)) is None:
        assert set(values) == {None}
        return
    drawn = sorted((v, -y) for v, y in zip(values, trend.heights, strict=True) if v is not None and math.isfinite(v))
    assert all(0 < -y < 100 for _, y in drawn)
    assert [y for _, y in drawn] == sorted(y for _, y in drawn)
