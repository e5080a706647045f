"""Servers and buckets that are not like the plain one."""

import uuid
from pathlib import Path

import pytest

from kernelwatch.store import open_store
from kernelwatch.support.errors import StoreBusyError, StoreError, StoreRefusedError
from made_up import Nights, case, result
from s3_servers import proxy
from services import kernelwatch

SHAPES = """
[[calls]]
slot = "sage2.attention"
shapes = { q = [1, 2, 64, 64], k = [1, 2, 64, 64], v = [1, 2, 64, 64] }
"""


def ignoring(method, path, headers):
    del headers["If-None-Match"]


def not_implementing(method, path, headers):
    return (501, "NotImplemented") if "If-None-Match" in headers else None


def objects(minio, store):
    """Every version of each."""
    versions = minio.client.list_object_versions(Bucket=store.bucket, Prefix=store.prefix).get("Versions", [])
    return sorted(version["Key"].removeprefix(store.prefix) for version in versions)


@pytest.mark.parametrize(("meddle", "words"), [(ignoring, "ignores"), (not_implementing, "does not implement")])
def test_a_server_without_conditional_writes_is_read_and_never_written(minio, meddle, words):
    direct = minio.new_store()
    with proxy(minio, meddle) as url:
        store = open_store(direct.locate(), url)
        with pytest.raises(StoreRefusedError, match=f"{words} If-None-Match"):
            store.require_writable()
        direct.put("key", b"first")
        for _ in range(2):
            with pytest.raises(StoreRefusedError, match=f"{words} If-None-Match"):
                store.put("key", b"second")
        assert store.get("key") == b"first"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("run", 2),
        ("doctor --no-builds", 3),
        ("report result.json", 2),
        ("baseline promote --why test", 2),
        ("workload push shapes.toml", 2),
    ],
)
def test_no_command_writes_to_a_server_that_would_overwrite(minio, command, status):
    store = minio.new_store()
    Nights(store).judge(case())
    before = objects(minio, store)
    Path("result.json").write_bytes(result(case(), night=1).to_bytes())
    Path("shapes.toml").write_text(SHAPES)
    with proxy(minio, ignoring) as url:
        done = kernelwatch(*command.split(), "--store", store.locate(), env={"AWS_ENDPOINT_URL": url})
    assert (done.returncode, "ignores If-None-Match" in done.output) == (status, True), done.output
    assert objects(minio, store) == before


def test_the_probe_costs_one_request_and_leaves_one_object(minio):
    bucket, methods = uuid.uuid4().hex, []
    minio.client.create_bucket(Bucket=bucket)
    minio.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    with proxy(minio, lambda method, *_: methods.append(method)) as url:
        for _ in range(3):
            store = open_store(f"s3://{bucket}", url)
            store.require_writable()
        assert methods == ["PUT"] * 4
        assert [store.put("a", b""), store.put("b", b"")] == [True, True]
    assert methods == ["PUT"] * 6
    assert objects(minio, store) == ["a", "b", "runs/.store"]


@pytest.mark.parametrize("rival_finishes", [False, True])
def test_a_conflict_is_retried_until_the_key_has_an_owner(minio, rival_finishes):
    direct, conflicts = minio.new_store(), [(409, "ConditionalRequestConflict"), (409, "OperationAborted")]

    def conflicting(method, path, headers):
        if not (path.endswith("/key") and method == "PUT" and conflicts):
            return None
        if rival_finishes and len(conflicts) == 1:
            direct.put("key", b"theirs")
        return conflicts.pop()

    with proxy(minio, conflicting) as url:
        assert open_store(direct.locate(), url).put("key", b"ours") is not rival_finishes
    assert direct.get("key") == (b"theirs" if rival_finishes else b"ours")


def test_an_endless_conflict_is_an_outage_and_proves_nothing_of_the_server(minio, monkeypatch):
    monkeypatch.setattr("kernelwatch.store.patience._BLINK_SECONDS", 0)
    with proxy(minio, lambda *_: (409, "ConditionalRequestConflict")) as url, pytest.raises(StoreError) as raised:
        open_store(minio.new_store().locate(), url).require_writable()
    assert (raised.type, "answered ConditionalRequestConflict" in str(raised.value)) == (StoreBusyError, True)


def as_aws_with_a_lock(method, path, headers):
    """AWS wants a checksum for a default retention too, where MinIO goes without."""
    summed = "Content-MD5" in headers or "x-amz-sdk-checksum-algorithm" in headers
    return (400, "InvalidRequest") if method == "PUT" and not summed else None


def without_new_checksums(method, path, headers):
    new = any("checksum" in name.lower() or "trailer" in name.lower() for name in headers)
    return (400, "InvalidArgument") if new else None


@pytest.mark.parametrize("meddle", [None, as_aws_with_a_lock, without_new_checksums])
def test_a_bucket_with_object_lock(minio, meddle):
    bucket = uuid.uuid4().hex
    minio.client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    minio.client.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    with proxy(minio, meddle) as url:
        store = open_store(f"s3://{bucket}", url if meddle else minio.url)
        assert [store.put("key", b"first"), store.put("key", b"second"), store.get("key")] == [True, False, b"first"]
    assert minio.client.head_object(Bucket=bucket, Key="key")["ObjectLockMode"] == "COMPLIANCE"
    assert objects(minio, store) == ["key", "runs/.store"]
