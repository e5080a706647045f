"""`kernelwatch ui`, in a real browser."""

import re
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import history_paths
from browser import QUIET, log_in, sign_in
from kernelwatch.store import open_store
from made_up import stored
from services import BIN, AirflowApi, free_port, http_server, wait_for

AIRFLOW_CFG = """
[core]
simple_auth_manager_users = admin:admin,guest:viewer
[api_auth]
jwt_secret = a-secret-for-this-test-only-a-secret-for-this-test-only-a-secret-for
"""


@pytest.fixture
def ui(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text(
        f'bump.allowed_sources = ["{tmp_path}/builds/*"]{history_paths.SETTINGS}'
    )
    history_paths.fill(open_store(str(tmp_path / "store")))
    (home := tmp_path / ".kernelwatch/airflow").mkdir(parents=True)
    (home / "airflow.cfg").write_text(AIRFLOW_CFG)
    port = free_port()
    with subprocess.Popen([BIN / "kernelwatch", "ui", "--port", str(port)]) as process:
        try:
            api = AirflowApi(f"http://127.0.0.1:{port}", home)
            wait_for(lambda: api.ask("GET", "dags")["total_entries"] == 4, "the DAGs to be parsed")
            api.processes = psutil.Process(process.pid).children(recursive=True)
            yield api
        finally:
            process.terminate()
    assert psutil.wait_procs(api.processes, timeout=30)[1] == []


@pytest.mark.slow
def test_the_ui(ui, chromium, tmp_path):
    """One test, since starting Airflow costs more than all of these together."""
    listens_on_loopback_only(ui)
    every_route_needs_a_login_and_stays_in_the_store(ui, tmp_path)
    for side, name in (("base", "stepwise"), ("head", "decay_after_prediction")):
        (tmp_path / "builds" / side).mkdir(parents=True)
        (tmp_path / "builds" / side / "flash_kda.py").write_text(f"from impls.kda import {name} as fwd")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context(viewport={"width": 1400, "height": 1100}, reduced_motion="reduce").new_page()
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        try:
            log_in(page, ui)
            run = trigger_the_bump_form(page, ui, tmp_path / "builds")
            follow_a_task_to_its_report(page, ui, run)
            shared = open_the_history(page, ui)
            sign_out_and_follow_a_link(page, ui, shared)
            the_overview_says_what_will_stop_the_next_night(page, ui, tmp_path)
            the_pages_follow_airflows_theme(page, ui)
            nobody_else_can_settle(page, ui, tmp_path / "store")
            settle_two_reds_and_undo_that(page, ui, tmp_path / "store")
        finally:
            page.screenshot(path=tmp_path / "last.png")


def listens_on_loopback_only(ui):
    listening = [
        each
        for process in ui.processes
        if process.is_running()
        for each in process.net_connections()
        if each.status == "LISTEN"
    ]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def every_route_needs_a_login_and_stays_in_the_store(ui, tmp_path):
    run = max((tmp_path / "store/runs").iterdir()).name
    for path in (
        "",
        "case?id=a",
        "history.js",
        *history_paths.PAGES,
        f"runs/{run}/report.json",
        f"runs/{run}/values.js",
    ):
        assert ui.http.get(f"/kernelwatch/{path}").status_code == 200
        assert httpx.get(f"{ui.url}/kernelwatch/{path}").status_code == 401
    assert ui.http.get("/kernelwatch/openapi.json").status_code == 404
    (tmp_path / "reports/001").mkdir(parents=True)
    (tmp_path / "reports/001/report.json").write_text("outside the store")
    for path in ("%2E%2E/report.json", "..%2F../report.json", f"{run}/..%2F..%2Fplan.json", f"{run}/plan.json"):
        assert ui.http.get(f"/kernelwatch/runs/{path}").status_code in (404, 422)


def trigger_the_bump_form(page, ui, builds):
    page.goto(f"{ui.url}/dags/kernelwatch_bump")
    page.get_by_role("button", name="Trigger").click()
    page.locator("#element_kernel").click()
    page.keyboard.type("flashkda")
    page.keyboard.press("Enter")
    for name, value in {"base": builds / "base", "head": builds / "head", "case_filter": "*/length/33"}.items():
        page.locator(f"#element_{name}").fill(str(value))
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    (run,) = wait_for(lambda: ui.ask("GET", "dags/kernelwatch_bump/dagRuns")["dag_runs"], "the run to be made")
    page.goto("about:blank")  # Drawing a running task's spinner takes a whole core.
    assert ui.finished(f"dags/kernelwatch_bump/dagRuns/{run['dag_run_id']}") == "failed"
    return run["dag_run_id"]


def follow_a_task_to_its_report(page, ui, run):
    page.goto(f"{ui.url}/dags/kernelwatch_bump/runs/{run}/tasks/check.flashkda.local/details")
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.locator("h1")).to_contain_text("RED: 1 wrong")
    expect(page.locator("pre.command")).to_contain_text("kernelwatch compare flashkda")


