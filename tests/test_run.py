"""`kernelwatch run`: the real DAG on the embedded Airflow."""

import json
import sqlite3
from pathlib import Path

from services import http_server, kernelwatch

SMALL = "sage2.prepare_v/length/3?,flashkda.fwd/length/1"


def states():
    """Of the latest run and of its tasks, from Airflow's own database."""
    with sqlite3.connect(".kernelwatch/airflow/airflow.db") as database:
        run, state = database.execute("select run_id, state from dag_run order by id desc").fetchone()
        return {"run": state} | dict(
            database.execute("select task_id, state from task_instance where run_id = ?", [run])
        )


def report_of(done):
    page = Path(done.stdout.splitlines()[-1].removeprefix("Report: "))
    return page.read_text(), json.loads(page.with_suffix(".json").read_text())


def test_with_no_gpu_and_no_settings_the_run_is_green_and_says_what_it_did_not_test():
    done = kernelwatch("run")
    assert done.returncode == 0, done.output
    checks = [f"Checking {kernel} on local" for kernel in ("flashkda", "nvfp4", "sage2", "sol")]
    assert sorted(done.stderr.splitlines()) == [*checks, "Starting Airflow"]
    page, report = report_of(done)
    assert done.stdout.splitlines()[0] == report["headline"]
    assert report["headline"].endswith("No GPU kernel was tested.")
    assert f"{report['headline']}</h1>" in page
    assert len(done.stdout.splitlines()) < 24
    assert set(states().values()) == {"success"}
    assert all(sum(case["status"] == "pass" for case in check["cases"]) > 30 for check in report["checks"])
    assert kernelwatch("status").returncode == 0


def test_a_wrong_slot_reds_its_task_and_alerts_once_until_it_recovers(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text(
        'alerts = [{kind = "webhook", conn_id = "hook"}, {kind = "webhook", conn_id = "absent"}]'
    )
    received = []
    with http_server(lambda path, body: (received.append(body), (200, ""))[1]) as url:
        connection = {"AIRFLOW_CONN_HOOK": json.dumps({"conn_type": "http", "host": url})}
        for _ in range(3):
            done = kernelwatch(
                "run", "--case", SMALL, "--impl", "sage2.prepare_v=impls.trouble:raises_markup", env=connection
            )
            assert done.returncode == 1, done.output
        assert states() == {
            **dict.fromkeys(("run", "check.sage2.local", "gate"), "failed"),
            **dict.fromkeys(("plan", "check.flashkda.local", "aggregate", "publish"), "success"),
            **dict.fromkeys(("check.sol.local", "check.nvfp4.local"), "skipped"),
        }
        assert "wrong: sage2.prepare_v/length/33" in done.stdout
        assert "sage2.prepare_v/length/33" in report_of(done)[0]
        assert "\x1b" not in done.stdout
        (alert,) = received
        assert "length/33: ValueError: <script>alert(1)</script> {{ 7*7 }}" in alert["new"][0]

        # The second channel's connection does not exist, and that changes no verdict.
        assert kernelwatch("run", "--case", SMALL, env=connection).returncode == 0
    assert [(alert["new"], alert["recovered"]) for alert in received[1:]] == [([], ["sage2.prepare_v/length/33"])]


def test_a_check_killed_halfway_is_status_3_and_its_finished_cases_reach_the_bucket(minio):
    store = minio.new_store()
    arguments = ("--case", SMALL, "--impl", "sage2.prepare_v=impls.trouble:kills_the_check", "--store", store.locate())
    done = kernelwatch("run", *arguments, env={"AWS_ENDPOINT_URL": minio.url})
    assert done.returncode == 3, done.output
    assert "killed: by signal 9" in done.stdout
    assert (states()["run"], states()["check.sage2.local"], states()["check.flashkda.local"]) == (
        "failed",
        "failed",
        "success",
    )
    (run,) = store.names("runs")
    report = json.loads(store.get(f"runs/{run}/reports/001/report.json"))
    assert [case["status"] for case in report["checks"][0]["cases"]] == ["pass", "pass", "error"]
