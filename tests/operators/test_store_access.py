"""What an Airflow connection says must hold in the check that its task starts."""

import json
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest

from kernelwatch.settings import Settings
from kernelwatch.settings.targets import Pod
from kernelwatch.store import open_store
from kernelwatch.store.variables import RELAY_TOKEN_VARIABLE, RELAY_URL_VARIABLE
from kernelwatch.support.errors import StoreError
from kernelwatch.support.redaction import redact
from kernelwatch_airflow.operators.pod_spec import pod_manifest
from kernelwatch_airflow.store_access import StoreAccess
from s3_servers import proxy, self_signed

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


@pytest.fixture
def connect(minio, monkeypatch):
    def connect(**extra):
        connection = {"conn_type": "aws", "login": minio.USER, "password": minio.PASSWORD, "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(connection))
        return StoreAccess(Settings(store=minio.new_store().locate(), store_conn_id="store"))

    return connect


def store_of_its_check(access):
    with patch.dict(os.environ, access.address_variables() | access.credential_variables()):
        return open_store(access.open().locate())


@pytest.mark.parametrize("verify", [False, "server.pem"])
def test_a_check_verifies_as_its_connection_does(minio, connect, tmp_path, verify):
    with proxy(minio, pem=self_signed(tmp_path, "127.0.0.1")) as url:
        access = connect(endpoint_url=url, verify=verify)
        assert store_of_its_check(access).put("key", b"data")
        assert access.open().get("key") == b"data"


def test_a_check_verifies_by_default(minio, connect, tmp_path):
    with (
        proxy(minio, pem=self_signed(tmp_path, "127.0.0.1")) as url,
        pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        store_of_its_check(connect(endpoint_url=url)).get("key")


def pod_for(access, **pod):
    variables = access.address_variables()
    manifest = pod_manifest(
        Pod(image="i", **pod), name="n", image="i", arguments=[], variables=variables, deadline_seconds=9
    )
    return manifest, {each["name"]: each.get("value") for each in manifest["spec"]["containers"][0]["env"]}


def test_a_pod_gets_the_certificates_and_no_key(connect, tmp_path):
    pem = self_signed(tmp_path, "127.0.0.1")
    manifest, variables = pod_for(connect(endpoint_url="https://store.invalid", verify=str(pem)))
    (certificate,) = manifest["metadata"]["annotations"].values()
    assert ("PRIVATE KEY" in pem.read_text(), "PRIVATE KEY" in json.dumps(manifest)) == (True, False)
    assert certificate in pem.read_text()
    assert variables["AWS_CA_BUNDLE"] == manifest["spec"]["containers"][0]["volumeMounts"][-1]["mountPath"] + "/ca.pem"


@pytest.mark.parametrize(
    ("verify", "pod", "expected"),
    [
        (False, {}, {"KERNELWATCH_STORE_VERIFY": "false"}),
        (False, {"store_endpoint_url": "https://other.invalid"}, {}),
        (False, {"env": {"AWS_CA_BUNDLE": "/own.pem"}}, {"AWS_CA_BUNDLE": "/own.pem"}),
        ("server.pem", {"store_endpoint_url": "https://other.invalid"}, {}),
        ("absent.pem", {}, {}),
        ("huge.pem", {}, {}),
    ],
)
def test_a_pod_keeps_its_own_trust(connect, tmp_path, verify, pod, expected):
    (tmp_path / "huge.pem").write_text(self_signed(tmp_path, "127.0.0.1").read_text() * 1000)
    manifest, variables = pod_for(connect(endpoint_url="https://store.invalid", verify=verify), **pod)
    assert {name: value for name, value in variables.items() if name.endswith(("VERIFY", "BUNDLE"))} == expected
    assert "annotations" not in manifest["metadata"]


@contextmanager
def token_service():
    """Issues the keys of its `generation`, for so short a time that boto3 renews them at once."""
    state = SimpleNamespace(generation=1, up=True)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys = {
                "AccessKeyId": f"generation-{state.generation}",
                "SecretAccessKey": f"role-secret-{state.generation}",
                "SessionToken": f"role-token-{state.generation}",
                "Expiration": (datetime.now(UTC) + timedelta(minutes=1)).isoformat(),
            }
            fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            granted = f"<R><AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult></R>"
            self.send_response_only(200 if state.up else 403)
            self.end_headers()
            self.wfile.write(granted.encode() if state.up else b"<R><Error><Code>AccessDenied</Code></Error></R>")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()


@pytest.fixture
def role(minio, connect):
    def refuse_old_keys(method, path, headers):
        current = f"Credential=generation-{service.generation}/" in headers["Authorization"]
        return None if current else (400, "ExpiredToken")

    with token_service() as service, proxy(minio, refuse_old_keys) as url:
        endpoints = {"s3": {"endpoint_url": url}, "sts": {"endpoint_url": service.url}}
        arn = "arn:aws:iam::000000000000:role/test"
        yield connect(role_arn=arn, region_name="us-east-1", service_config=endpoints), service


def test_a_check_outlasts_the_credentials_that_it_started_with(role):
    access, service = role
    store = store_of_its_check(access)
    for service.generation in (1, 2, 3):
        assert store.put(f"key-{service.generation}", b"")
    assert access.open().get("key-3") == b""


def test_credentials_that_cannot_be_renewed_are_an_error_of_the_store(role, monkeypatch):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    access, service = role
    store = store_of_its_check(access)
    service.up, service.generation = False, 2
    with pytest.raises(StoreError, match=r"ExpiredToken|cannot renew"):
        store.put("key", b"")


def test_only_the_check_can_ask_for_credentials(role):
    variables = role[0].credential_variables()
    refused = httpx.get(variables[RELAY_URL_VARIABLE], headers={"Authorization": "guess"}, trust_env=False)
    assert (refused.status_code, refused.text) == (403, "wrong token")
    with patch.dict(os.environ, variables):
        assert redact(variables[RELAY_TOKEN_VARIABLE]) == "***"
    assert "role-" not in json.dumps(pod_for(role[0]))


def test_fixed_keys_start_no_relay(connect, minio):
    assert RELAY_URL_VARIABLE not in connect(endpoint_url=minio.url).credential_variables()


def test_a_connections_proxy_and_addressing_style_hold_but_its_proxy_stays_out_of_pods(minio, connect):
    config = {"s3": {"addressing_style": "virtual"}, "proxies": {"http": "http://me:hidden@127.0.0.1:9"}}
    access = connect(endpoint_url=minio.url, config_kwargs=config | {"retries": {"max_attempts": 9}})
    for store in (access.open(), store_of_its_check(access)):
        found = store.client.meta.config
        assert (found.s3["addressing_style"], found.proxies) == ("virtual", config["proxies"])
        assert found.retries["total_max_attempts"] == 1
    assert ("virtual" in str(pod_for(access)), "hidden" in str(pod_for(access))) == (True, False)
