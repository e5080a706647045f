"""`kernelwatch serve`, and how the embedded Airflow ends. tests/soak has the long version."""

import signal
import socket
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from services import BIN, airflow_states, kernelwatch, process, wait_for
from serving import HOME, Served, reports, started_here, webhook, write_settings

pytestmark = pytest.mark.slow


def test_serve(monkeypatch, tmp_path):
    """One test, since starting Airflow costs as much as a night."""
    monkeypatch.setenv("TMPDIR", str(scratch := Path(tempfile.mkdtemp())))
    now = datetime.now(UTC)
    write_settings("raises_markup", f"{now.minute} {now.hour} * * *")
    with webhook(monkeypatch) as received, Served() as served:
        served.says("kernelwatch_nightly ended RED: 1 wrong")
        served.says(f"The next kernelwatch_nightly is at {now + timedelta(days=1):%Y-%m-%d %H:%M} UTC.")
        assert [message["verdict"] for message in received] == ["regression"]
        one_scheduler_serves_a_home(served)

        api = served.api()
        an_edit_counts_however_soon_after_another(served, api)
        night = a_run_beside_a_night_has_its_own_verdict_and_logs(served, api)
        a_cleared_check_says_that_it_tests_the_old_pin(served, api, night)
        assert [message["recovered"] for message in received] == [[], ["sage2.prepare_v/length/33"]]

        nights = set(Path(".kernelwatch/store/history").iterdir())
        assert api.finished(api.trigger(case_filter="*/mistyped")) == "failed"
        assert (len(received), set(Path(".kernelwatch/store/history").iterdir())) == (2, nights)

        Path("kernelwatch.toml").write_text("schedule = nightly")
        served.says("The edited settings cannot be used")
        assert api.finished(api.trigger()) == "failed"
        assert "not valid TOML" in received[2]["new"][0]
        write_settings("prepare_v")
        assert kernelwatch("status").returncode == 3

        write_settings("hangs_with_a_daemon")
        api.trigger()  # At once: a run never gets settings older than the file's.
        wait_for(Path("hanging").exists, "the check")
        second = api.trigger()
        wait_for(lambda: api.states(second)["plan"] == "success", "a second run")
        assert list(scratch.glob("kernelwatch-*"))
        settings = Path("kernelwatch.toml").read_text()
        Path("kernelwatch.toml").write_text(f'store = "elsewhere"{settings}')  # Too late for these two.
        wait_for(lambda: "elsewhere" in next(HOME.glob("instances/*/request.json")).read_text(), "the edit")
        served.process.kill()
        Path("kernelwatch.toml").write_text(settings)
        wait_for(lambda: not started_here(), "every process to end")

    assert not list(scratch.glob("kernelwatch-*"))
    problems = [str(report.checks[0].problem) for report in reports()[-2:]]
    assert problems == ["killed: `kernelwatch serve` was interrupted"] * 2
    assert airflow_states() == {
        **dict.fromkeys(("run", "check.sage2.local", "gate"), "failed"),
        **dict.fromkeys(("plan", "aggregate", "publish"), "success"),
    }
    assert [message["verdict"] for message in received[2:]] == ["could not tell"] * 2
    assert kernelwatch("status").returncode == 3
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"secret-part" in path.read_bytes()]


def one_scheduler_serves_a_home(served):
    second, ui = (process(BIN / "kernelwatch", command) for command in ("serve", "ui"))
    assert (second.returncode, ui.returncode) == (2, 0)
    assert all(f"is already open at http://127.0.0.1:{served.port}" in each.output for each in (second, ui))


def an_edit_counts_however_soon_after_another(served, api):
    """By default, Airflow drops a change to a DAG that comes within 30 seconds of the last."""
    for target in ("another", "local"):
        served.edit("prepare_v", more=f"targets.{target} = {{}}")
        tasks = api.ask("GET", "dags/kernelwatch_nightly/tasks")["tasks"]
        assert f"check.sage2.{target}" in [task["task_id"] for task in tasks]
    served.says("kernelwatch_nightly has no schedule")


def a_run_beside_a_night_has_its_own_verdict_and_logs(served, api):
    night = api.trigger()
    assert kernelwatch("run", "--impl", "sage2.prepare_v=impls.trouble:abort").returncode == 1
    assert api.finished(night) == "success"
    runs = api.ask("GET", "dags/kernelwatch_nightly/dagRuns")["dag_runs"]
    (run,) = (each for each in runs if each["triggered_by"] == "cli")
    run = f"dags/kernelwatch_nightly/dagRuns/{run['dag_run_id']}"
    assert api.states(run)["check.sage2.local"] == "failed"
    assert "sage2.prepare_v/length/33" in str(api.ask("GET", f"{run}/taskInstances/check.sage2.local/logs/1"))
    assert api.name_of(run) in [report.run for report in reports() if report.overrides]
    on_the_home_page = api.http.get("/ui/dashboard/historical_metrics_data?start_date=2020-01-01T00:00:00Z").json()
    assert on_the_home_page["dag_run_states"]["failed"] == 2  # The scheduled night, and the command's run.
    return night


def a_cleared_check_says_that_it_tests_the_old_pin(served, api, night):
    served.edit("raises_markup")
    again = {"dry_run": False, "only_failed": False, "include_downstream": True, "task_ids": ["check.sage2.local"]}
    api.ask("POST", "dags/kernelwatch_nightly/clearTaskInstances", again | {"dag_run_id": night.rpartition("/")[2]})
    assert api.finished(night) == "success"
    (report,) = (each for each in reports() if each.run == api.name_of(night))
    assert "trigger a new run to test that" in str(report.warnings)
    served.edit("prepare_v")


@pytest.mark.parametrize("home", ["a?b", "a%20b"])
def test_a_home_that_airflow_would_misread_is_refused(home):
    refused = kernelwatch("run", "--set", f"airflow_home={home}")
    assert (refused.returncode, "set airflow_home" in refused.stderr) == (2, True)


def test_ctrl_c_ends_a_run_as_interrupted_and_tells_nobody(monkeypatch):
    write_settings("hangs_with_a_daemon")
    command = ["env", "--default-signal=INT", BIN / "kernelwatch", "run"]  # A background job ignores Ctrl-C.
    with webhook(monkeypatch) as received, subprocess.Popen(command) as run:
        try:
            wait_for(Path("hanging").exists, "the check")
        finally:
            run.send_signal(signal.SIGINT)
    assert (run.returncode, started_here(), received) == (130, [], [])
    assert airflow_states()["run"] == "failed"
    assert "was interrupted" in next(HOME.glob("logs/*/*/task_id=check.*/attempt=1.log")).read_text()
    (report,) = reports()
    shown = kernelwatch("report", "--run", report.run)
    assert shown.returncode == 3
    assert "`kernelwatch run` was interrupted" in shown.stdout
    assert Path(shown.stdout.split()[-1]).exists()
    assert not Path(".kernelwatch/store/history").exists()

    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = process(BIN / "kernelwatch", "serve", "--port", taken.getsockname()[1])
    assert (refused.returncode, "choose another --port" in refused.stderr) == (2, True)
