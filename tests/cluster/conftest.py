"""A real Airflow that launches pods under the shipped role. Nothing here skips: what is missing fails."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest

from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from s3_servers import proxy, self_signed
from services import BIN, REPOSITORY, AirflowApi, Minio, end_group, free_port, http_server, wait_for

OTHER_SECRET = "other-secret-93ab61d0"
TWO_CASES = "sage2.prepare_v/length/32,sage2.prepare_v/length/33"


def kubectl(*arguments, stdin=None):
    done = subprocess.run(["kubectl", "-n", "kernelwatch", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Deployment:
    two_cases = TWO_CASES
    secrets = (Minio.PASSWORD, Minio.USER, OTHER_SECRET)
    kubectl = staticmethod(kubectl)

    def __init__(self, home, minio, tls):
        self.home, self.minio, self.services = home, minio, {}
        self.host = minio.address.rpartition(":")[0]
        self.asked = queue.Queue()
        self.order = lambda target, attempt: "pass"
        self.released = threading.Event()
        self.port = free_port()
        self.variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "KUBECONFIG"))
        }
        connection = {
            "conn_type": "aws",
            "login": minio.USER,
            "password": minio.PASSWORD,
            "extra": {"endpoint_url": minio.url},
        }
        self.variables |= {
            "AIRFLOW_HOME": str(home),
            "AWS_EC2_METADATA_DISABLED": "true",
            "KERNELWATCH_SETTINGS": str(home / "kernelwatch.toml"),
            "AIRFLOW_CONN_STORE": json.dumps(connection),
            "AIRFLOW_CONN_TLS_STORE": json.dumps(connection | {"extra": tls}),
            "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(
                {"conn_type": "kubernetes", "extra": {"kube_config_path": str(home / "kubeconfig")}}
            ),
        }
        options = {
            "CORE__DAGS_FOLDER": REPOSITORY / "dags",
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": 0,  # Or a test would get the DAG of a quick one before it.
            "CORE__PARALLELISM": 4,
            "CORE__DAGBAG_IMPORT_TIMEOUT": 200,
            "API__HOST": "127.0.0.1",
            "API__PORT": self.port,
            "API__BASE_URL": f"http://127.0.0.1:{self.port}",
            "SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": 15,
            "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": 5,
            "TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": 15,
        }
        self.variables |= {f"AIRFLOW__{name}": str(value) for name, value in options.items()}

    def respond(self, path, _):
        """A pod in the middle of its check is asking what to do."""
        _, _, target, attempt = path.split("/")
        self.asked.put((target, int(attempt)))
        return 200, self.order(target, int(attempt))

    def hold(self, target, attempt):
        self.released.wait(300)
        return "pass"

    def airflow(self, *arguments):
        output = self.home / "commands.txt"
        if "commands" not in self.services:
            with output.open("ab") as log:
                self.services["commands"] = subprocess.Popen(
                    [sys.executable, "-P", Path(__file__).with_name("warm_airflow.py")],
                    env=self.variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    start_new_session=True,
                )
        print(*arguments, file=self.services["commands"].stdin, flush=True)
        assert self.services["commands"].stdout.readline() == "0\n", output.read_text()

    def start(self, *names):
        for name in names:
            command = [BIN / "airflow", name, *["--skip-serve-logs"] * (name != "api-server")]
            with (self.home / f"{name}.out").open("ab") as log:
                self.services[name] = subprocess.Popen(
                    command, env=self.variables, stdout=log, stderr=log, start_new_session=True
                )

    def kill(self, *names):
        import psutil

        for name in names:
            process = self.services.pop(name)
            children = psutil.Process(process.pid).children(recursive=True)
            end_group(process)
            for child in children:
                if child.is_running():
                    child.kill()

    def target(self, deadline_seconds=600, command=None, **pod):
        template = {"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"from": "template"}}}
        mounts = [{"name": "scenario", "mountPath": "/scenario"}, {"name": "scratch", "mountPath": "/scratch"}]
        template["spec"] = {
            "containers": [{"name": "base", "volumeMounts": mounts} | ({"command": command} if command else {})],
            "volumes": [
                {"name": "scenario", "configMap": {"name": "scenario"}},
                {"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}},
            ],
        }
        path = self.home / f"template-{uuid.uuid4().hex}.json"
        path.write_text(json.dumps(template))
        defaults = {
            "image": os.environ["KERNELWATCH_TEST_IMAGE"],
            "image_pull_policy": os.environ["KERNELWATCH_TEST_PULL_POLICY"],
            "gpus": 0,
            "cpu": "10m",
            "memory": "1Gi",
            "store_secret": "store",
            "secret_env": {"OTHER": {"secret": "other", "key": "value"}},
            "env": {"PYTHONPATH": "/scenario", "CONTROL_URL": self.control_url, "AWS_EC2_METADATA_DISABLED": "true"},
            "template": str(path),
            "poll_seconds": 2,
            "retries": 1,
            "retry_delay_seconds": 0,
        }
        return {"deadline_seconds": deadline_seconds, "pod": defaults | pod}

    def configure(self, targets, scripted=True, **more):
        """New settings, with a store of their own."""
        self.store = self.minio.new_store()
        self.asked, self.released = queue.Queue(), threading.Event()
        settings = {"store": self.store.locate(), "store_conn_id": "store", "profile": "quick", "schedule": ""}
        settings |= {"case_timeout_seconds": 900, "targets": targets} | more
        if scripted:
            off = {name: {"enabled": False} for name in ("flashkda", "sol", "nvfp4")}
            settings["kernels"] = off | {"sage2": {"impl": {"prepare_v": "scenario:prepare_v"}}}
        (self.home / "kernelwatch.toml").write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
        )
        self.airflow("dags", "reserialize")

    def report(self, run):
        return read_report(self.store, RunFolder(self.store, self.api.name_of(run)).latest_report())

    def task_log(self, run, task):
        _, dag, _, run_id = run.split("/")
        return "".join(
            path.read_text()
            for path in sorted(self.home.glob(f"logs/dag_id={dag}/run_id={run_id}/task_id={task}/*.log"))
        )

    def pods(self):
        return json.loads(kubectl("get", "pods", "-o", "json"))["items"]

    def expect_no_pods(self):
        wait_for(lambda: not self.pods(), "the pods to be gone", 60)


def _launcher_kubeconfig():
    admin = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    admin["users"][0]["user"] = {"token": kubectl("create", "token", "kernelwatch-launcher", "--duration=2h").strip()}
    return json.dumps(admin)


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    host = os.environ.get("KERNELWATCH_TEST_HOST")
    assert host and os.environ.get("KUBECONFIG") and os.environ.get("KERNELWATCH_TEST_IMAGE"), (
        "see test-cluster in the Makefile"
    )
    kubectl("apply", "-f", str(REPOSITORY / "docker/kubernetes/rbac.yaml"))
    keys = (f"--from-literal=AWS_ACCESS_KEY_ID={Minio.USER}", f"--from-literal=AWS_SECRET_ACCESS_KEY={Minio.PASSWORD}")
    for made in (
        ("secret", "generic", "store", *keys),
        ("secret", "generic", "other", f"--from-literal=value={OTHER_SECRET}"),
        ("configmap", "scenario", f"--from-file={Path(__file__).with_name('scenario.py')}"),
    ):
        kubectl("apply", "-f", "-", stdin=kubectl("create", *made, "--dry-run=client", "-o", "json"))

    home = tmp_path_factory.mktemp("airflow")
    (home / "kubeconfig").write_text(_launcher_kubeconfig())
    (home / "kernelwatch.toml").write_text('schedule = ""')
    pem = self_signed(home, host)
    with (
        Minio(shutil.which("minio"), tmp_path_factory.mktemp("minio"), host) as minio,
        proxy(minio, host=host, pem=pem) as tls_url,
    ):
        deployed = Deployment(home, minio, {"endpoint_url": tls_url, "verify": str(pem)})
        with http_server(deployed.respond, host) as deployed.control_url:
            try:
                deployed.airflow("db", "migrate")
                deployed.start("api-server", "scheduler", "triggerer")
                deployed.api = AirflowApi(f"http://127.0.0.1:{deployed.port}", home)
                yield deployed
            finally:
                deployed.released.set()
                deployed.kill(*deployed.services)
                kubectl("delete", "pods", "--all", "--wait=false")
