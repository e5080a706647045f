"""A report says only what it knows of the past, and agrees with the history."""

from datetime import timedelta
from pathlib import Path

import pytest

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.judging.model import Report
from kernelwatch.judging.past import Past
from kernelwatch.report.causes import causes
from kernelwatch.report.html import render_html
from kernelwatch.report.known_entry import known_entries
from kernelwatch.report.terminal import summary_text
from kernelwatch.review.history_site import HistorySite
from kernelwatch.run.result_files import import_results, judge_results, plan_for_results, read_results
from kernelwatch.settings import Settings
from kernelwatch.store import open_store
from made_up import START, Nights, by, case, result
from services import kernelwatch


@pytest.fixture
def nights(tmp_path):
    return Nights(open_store(str(tmp_path / "store")))


def test_a_first_real_night_says_that_the_green_ones_ran_a_stand_in(nights):
    nights.judge(case(**by("kernelwatch.portable:attention", stand_in=True)), profile="quick")
    nights.judge(case(status="fail"), profile="quick")
    for form in (render_html(nights.report, nights.past), summary_text(nights.report)):
        assert "It has only ever passed on a stand-in." in form


def test_with_no_store_no_history_is_spoken_of():
    made = [result(case(status="fail"), case("sage2.attention/timed", ms=1))]
    report = judge_results(plan_for_results(made, Settings()), made, Past())
    page = render_html(report, Past()).partition("<body>")[2]
    assert "Speed was measured, but not judged" in page
    for words in ("history", "earlier run", "Since", "NEW", "(new)"):
        assert words not in page.replace("in-history", "") + summary_text(report)


def test_a_backfill_is_dated_when_it_ran_and_its_report_links_back(nights):
    for night, status, name in ((0, "pass", "20260101T020000Z-aaaaaaaa"), (1, "fail", "20250101T020000Z-bbbbbbbb")):
        made = [result(case(status=status), night=night)]
        plan = plan_for_results(made, nights.settings).model_copy(update={"run": name})
        import_results(nights.store, plan, made)
    site = dict(HistorySite(nights.store, nights.settings).files())
    page = site[f"runs/{name}/report.html"].decode()
    assert f">{START + timedelta(days=1):%Y-%m-%d %H:%M} UTC</time>" in page
    assert "2025-01-01" not in page + site["index.html"].decode()
    assert 'href="../../index.html"' in page
    assert ">Settle<" not in page
    stored = Path(nights.store.locate(RunFolder(nights.store, name).latest_report())) / "report.html"
    assert "kernelwatch history --store" in stored.read_text()


def test_a_case_with_an_error_is_named(nights):
    nights.judge(case("sage2.attention/unlucky", "error", message="the reference failed"), case())
    assert "error (new): sage2.attention/unlucky" in summary_text(nights.report)
    assert "unlucky" in render_html(nights.report, nights.past).partition("Every case")[0]


def test_an_edited_helper_is_what_changed_and_a_map_has_its_tables_limit():
    Path("mine.py").write_text(
        "import my_helper\nfrom impls.attention import exact\n"
        "def f(*arguments, **keywords):\n    return exact(*arguments, **keywords) * my_helper.GAIN"
    )
    Path("kernelwatch.toml").write_text('store = "store"\nkernels.sage2.impl.attention = "mine.py:f"')
    for gain, status in ((1, 0), (2.5, 1)):
        Path("my_helper.py").write_text(f"GAIN = {gain}")
        kernelwatch("check", "sage2", "--case", "sage2.attention/values/k-offset", "--output", "r.json")
        done = kernelwatch("report", "r.json", "--store", "store")
        assert done.returncode == status, done.output
    assert "when my_helper.py" in done.stdout
    for wrong in read_results([Path("r.json")])[0].cases:
        (row,) = (gate for gate in wrong.gates if "worst row" in gate.name)
        assert wrong.error_map.limit == row.limit


def test_a_wrapped_package_is_part_of_the_build(monkeypatch):
    Path("mine.py").write_text("def f(v):\n    import os, wrapped.inner as w\n    return w.f(v)")
    Path("kernelwatch.toml").write_text('store = "store"\nkernels.sage2.impl.prepare_v = "mine.py:f"\n')

    def night(version, gain):
        site = Path(version).absolute()
        monkeypatch.syspath_prepend(site)
        for folder in ("wrapped", "wrapped-1.dist-info"):
            (site / folder).mkdir(parents=True, exist_ok=True)
        (site / "wrapped-1.dist-info/METADATA").write_text(f"Name: wrapped\nVersion: {version}\n")
        (site / "wrapped-1.dist-info/RECORD").write_text("wrapped/inner.py,,\n")
        (site / "wrapped/__init__.py").touch()
        (site / "wrapped/inner.py").write_text(
            "from kernelwatch.kernels.sage2.portable import prepare_v\n"
            f"def f(v):\n    fp8, scale = prepare_v(v)\n    return fp8, scale * {gain}"
        )
        kernelwatch("check", "sage2", "--case", "sage2.prepare_v/length/33", "--output", "r.json")
        return kernelwatch("report", "r.json", "--store", "store", "--output", "out")

    assert [night(*each).returncode for each in (("1", 2), ("2", 1))] == [1, 0]
    assert "when wrapped (2 to 3) changed" in night("3", 2).stdout
    report = Report.model_validate_json(Path("out/report.json").read_bytes())
    with Path("kernelwatch.toml").open("a") as settings:
        print(*known_entries(report, causes(report)[0].members), file=settings)
    assert [night(*each).returncode for each in (("3", 2), ("4", 2), ("5", 1))] == [0, 1, 0]