def open_the_history(page, ui):
    frame = open_kernels(page, ui)
    frame.get_by_role("link", name="Bumps").click()
    expect(frame.locator("#bumps tr").last).to_contain_text(re.compile("red.*flashkda.*builds/base", re.DOTALL))
    frame.get_by_role("link", name="Overview").click()
    return history_paths.walk(frame)


def sign_out_and_follow_a_link(page, ui, shared):
    page.goto(shared)
    page.get_by_role("link", name=history_paths.SLOW).click()
    page.locator("figure a").nth(8).click()
    expect(page.locator("h1")).to_contain_text("RED")
    page.goto(f"{ui.url}/api/v2/auth/logout")
    page.go_back()
    expect(page.locator("body")).to_have_text("This page is behind Airflow's login. Sign in")
    page.goto(shared)
    page.get_by_role("link", name="Sign in").click()
    sign_in(page, ui)
    expect(page.locator("#cases tr[data-id]:visible a")).to_have_text([history_paths.SLOW])


def open_kernels(page, ui):
    page.goto(ui.url)
    page.get_by_role("link", name="Kernels").click()
    return page.frame_locator("iframe")


def the_overview_says_what_will_stop_the_next_night(page, ui, tmp_path):
    def said():
        page.goto(f"{ui.url}/kernelwatch/")
        return page.locator("#next-night").inner_text()

    assert said() == "No night is scheduled in this Airflow."  # `serve` has a schedule, and `ui` has none.
    settings = tmp_path / "kernelwatch.toml"
    sound = settings.read_text()
    ui.ask("PATCH", "dags/kernelwatch_nightly", {"is_paused": True})
    settings.write_text(f"profil = 1\n{sound}")
    assert re.search("kernelwatch_nightly is paused.*settings are broken.*profil", said(), re.DOTALL)
    settings.write_text(sound)
    ui.ask("PATCH", "dags/kernelwatch_nightly", {"is_paused": False})


def the_pages_follow_airflows_theme(page, ui):
    page.emulate_media(color_scheme="null")  # An emulated scheme would override what a frame inherits.
    for theme, paper in (("dark", "rgb(20, 23, 27)"), ("light", "rgb(255, 255, 255)")):
        page.evaluate("theme => localStorage.setItem('theme', theme)", theme)
        frame = open_kernels(page, ui)
        expect(frame.locator("body")).to_have_css("background-color", paper, timeout=10_000)
        frame.locator("#regressions td.date a").first.click()
        expect(frame.locator("h1")).to_contain_text("RED")
        expect(frame.locator("body")).to_have_css("background-color", paper, timeout=10_000)


def next_night():
    """A complete one, under settings that name its kernel alone."""
    settings = Path("kernelwatch.toml").read_text()
    others = "".join(f"kernels.{name}.enabled = false\n" for name in ("flashkda", "sol", "nvfp4"))
    Path("kernelwatch.toml").write_text(others + settings)
    status = stored(*history_paths.cases(2, "fail"), version="2.3.0").returncode
    Path("kernelwatch.toml").write_text(settings)
    return status


def decisions_in(store):
    return sorted(path for folder in ("known", "baselines") for path in (store / folder).rglob("*.json"))


