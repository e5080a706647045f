from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelwatch import history
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.archive.summaries import read_sound_summaries
from kernelwatch.results import Ending, Problem, Progress, Running
from kernelwatch.store import open_store
from kernelwatch.support.errors import CorruptError, StoreError, UsageError
from made_up import START, Nights, case
from services import Minio, free_port, kernelwatch


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return request.getfixturevalue("minio").new_store() if request.param == "s3" else open_store(str(tmp_path / "s"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.from_regex(r"[a-zé %+#?&=]{1,8}", fullmatch=True), st.binary())
def test_the_first_write_stands(store, name, data):
    earlier = store.get(f"a/{name}")
    assert store.put(f"a/{name}", data) == (earlier is None)
    assert store.get(f"a/{name}") == (data if earlier is None else earlier)
    assert name in store.names("a")


def test_a_race_has_one_winner(store):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda index: store.put("key", bytes([index])), range(8)))
        numbers = list(pool.map(lambda _: RunFolder(store, "run").new_attempt("k", "t").number, range(8)))
    assert won.count(True) == 1
    assert store.get("key") == bytes([won.index(True)])
    assert sorted(numbers) == list(range(1, 9))


def test_listings_page_and_stop_at_a_limit(store):
    names = [f"{index:04d}" for index in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda name: store.put(f"many/{name}", b""), names))
    store.put("many/folder/inside", b"")
    assert store.names("many") == [*names, "folder"]
    assert store.names("many", 3) == names[:3]
    assert store.names("man") == []


@pytest.mark.parametrize("key", ["../x", "a/../../x", "/etc/passwd", "a//b", "a\\b", "", "a\n"])
def test_a_key_cannot_leave_the_store(store, key):
    for use in (store.get, store.names, lambda key: store.put(key, b"")):
        with pytest.raises(UsageError):
            use(key)


def test_a_newer_format_is_refused_with_advice(store):
    store.put("new.json", b'{"format_version": 99}')
    with pytest.raises(CorruptError, match="format version 99; upgrade"):
        store.read("new.json", Progress)


def test_history_gives_the_newest_revision_of_the_newest_runs(store):
    nights = Nights(store)
    nights.judge(case())
    for day in range(1, 4):
        for revision in range(1, 25):
            changes = {"run": f"r{day}", "place": START + timedelta(days=day), "report": f"x/{revision}"}
            history.add_to_history(store, nights.summary.model_copy(update=changes))
    newest = read_sound_summaries(store, history.recent_keys(store, 2))
    assert [(summary.run, summary.report) for summary in newest] == [("r3", "x/24"), ("r2", "x/24")]


def test_an_object_that_changed_fails_its_checksum(minio):
    store = minio.new_store()
    attempt = RunFolder(store, "run").new_attempt("k", "t")
    key = f"{store.prefix}{attempt.key}/result.json"
    store.put(f"{attempt.key}/result.json", b"{}")
    metadata = minio.client.head_object(Bucket="bucket", Key=key)["Metadata"]
    minio.client.put_object(Bucket="bucket", Key=key, Body=b"{ }", Metadata=metadata)
    assert "fails its checksum" in attempt.read().corrupt


def test_an_absent_server_is_an_error_not_an_empty_store():
    with pytest.raises(StoreError, match="cannot reach"):
        open_store("s3://bucket/x", f"http://127.0.0.1:{free_port()}").get("key")


@pytest.mark.parametrize(
    ("uri", "secret", "words"),
    [("s3://nothing", Minio.PASSWORD, "NoSuchBucket"), ("s3://bucket", "wrong-password", "SignatureDoesNotMatch")],
)
def test_a_bucket_that_refuses_us_gets_one_message(minio, uri, secret, words):
    done = kernelwatch("run", "--store", uri, env={"AWS_ENDPOINT_URL": minio.url, "AWS_SECRET_ACCESS_KEY": secret})
    assert (done.returncode, done.output) == (2, f"kernelwatch: the store {uri} answered {words}\n")


def test_an_attempt_that_was_killed_names_the_case_that_it_was_stuck_in(store):
    attempt, stuck = RunFolder(store, "run").new_attempt("k", "t"), Running(case="k.f/a", stack="f.py:1")
    attempt.add_progress(0, Progress(running=stuck))
    attempt.write_ending(Ending(problem=Problem(cause="killed")))
    assert attempt.read().ending.problem.running == stuck
