"""The watch and bump DAGs' own tasks, on real builds. The test stands in for the scheduler alone."""

import runpy
import sys
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelwatch.results import Cause, Ending, Problem
from services import REPOSITORY, http_server, kernelwatch, process
from upstreams import Index, Remote, repackaged

ALERT = "alerts = [{kind = 'webhook', url_env = 'HOOK'}]"
COMFY_KITCHEN = f"""{ALERT}
kernels.nvfp4 = {{source = "comfy-kitchen==0.1.5", watch = "comfy-kitchen"}}
bump.allowed_sources = ["comfy-kitchen==*"]
skip = [{{cases = ["*[!s]", "*[!w]s", "nvfp4.quantize_into/*"], reason = "The few that end in 'rows' will do."}}]
"""


@pytest.fixture
def received(monkeypatch):
    messages = []
    with http_server(lambda _, body: (messages.append(body), (200, ""))[1]) as url:
        monkeypatch.setenv("HOOK", url)
        yield messages


def dag(name):
    return runpy.run_path(str(REPOSITORY / f"dags/kernelwatch_{name}.py"))["dag"]


def watch_once():
    """As in an Airflow that is new, and remembers no run. Returns the params of the bump that it ran, if any."""
    from airflow.sdk.exceptions import DagRunTriggerException

    (task,) = dag("watch").tasks
    instance = SimpleNamespace(get_dr_count=lambda *_, **__: 0, get_dag=lambda _: SimpleNamespace(is_paused=False))
    try:
        return task.execute({"ti": instance})
    except DagRunTriggerException as trigger:
        assert (trigger.trigger_dag_id, trigger.logical_date) == ("kernelwatch_bump", None)
        run_bump(trigger.dag_run_id, trigger.conf)
        return trigger.conf


def run_bump(run_id, params):
    from kernelwatch_airflow.operators.check import CheckTask

    bump, xcoms = dag("bump"), {}
    context = {
        "dag_run": SimpleNamespace(dag_id=bump.dag_id, run_id=run_id, run_after=datetime.now(UTC)),
        "params": params,
        "ti": SimpleNamespace(xcom_pull=lambda task_ids: xcoms[task_ids]),
        "outlet_events": defaultdict(SimpleNamespace),
    }
    bump.get_task("plan").execute(context)
    check = CheckTask.open(bump.get_task("plan").settings, context, params["kernel"], "local")
    attempt = check.new_attempt()
    kernelwatch(*check.arguments(attempt))  # Here, where torch is imported already.
    attempt.write_ending(Ending(problem=Problem(cause=Cause.COMPLETED)))
    for step in ("aggregate", "publish"):
        xcoms[step] = bump.get_task(step).execute(context)


def test_each_release_gets_one_run_and_one_message_and_a_wrong_one_is_not_safe(received, monkeypatch):
    from airflow.sdk.exceptions import AirflowFailException

    for release in ("0.1.4", "0.1.5", "0.2.8"):
        process(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", "wheels", f"comfy-kitchen=={release}")
    wrong, pinned, right = sorted(Path("wheels").absolute().iterdir())
    Path("kernelwatch.toml").write_text(COMFY_KITCHEN)
    with Index() as index:
        index.become_pips(monkeypatch)
        index.wheels = [wrong, pinned, right]
        assert [watch_once()["head"], watch_once()] == ["comfy-kitchen==0.2.8", None]
        index.wheels.append(repackaged(wrong, "0.2.9"))
        assert watch_once()["head"] == "comfy-kitchen==0.2.9"
    with pytest.raises(AirflowFailException, match="COULD NOT LOOK"):
        watch_once()
    safe, unsafe = received
    assert (safe["event"], safe["verdict"], safe["new"]) == ("watch", "green", [])
    assert (
        safe["headline"] == "nvfp4: comfy-kitchen==0.2.8 is safe to take, as far as a run with no GPU kernel can tell."
    )
    assert safe["scope"][0].startswith("Compared with comfy-kitchen==0.1.5 on cpu.")
    assert all(words in " ".join(safe["scope"]) for words in ("skipped by the settings", "Speed was not compared"))
    assert unsafe["headline"] == "nvfp4: comfy-kitchen==0.2.9 is NOT safe to take."
    assert "small-rows" in unsafe["new"][0]


def test_a_branchs_new_commit_is_checked_out_and_tried(received, tmp_path):
    remote = Remote(tmp_path / "remote")
    pin, tip = (remote.commit(f"from impls.kda import stepwise as fwd  # {number}") for number in range(2))
    Path("kernelwatch.toml").write_text(f"""{ALERT}
        kernels.flashkda = {{source = "{remote.url}@{pin}", watch = "{remote.url}@main"}}
        bump.allowed_sources = ["{remote.url}@*"]
        skip = [{{cases = ["*[!3]", "*[!3]3"], reason = "One length will do."}}]
    """)
    watch_once()
    assert [(each["head"], each["verdict"]) for each in received] == [(f"{remote.url}@{tip}", "green")]


def test_the_dag_parses_with_nothing_watched():
    watch = dag("watch")
    assert (watch.tasks, watch.schedule) == ([], None)
