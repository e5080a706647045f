"""Real servers and the real command, for tests to use."""

import io
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import httpx
import pytest

from kernelwatch.cli import execute
from kernelwatch.store import open_store

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[1]


class Finished(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


def kernelwatch(*arguments, env=None):
    """The command, in this process, which saves importing torch again for each test."""
    with (
        patch.dict(os.environ, env or {}),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ended,
    ):
        execute(list(map(str, arguments)))
    return Finished(int(ended.value.code or 0), out.getvalue(), err.getvalue())


def process(*command, env=None):
    """For what needs a process of its own: another environment's kernelwatch, or a script."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}), timeout=600
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def airflow_states():
    """Of the embedded Airflow's latest run and of its tasks, from its own database."""
    with sqlite3.connect(".kernelwatch/airflow/airflow.db") as database:
        run, state = database.execute("select run_id, state from dag_run order by id desc").fetchone()
        tasks = database.execute("select task_id, state from task_instance where run_id = ?", [run])
        return {"run": state} | dict(tasks)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def end_group(leader, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, number)
    leader.wait()


class Minio:
    USER, PASSWORD = "test-access-key", "test-secret-4f1c9e77"

    def __init__(self, program, folder, host="127.0.0.1"):
        self.address = f"{host}:{free_port()}"
        self.url = f"http://{self.address}"
        self._command = [program, "server", str(folder), "--address", self.address, "--quiet"]

    def __enter__(self):
        import boto3  # The GPU tests run on machines without it.

        self.start()
        self.client = boto3.client("s3", endpoint_url=self.url)
        self.client.create_bucket(Bucket="bucket")
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        variables = {
            "MINIO_ROOT_USER": self.USER,
            "MINIO_ROOT_PASSWORD": self.PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self._process = subprocess.Popen(
            self._command, env=os.environ | variables, stdout=subprocess.DEVNULL, start_new_session=True
        )
        wait_for(lambda: answers(f"{self.url}/minio/health/cluster"), "MinIO")

    def stop(self):
        end_group(self._process)

    def new_store(self):
        return open_store(f"s3://bucket/{uuid.uuid4().hex}", self.url)


@contextmanager
def http_server(respond, host="127.0.0.1"):
    """`respond(path, json)` gives a status and a body, and then any headers as pairs."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text, *headers = respond(self.path, json.loads(body) if body else None)
            with suppress(OSError):
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()


class AirflowApi:
    def __init__(self, url, home):
        self.url = url
        wait_for(lambda: answers(f"{url}/api/v2/version"), "Airflow's API server")
        self.passwords = json.loads((home / "simple_auth_manager_passwords.json.generated").read_text())
        self.password = self.passwords["admin"]
        token = httpx.post(
            f"{url}/auth/token", json={"username": "admin", "password": self.password}, timeout=60
        ).json()
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {token['access_token']}"}, timeout=120
        )

    def ask(self, method, path, body=None):
        reply = self.http.request(method, f"/api/v2/{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def trigger(self, dag="kernelwatch_nightly", **conf):
        run = self.ask(
            "POST", f"dags/{dag}/dagRuns", {"logical_date": None, "dag_run_id": uuid.uuid4().hex, "conf": conf}
        )
        return f"dags/{dag}/dagRuns/{run['dag_run_id']}"

    def tasks(self, run):
        return {task["task_id"]: task for task in self.ask("GET", f"{run}/taskInstances?limit=100")["task_instances"]}

    def states(self, run):
        return {name: task["state"] for name, task in self.tasks(run).items()}

    def finished(self, run, seconds=600):
        def state():
            time.sleep(1)
            return (found := self.ask("GET", run)["state"]) in ("success", "failed") and found

        try:
            return wait_for(state, f"{run} to finish", seconds)
        finally:
            print(run, self.states(run))  # Shown if the test fails, when Airflow may be long gone.

    def name_of(self, run):
        """kernelwatch's own name for the run, from the gate's link."""
        return self.ask("GET", f"{run}/taskInstances/gate/links")["extra_links"]["Report"].split("/")[-2]
