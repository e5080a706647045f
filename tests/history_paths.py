"""The main paths through the history, which are the same in Airflow and in a static site."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from impls.trouble import MARKUP
from kernelwatch.results import ErrorMap, GpuLaunch
from kernelwatch.run.result_files import import_results, plan_for_results
from made_up import Nights, by, case, days_ago, result, twice

SETTINGS = f"""
store = "store"
[[known_failures]]
cases = ["sage2.attention/old"]
builds = ["*"]
faults = ["crash"]
reason = "Soon to expire."
expires = {datetime.now(UTC).date() + timedelta(days=5)}
"""
SLOW, WRONG = "sage2.attention/timed/large", "sage2.attention/options/causal"
PAGES = ("index.html", "cases.html", "compare.html?all=1", "bumps.html", "known.html", "cases.html?q=large")


def cases(ms, status):
    launches = [GpuLaunch(name="scan", microseconds=1000 * ms, grid=[4096, 16, 1], block=[128, 1, 1])]
    where = ErrorMap(rows_per_cell=8, heads_per_cell=1, limit=1, cells=[[0] * 47 + [2]] * 2)
    return (
        twice(ms, SLOW, launches=launches),
        case(WRONG, status, error_map=where),
        case(f"sage2.attention/{MARKUP}"),
    )


def fill(store):
    """Seven good nights, two red ones on a new build, and an experiment."""
    nights = Nights(store, start=days_ago(9))

    for _ in range(7):
        nights.judge(*cases(1, "pass"))
    made = [result(*cases(2, "fail"), started=days_ago(age), version="2.3.0") for age in (2, 1)]
    for each in (*made, result(case(WRONG, **by("mine:f")), started=days_ago(1) + timedelta(hours=1))):
        import_results(store, plan_for_results([each], nights.settings), [each])


def walk(view):
    """`view` is a page or a frame that shows the overview."""
    expect(view.locator("#regressions tr", has_text="26 h")).to_have_count(2)
    expect(view.locator("#expiring")).to_contain_text("in 5 days")
    expect(view.locator(".runs tr:visible")).to_have_count(1 + 9)
    view.get_by_label("Show experiments").check()
    expect(view.locator(".runs tr:visible", has_text="experiment")).to_have_count(1)
    view.get_by_label("Show experiments").uncheck()

    view.get_by_label("Find a case").fill("CAUS opt")
    view.get_by_label("Find a case").press("Enter")
    expect(view.locator("#cases tr[data-id]:visible")).to_have_text([re.compile(f"wrong{WRONG}")])
    view.get_by_label("Find a case").fill("")
    expect(view.locator("#cases")).to_contain_text("<script>alert(1)</script>")
    view.get_by_label("Latest result").select_option("slower")
    expect(view.locator("#count")).to_have_text("1 case.")
    shared = view.locator("#share").get_attribute("href")
    view.get_by_role("link", name=SLOW).click()

    time = view.locator("figure", has_text="Time, ms")
    expect(time.locator("a")).to_have_count(9)
    expect(time.locator("text.slower")).to_have_count(2)
    expect(time.locator("line.mark")).to_have_count(1)
    expect(time.locator("path.level")).to_have_attribute("d", re.compile(r"M[\d. ]+H100.0$"))

    view.get_by_role("link", name="Two runs").click()
    expect(view.locator("#comparison")).to_contain_text("0 cases.")
    view.get_by_label("Before").select_option(index=4)
    expect(view.locator("#software")).to_contain_text("sageattention2.2.02.3.0")
    expect(view.locator("#differences tr")).to_have_text([re.compile(x) for x in ("Case", "slower1 → 2 ..2", "wrong")])
    view.get_by_role("link", name=SLOW).click()
    view.locator("figure a").nth(8).click()
    expect(view.locator("h1")).to_contain_text("RED: 1 wrong, 1 slower")
    return shared
