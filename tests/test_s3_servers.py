"""Servers and buckets that are not like the plain one."""

import uuid
from pathlib import Path

import pytest

from kernelwatch.store import open_store
from kernelwatch.support.errors import StoreRefusedError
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
        ("doctor", 3),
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