def send_form(page, action, fields):
    """From whatever page is open, as that page's own form would be sent."""
    script = """([action, fields]) => {
        const form = Object.assign(document.createElement("form"), { action, method: "post" });
        for (const [name, value] of Object.entries(fields))
            form.append(Object.assign(document.createElement("input"), { name, value }));
        document.body.append(form);
        form.submit();
    }"""
    with page.expect_navigation() as sent:
        page.evaluate(script, [action, fields])
    return sent.value.status


def refused_to_all_but_the_admins_own_page(page, ui, store, action, fields):
    before, other = decisions_in(store), page.context.browser.new_page()
    other.goto(f"{ui.url}/kernelwatch/")
    assert send_form(other, action, fields) == 401
    other.get_by_role("link", name="Sign in").click()
    sign_in(other, ui, "guest")
    other.wait_for_url(lambda url: "/auth/" not in url)
    other.goto(f"{ui.url}/kernelwatch/known.html")
    expect(other.locator("h1")).to_have_text("Known failures")
    expect(other.locator("form")).to_have_count(0)
    assert send_form(other, action, fields) == 403
    expect(other.locator("body")).to_contain_text("Only a person who may trigger")
    other.close()

    elsewhere = page.context.new_page()  # Another port is the same site, so the admin's cookie goes along.
    with http_server(lambda *_: (200, "")) as url:
        elsewhere.route(url + "/", lambda route: route.fulfill(content_type="text/html", body="<body></body>"))
        elsewhere.goto(url)
        assert send_form(elsewhere, action, fields) == 403
    expect(elsewhere.locator("body")).to_contain_text("not sent from kernelwatch's own page")
    elsewhere.close()
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):  # As plain http to another host would be.
        assert ui.http.post(action, data=fields, headers=origin).status_code == 403
    assert decisions_in(store) == before


def fields_of(form):
    return form.evaluate("form => Object.fromEntries(new FormData(form))")


def nobody_else_can_settle(page, ui, store):
    assert next_night() == 1
    page.goto(f"{ui.url}/kernelwatch/")
    page.locator(".runs td.date a").first.click()
    page.get_by_role("link", name="Settle").click()
    fields = fields_of(page.locator("form").first) | {"why": "a reason"}
    refused_to_all_but_the_admins_own_page(page, ui, store, page.url, fields)
    assert "frame-ancestors 'self'" in ui.http.get(page.url).headers["content-security-policy"]


def settle_two_reds_and_undo_that(page, ui, store):
    frame = open_kernels(page, ui)
    frame.locator(".runs td.date a").first.click()
    frame.locator("details.problem > summary").first.click()
    frame.get_by_role("link", name="Accept it, or mark it as known").first.click()
    for case, button in ((history_paths.SLOW, "Accept for good"), (history_paths.WRONG, "Mark as known")):
        section = frame.locator("section", has_text=case)
        section.get_by_label("Reason").fill("<b>meant</b>")
        section.get_by_role("button", name=button).click()
        expect(section).to_contain_text("This is settled")
    assert next_night() == 0

    frame.get_by_role("link", name="Known and accepted").click()
    marked = frame.locator("#known tr", has_text=history_paths.WRONG)
    expect(marked).to_contain_text(re.compile(r"covers 1 case.*<b>meant</b> \(admin, 20", re.DOTALL))
    for action, form in (("undo-known", marked), ("renew", marked), ("undo-accepted", frame.locator("#accepted"))):
        fields, headers = fields_of(form.locator("form")), {"Sec-Fetch-Site": "same-site"}
        assert ui.http.post(f"/kernelwatch/{action}", data=fields, headers=headers).status_code == 403
    frame.locator("#known tr", has_text="Soon to expire").get_by_role("button", name="Renew").click()
    expect(frame.locator("#known")).to_contain_text("renewed by admin")
    marked.get_by_role("button", name="Undo").click()
    expect(marked).to_have_count(0)
    frame.locator("#accepted").get_by_role("button", name="Undo").click()
    expect(frame.locator("#changes tr", has_text="admin")).to_have_count(5)
    assert next_night() == 1
    frame.get_by_role("link", name="Overview").click()
    expect(frame.locator("#regressions .badge")).to_have_count(2)
