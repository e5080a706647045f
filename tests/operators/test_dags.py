import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from services import REPOSITORY

PARSE = """
import json, runpy, sys
import airflow.sdk, airflow.providers.cncf.kubernetes.operators.pod
touched = []
watched = ("socket.connect", "socket.getaddrinfo", "sqlite3.connect")
sys.addaudithook(lambda event, arguments: event in watched and touched.append(event))
dags = [runpy.run_path(path)["dag"] for path in sys.argv[1:]]
print(json.dumps({
    "touched": touched + [name for name in ("torch", "triton", "boto3", "matplotlib") if name in sys.modules],
    "dags": {dag.dag_id: {
        "schedule": dag.schedule, "catchup": dag.catchup, "params": list(dag.params),
        "leaves": [task.task_id for task in dag.leaves],
        "tasks": {t.task_id: [type(t).__name__, t.pool, getattr(t, "deferrable", None)] for t in dag.tasks},
        "templated": [field for task in dag.tasks for field in task.template_fields],
        "undocumented": [task.task_id for task in dag.tasks if not task.doc_md],
        "assets": [asset.name for task in dag.tasks for asset in task.outlets],
    } for dag in dags},
}))
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    settings = (
        REPOSITORY / "docker/kubernetes/kernelwatch.toml"
    ).read_text() + "\n[targets.desk]\nkernels = ['sol', 'sage2']\n"
    settings += "[kernels.nvfp4]\nwatch = 'comfy-kitchen'\n"
    (folder / "kernelwatch.toml").write_text(settings)
    command = [sys.executable, "-c", PARSE, *sorted((REPOSITORY / "dags").glob("*.py"))]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"AIRFLOW_HOME": str(folder)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_parsing_touches_no_torch_network_store_or_database(parsed):
    assert parsed["touched"] == []


def test_each_kernel_and_target_has_a_task_and_the_gate_is_last(parsed):
    nightly, bump = parsed["dags"]["kernelwatch_nightly"], parsed["dags"]["kernelwatch_bump"]
    assert (nightly["schedule"], nightly["catchup"], bump["schedule"]) == ("0 2 * * *", False, None)
    assert nightly["params"] == ["kernels", "profile", "case_filter"]
    assert bump["params"] == ["kernel", "head", "base", "head_python", "base_python", "image", "profile", "case_filter"]
    assert nightly["assets"] == ["kernelwatch_nightly_report"]
    hunt = parsed["dags"]["kernelwatch_hunt"]
    assert (hunt["schedule"], hunt["params"]) == ("0 6 * * 0", ["kernels", "profile", "seconds", "seed"])
    assert hunt["assets"] == ["kernelwatch_hunt_report"]
    for dag in (nightly, bump, hunt):
        assert (dag["leaves"], dag["undocumented"], len(dag["tasks"])) == (["gate"], [], 10)
        assert dag["tasks"]["check.sol.h100"] == ["GpuKernelPodOperator", "kernelwatch_gpu", True]
        assert dag["tasks"]["check.sol.desk"] == ["LocalKernelOperator", "default_pool", None]


def test_each_watched_kernel_has_a_task_that_renders_no_template(parsed):
    watch = parsed["dags"]["kernelwatch_watch"]
    assert (watch["schedule"], watch["catchup"], watch["undocumented"]) == ("0 4 * * *", False, [])
    assert (list(watch["tasks"]), watch["templated"]) == (["nvfp4"], [])


@pytest.mark.parametrize(
    ("service", "executor", "forks"),
    [
        ("scheduler", "LocalExecutor", True),
        ("dag-processor", "CeleryExecutor", True),
        ("scheduler", "CeleryExecutor", False),
        ("triggerer", "LocalExecutor", False),
    ],
)
def test_only_a_service_that_forks_imports_for_its_tasks(monkeypatch, service, executor, forks):
    from kernelwatch_airflow.plugin import KernelwatchPlugin

    (listener,), imported = KernelwatchPlugin.listeners, []
    monkeypatch.setattr(listener, "import_module", imported.append)
    monkeypatch.setattr(sys, "argv", ["airflow", service])
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executor)
    listener.on_starting(None)
    assert ("kernelwatch_airflow.operators.pod" in imported) == forks
    assert all(map(find_spec, imported))
