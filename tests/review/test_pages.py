"""The static history and the report, in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

import history_paths
from browser import QUIET
from kernelwatch.history.timeline import tag_of
from kernelwatch.store import open_store
from services import kernelwatch

pytestmark = pytest.mark.xdist_group("pages")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    (folder / "kernelwatch.toml").write_text(history_paths.SETTINGS)
    history_paths.fill(open_store(str(folder / "store")))
    done = kernelwatch("history", "--settings", folder / "kernelwatch.toml", "--html", folder / "site")
    assert done.returncode == 0, done.output
    return folder / "site"


@pytest.fixture
def page(chromium, site):
    with sync_playwright() as playwright:
        page, troubles = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(), []
        page.on("request", lambda each: each.url.startswith((site.as_uri(), "data:")) or troubles.append(each.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda each: troubles.append(each))
        yield page
        assert troubles == []


def red_report(site):
    return sorted(site.glob("runs/*/report.html"))[-2]


def test_the_main_paths_work_from_a_disk_and_a_link_shows_what_its_sender_saw(page, site):
    page.goto((site / "index.html").as_uri())
    page.goto(history_paths.walk(page))
    expect(page.locator("#cases tr[data-id]:visible a")).to_have_text([history_paths.SLOW])


def test_every_page_fits_a_phone_and_has_a_dark_mode(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for name in (*history_paths.PAGES, f"case-{tag_of(history_paths.SLOW)}.html", red_report(site).relative_to(site)):
        page.goto(f"{site.as_uri()}/{name}")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        widths = page.evaluate(
            "[...document.querySelectorAll('html, table:not(.nights)')].map(each => each.scrollWidth)"
        )
        assert max(widths) <= 360, name
        expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 27)")


def test_the_keyboard_reaches_a_command_and_the_error_map_names_its_axes(page, site):
    page.goto(red_report(site).as_uri())
    page.locator("details.problem > summary").first.focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("pre.command:focus")).to_contain_text("kernelwatch check sage2")
    expect(page.locator("table.map th")).to_contain_text(["head 0", "head 1", "rows", "384"])
