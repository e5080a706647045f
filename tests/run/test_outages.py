"""A store that is out. The clock is made up, so minutes take no time; tests/soak and tests/cluster really wait."""

import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.plan import make_plan
from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE, check_arguments, parse_termination_message
from kernelwatch.settings import Settings
from kernelwatch.store import open_store, outlasting_outages, patience, s3
from kernelwatch.support.errors import StoreError, StoreRefusedError
from kernelwatch_airflow.operators.local import ends_in_time
from kernelwatch_airflow.store_access import StoreAccess
from s3_servers import proxy
from services import free_port, kernelwatch

BUSY = (503, "SlowDown")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(pauses=[], on_pause=lambda: None)
    clock.monotonic = lambda: sum(clock.pauses)
    clock.sleep = lambda seconds: (clock.pauses.append(seconds), clock.on_pause())
    monkeypatch.setattr(patience, "time", clock)
    return clock


def patient(store, url, say=print, **more):
    with outlasting_outages(say, **more):
        return open_store(store.locate(), url)


@pytest.mark.parametrize("answer", [BUSY, (500, "InternalError"), (429, "SlowDown"), (400, "RequestTimeout"), "lost"])
def test_each_request_outlasts_nine_minutes(minio, clock, answer):
    direct, said, until = minio.new_store(), [], 0
    with proxy(minio, lambda *_: answer if clock.monotonic() < until else None) as url:
        store, answers = patient(direct, url, said.append), []
        for request in (lambda: store.put("a/b", b"x"), lambda: store.get("a/b"), lambda: store.names("a")):
            until = clock.monotonic() + 540
            answers.append(request())
    assert answers == [True, b"x", ["b"]]
    assert [text.split()[0] for text in said] == ["Waiting", "The"] * 3
    assert len(set(clock.pauses)) == len(clock.pauses) < 200  # Pods that fail together do not return together.


def test_a_server_that_refuses_connections_is_awaited(minio, clock):
    direct, port = minio.new_store(), free_port()
    with ExitStack() as stack:

        def return_in_time():
            if clock.monotonic() > 180:
                stack.enter_context(proxy(minio, port=port))

        clock.on_pause = return_in_time
        assert patient(direct, f"http://127.0.0.1:{port}").put("key", b"x")
    assert direct.get("key") == b"x"


@pytest.mark.parametrize(("damage", "of"), [("cut", "a/b"), ("cut", "list"), ("empty", "list"), ("late", "a/b")])
def test_a_spoilt_reply_is_never_taken_for_the_answer(minio, clock, monkeypatch, damage, of):
    monkeypatch.setattr(s3, "_OUR_CONFIG", s3._OUR_CONFIG.merge(s3.Config(read_timeout=0.2)))
    direct, damages = minio.new_store(), [damage] * 6
    direct.put("a/b", b"0123456789")
    with proxy(minio, lambda _, path, __: damages.pop() if damages and of in path else None) as url:
        store = patient(direct, url)
        assert (store.get("a/b"), store.names("a"), damages) == (b"0123456789", ["b"], [])


@pytest.mark.parametrize("rival_is_first", [False, True])
def test_a_write_whose_reply_was_lost_is_told_from_a_rivals_with_the_same_bytes(minio, clock, rival_is_first):
    direct, fates = minio.new_store(), {"PUT": ["lost", *[BUSY] * 20], "HEAD": [BUSY] * 20}
    if rival_is_first:
        direct.put("key", b"same")
    with proxy(minio, lambda verb, path, _: fates[verb].pop(0) if "key" in path and fates[verb] else None) as url:
        assert patient(direct, url).put("key", b"same") is not rival_is_first
    assert fates == {"PUT": [], "HEAD": []}


def test_an_outage_that_does_not_end_is_waited_for_once(minio, clock):
    with proxy(minio, lambda *_: BUSY) as url:
        store = patient(minio.new_store(), url)
        with pytest.raises(StoreError, match="answered SlowDown, and has been out for 10 minutes"):
            store.get("key")
        with pytest.raises(StoreError, match="answered SlowDown"):
            store.get("key")
    assert 600 < clock.monotonic() < 630


@pytest.mark.parametrize("answer", [(403, "AccessDenied"), (401, "Unauthorized"), (404, "NoSuchBucket")])
def test_a_refusal_is_not_waited_for(minio, clock, answer):
    with proxy(minio, lambda *_: answer) as url, pytest.raises(StoreRefusedError, match=answer[1]):
        patient(minio.new_store(), url).put("key", b"")
    assert clock.pauses == []


