"""A copy of a user's tensors is no more readable than the original, and a connection that is named must exist."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from torch.nn.functional import scaled_dot_product_attention as attend

import kernelwatch
import model_calls
from kernelwatch.settings import Settings
from kernelwatch.settings.targets import Pod
from kernelwatch.support.errors import UsageError
from kernelwatch_airflow.store_access import StoreAccess
from s3_servers import proxy
from services import BIN, process
from services import kernelwatch as command

WRONG = ["--impl", "sage2.attention=impls.attention:causal_sees_next"]


@pytest.fixture
def shared():
    """A folder that every user can enter, as pytest's own are not, with the usual umask."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)
    os.umask(before)


def capture(folder):
    with kernelwatch.capture(folder):
        attend(*model_calls.qkv(), is_causal=True)
    return folder


def modes(folder):
    return {path.stat().st_mode & 0o777 for path in folder.rglob("*.safetensors")}


@pytest.mark.parametrize(
    ("of_folder", "of_file", "of_copy"),
    [(0o700, 0o644, 0o600), (0o755, 0o600, 0o600), (0o755, 0o640, 0o600), (0o755, 0o604, 0o600), (0o755, 0o644, 0o644)],
)
def test_a_pushed_workload_is_private_unless_everybody_could_read_it(shared, of_folder, of_file, of_copy):
    for path in capture(shared / "calls").rglob("*"):
        path.chmod(0o755 if path.is_dir() else of_file)
    (shared / "calls").chmod(of_folder)
    pushed = command("workload", "push", shared / "calls", "--store", shared / "store")
    assert modes(shared / "store") == {of_copy}
    assert command("workload", "show", pushed.stdout.strip(), "--store", shared / "store").returncode == 0


def test_a_capture_is_private_in_a_folder_that_is_not(shared):
    assert {path.stat().st_mode & 0o777 for path in capture(shared).iterdir() if path.is_dir()} == {0o700}


def test_a_saved_failure_is_private_if_its_values_are_the_users(shared):
    own = ["--workload", capture(shared / "calls"), "--case", "*/workload/*", "--save", shared / "own"]
    done = command("check", "sage2", *WRONG, *own, "--case", "sage2.attention/options/causal")
    (seeded,), (private,) = (list((shared / "own").glob(pattern)) for pattern in ("*option*", "*workload*"))
    assert (done.returncode, modes(seeded), modes(private)) == (1, {0o644}, {0o600})

    (readable := private / "tensors.safetensors").chmod(0o644)
    os.link(readable, shared / "held")  # As a reader who had opened it would.
    command("check", "sage2", *WRONG, *own)
    assert (modes(private), readable.samefile(shared / "held")) == ({0o600}, False)


def test_a_missing_connection_to_the_store_is_an_error():
    with pytest.raises(UsageError, match="store_conn_id: Airflow has no connection 'absent'"):
        StoreAccess(Settings(store="s3://bucket/x", store_conn_id="absent"))


@pytest.mark.slow
def test_run_refuses_a_missing_connection_before_any_task(minio):
    store, paths = minio.new_store(), []
    Path("kernelwatch.toml").write_text(f'store = "{store.locate()}"\nstore_conn_id = "absent"')
    with proxy(minio, lambda _, path, __: paths.append(path)) as url:
        done = process(BIN / "kernelwatch", "run", env={"AWS_ENDPOINT_URL": url})
    assert (done.returncode, "Airflow has no connection 'absent'" in done.stderr) == (2, True), done.output
    assert not any("plan.json" in path for path in paths)


@pytest.mark.parametrize(
    ("name", "is_missing"), [(None, False), ("here", False), ("kubernetes_default", True), ("x", True)]
)
def test_a_named_connection_to_kubernetes_must_exist(monkeypatch, name, is_missing):
    from kernelwatch_airflow.operators.pod import missing_connection

    monkeypatch.setenv("AIRFLOW_CONN_HERE", json.dumps({"conn_type": "kubernetes"}))
    problem = missing_connection(Pod(image="i", **{"kubernetes_conn_id": name} if name else {}))
    assert (problem and problem.cause) == ("bad_settings" if is_missing else None)


@pytest.mark.parametrize("alert", [{"kind": "webhook"}, {"kind": "slack"}, {"kind": "email", "to": ["a@example.com"]}])
def test_a_named_connection_for_alerts_must_exist(alert):
    from airflow.sdk.exceptions import AirflowException

    from kernelwatch.alerts.channels import Message
    from kernelwatch.settings.model import Alert
    from kernelwatch_airflow.alerts import notify

    with pytest.raises(AirflowException, match=r"isn't defined|connection is not found"):
        notify({}, Alert(conn_id="absent", **alert), Message(event="test", headline="A test."))
