"""`kernelwatch run`: the real DAG on the embedded Airflow. test_installed.py has the green run."""

import json
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from services import airflow_states, http_server, kernelwatch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("two nights")]

OLD_RUN = "runs/20200101T020000Z-aaaaaaaa"
SETTINGS = """
store = "{store}"
prune_older_than = "90d"
alerts = [{{kind = "webhook", conn_id = "hook"}}, {{kind = "webhook", conn_id = "absent"}}]
kernels.sage2.impl.prepare_v = "{prepare_v}"
kernels.flashkda.impl.fwd = "{fwd}"
"""


def logs_exist():
    """Where the UI will look for each task's."""
    home = Path(".kernelwatch/airflow")
    with sqlite3.connect(home / "airflow.db") as database:
        tasks = database.execute("select dag_id, run_id, task_id, try_number from task_instance")
        return [(home / "logs/dag_id={}/run_id={}/task_id={}/attempt={}.log".format(*row)).exists() for row in tasks]


@pytest.fixture(scope="module")
def nights(minio, tmp_path_factory):
    """Sage2 is wrong on the first night. On the second it is right, and FlashKDA's check is killed."""
    store, received, made = minio.new_store(), [], []
    with (
        pytest.MonkeyPatch.context() as patch,
        http_server(lambda _, body: (received.append(body), (200, ""))[1]) as url,
    ):
        folder = tmp_path_factory.mktemp("nights")
        patch.chdir(folder)
        store.put(f"{OLD_RUN}/reports/001/report.html", b"a page")
        variables = {"AIRFLOW_CONN_HOOK": json.dumps({"conn_type": "http", "host": url}), "AWS_ENDPOINT_URL": minio.url}
        for prepare_v, fwd in (("raises_markup", "right_fwd"), ("prepare_v", "fwd_that_kills_the_check")):
            functions = {"prepare_v": f"impls.trouble:{prepare_v}", "fwd": f"impls.trouble:{fwd}"}
            (folder / "kernelwatch.toml").write_text(SETTINGS.format(store=store.locate(), **functions))
            done = kernelwatch("run", "--case", "sage2.prepare_v/length/3?,flashkda.fwd/length/3?", env=variables)
            revision = RunFolder(store, max(store.names("runs"))).latest_report()
            assert revision, done.output
            report, page = read_report(store, revision), store.get(f"{revision}/report.html").decode()
            seen = {"states": airflow_states(), "has_log": logs_exist(), "alerts": received[:]}
            seen["left_of_old_run"] = [each.key for each in store.objects(OLD_RUN)]
            made.append(SimpleNamespace(done=done, report=report, page=page, **seen))
            received.clear()
    return made


def test_a_wrong_function_reds_its_own_task_and_the_gate(nights):
    wrong = nights[0]
    assert wrong.done.returncode == 1, wrong.done.output
    assert wrong.states == {
        **dict.fromkeys(("run", "check.sage2.local", "gate"), "failed"),
        **dict.fromkeys(("plan", "check.flashkda.local", "aggregate", "publish"), "success"),
        **dict.fromkeys(("check.sol.local", "check.nvfp4.local"), "skipped"),
    }
    assert "wrong (new): sage2.prepare_v/length/33" in wrong.done.stdout
    assert "sage2.prepare_v/length/33" in wrong.page
    assert "\x1b" not in wrong.done.stdout
    assert wrong.has_log == [True] * 8


def test_a_check_killed_halfway_is_status_3_and_its_finished_cases_reach_the_bucket(nights):
    killed = nights[1]
    assert killed.done.returncode == 3, killed.done.output
    assert "killed: by signal 9" in killed.done.stdout
    states = [killed.states[name] for name in ("run", "check.sage2.local", "check.flashkda.local")]
    assert states == ["failed", "success", "failed"]
    assert [case.status for case in killed.report.checks[1].cases] == ["pass", "error"]


def test_a_channel_hears_of_a_problem_and_its_recovery_though_another_channel_is_broken(nights):
    (first,), (second,) = (night.alerts for night in nights)
    assert "length/33: ValueError: <script>alert(1)</script> {{ 7*7 }}" in first["new"][0]
    assert (second["new"], second["recovered"]) == (
        ["error: flashkda on local: killed: by signal 9; it had got as far as flashkda.fwd/length/33"],
        ["sage2.prepare_v/length/33"],
    )
    assert [night.states["publish"] for night in nights] == ["success", "success"]


def test_a_night_prunes_if_the_settings_ask(nights):
    assert nights[0].left_of_old_run == [f"{OLD_RUN}/pruned.json"]