@pytest.mark.parametrize("command", ["status", "doctor --no-builds", "history"])
def test_a_person_does_not_wait(minio, clock, command):
    with proxy(minio, lambda *_: BUSY) as url:
        done = kernelwatch(*command.split(), "--store", "s3://bucket/x", env={"AWS_ENDPOINT_URL": url})
    assert (done.returncode, "answered SlowDown" in done.output, clock.monotonic() < 20) == (3, True, True)


def test_a_task_waits_and_a_page_does_not(minio, clock):
    with proxy(minio, lambda *_: BUSY if clock.monotonic() < 180 else None) as url:
        access = StoreAccess(Settings(store="s3://bucket/x", store_endpoint_url=url))
        with pytest.raises(StoreError):
            access.open_for_a_person().get("key")
        assert access.open().get("key") is None


def test_a_command_that_writes_waits_for_a_busy_server_and_not_for_a_mistyped_address(minio, clock):
    with pytest.raises(StoreError, match="cannot reach"):
        patient(minio.new_store(), f"http://127.0.0.1:{free_port()}", is_there=False).put("key", b"")
    assert clock.monotonic() < 10
    with proxy(minio, lambda *_: BUSY if clock.monotonic() < 180 else None) as url:
        assert patient(minio.new_store(), url, is_there=False).put("key", b"")


def planned_attempt(store):
    plan = make_plan(Settings(store=store.locate()), kernels=["sage2"], case_filter="sage2.prepare_v/length/3?")
    folder = RunFolder(store, plan.run)
    folder.write_plan(plan)
    return folder.new_attempt("sage2", "local"), check_arguments("sage2", store.locate(), plan.run, "local", 1)


def test_cases_go_on_during_an_outage_and_all_reach_the_store(minio, clock, monkeypatch):
    from kernelwatch.run import attempt as module

    (attempt, arguments), measured, marks = planned_attempt(minio.new_store()), threading.Event(), []
    run_check = module.run_check
    monkeypatch.setattr(module, "run_check", lambda *a, **k: (run_check(*a, **k), measured.set())[0])

    def hold_the_clock():
        if clock.monotonic() > 60 and not marks:
            marks.append((measured.wait(120), parse_termination_message(Path("last").read_text()).cause))

    clock.on_pause = hold_the_clock
    with proxy(minio, lambda _, path, __: BUSY if "progress" in path and clock.monotonic() < 180 else None) as url:
        done = kernelwatch(*arguments, env={"AWS_ENDPOINT_URL": url, TERMINATION_LOG_VARIABLE: "last"})
    assert (done.returncode, marks, Path("last").read_text()) == (0, [(True, "store_unreachable")], ""), done.output
    stored = [case.id for each in attempt.read_progress() for case in each.cases]
    assert stored == [case.id for case in attempt.read().result.cases] != []


OUT = '{"cause": "store_unreachable"}'


def test_a_check_whose_store_never_returns_says_so_to_its_launcher(minio, clock):
    attempt, arguments = planned_attempt(minio.new_store())
    with proxy(minio, lambda _, path, __: BUSY if "progress" in path else None) as url:
        done = kernelwatch(*arguments, env={"AWS_ENDPOINT_URL": url, TERMINATION_LOG_VARIABLE: "last"})
    problem = parse_termination_message(Path("last").read_text())
    assert (done.returncode, problem.cause, attempt.has_result()) == (3, "store_unreachable", False)


@pytest.mark.parametrize(
    ("said", "allowance", "in_time"),
    [("", 600, False), ('{"case": "k.f/a"}', 600, False), (OUT, 600, True), (OUT, 0.2, False)],
)
def test_the_deadline_leaves_out_one_outage(monkeypatch, said, allowance, in_time):
    monkeypatch.setattr("kernelwatch_airflow.operators.local._TICK_SECONDS", 0.1)
    monkeypatch.setattr("kernelwatch_airflow.operators.local.OUTAGE_SECONDS", allowance)
    Path("last").write_text(said)
    with subprocess.Popen(["sleep", "1.5" if in_time else "100"]) as process:
        assert ends_in_time(process, 0.5, Path("last")) is in_time
        process.kill()
