"""`kernelwatch ui`, in a real browser."""

import re
import subprocess

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import history_paths
from browser import QUIET, log_in, sign_in
from kernelwatch.store import open_store
from services import BIN, AirflowApi, free_port, wait_for


@pytest.fixture
def ui(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text(
        f'bump.allowed_sources = ["{tmp_path}/builds/*"]{history_paths.SETTINGS}'
    )
    history_paths.fill(open_store(str(tmp_path / "store")))
    port = free_port()
    with subprocess.Popen([BIN / "kernelwatch", "ui", "--port", str(port)]) as process:
        try:
            api = AirflowApi(f"http://127.0.0.1:{port}", tmp_path / ".kernelwatch/airflow")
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
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(
            viewport={"width": 1400, "height": 1100}, reduced_motion="reduce"
        )
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        try:
            log_in(page, ui)
            run = trigger_the_bump_form(page, ui, tmp_path / "builds")
            follow_a_task_to_its_report(page, ui, run)
            shared = open_the_history(page, ui)
            sign_out_and_follow_a_link(page, ui, shared)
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
    page.goto(ui.url)
    page.get_by_role("link", name="Kernels").click()
    frame = page.frame_locator("iframe")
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
