"""Every way for a pod to end, in both of the operator's modes, in one run."""

import json
import threading

import pytest

from services import free_port

MODES = {"deferred": True, "waiting": False}
# How each attempt must end, and the check's status.
EXPECTED = {
    "wrong": (["completed"], "fail"),
    "oom": (["out_of_memory"], "error"),
    "evicted": (["evicted", "completed"], "pass"),
    "deleted": (["deleted", "completed"], "pass"),
    "nogpu": (["unschedulable", "unschedulable"], "error"),
    "image": (["image_not_pullable", "image_not_pullable"], "error"),
    "refused": (["admission_error", "admission_error"], "error"),
    "deadline": (["deadline"], "error"),
    "silent": (["no_result"], "error"),
}
SETTINGS = {
    "nogpu": {"gpus": 999, "schedule_timeout_seconds": 3},
    # A registry that is down.
    "image": {"image": f"127.0.0.1:{free_port()}/check:1", "image_pull_policy": "IfNotPresent"},
    "refused": {"service_account": "no-such-account"},
    "deadline": {"deadline_seconds": 10},
    "silent": {"command": ["true"]},
}


@pytest.fixture(scope="module")
def run(deployment):
    deployment.retried_pods = {}

    def order(target, attempt):
        scenario = target.partition("-")[0]
        (pod,) = (
            p for p in deployment.pods() if p["spec"]["containers"][0]["args"][-1].endswith(f"/{target}/{attempt}")
        )
        if attempt > 1:
            deployment.retried_pods[target] = pod
            return "pass"
        if scenario == "deleted":
            threading.Thread(target=deployment.kubectl, args=("delete", "pod", pod["metadata"]["name"])).start()
        return {"wrong": "wrong", "oom": "hoard", "evicted": "fill"}.get(scenario, "sleep")

    deployment.configure(
        {
            f"{scenario}-{mode}": deployment.target(deferrable=deferrable, **SETTINGS.get(scenario, {}))
            for scenario in EXPECTED
            for mode, deferrable in MODES.items()
        },
        store_conn_id="tls_store",  # Only the connection's `verify` makes these pods trust their store.
    )
    deployment.order = order
    run = deployment.api.trigger(case_filter=deployment.two_cases)
    assert deployment.api.finished(run) == "failed"
    return run


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scenario", EXPECTED)
def test_the_cause_the_retry_and_the_colour(deployment, run, scenario, mode):
    causes, status = EXPECTED[scenario]
    target = f"{scenario}-{mode}"
    (check,) = (check for check in deployment.report(run).checks if check.target == target)
    task = deployment.api.tasks(run)[f"check.sage2.{target}"]
    assert [attempt.problem.cause for attempt in check.attempts] == causes, check.attempts
    assert check.status == status
    assert (task["state"], task["try_number"]) == ("success" if status == "pass" else "failed", len(causes))
    assert f"ended: {causes[0]}" in deployment.task_log(run, task["task_id"])


def test_no_pod_is_left_behind(deployment, run):
    deployment.expect_no_pods()


def test_a_retry_prefers_another_node(deployment, run):
    checks = {check.target: check for check in deployment.report(run).checks}
    assert len(deployment.retried_pods) == 4
    for target, pod in deployment.retried_pods.items():
        (term,) = pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        avoided = {"key": "metadata.name", "operator": "NotIn", "values": [checks[target].attempts[0].node]}
        assert term["preference"]["matchFields"] == [avoided]


def test_finished_cases_and_the_log_outlive_their_pod(deployment, run):
    from kernelwatch.archive.run_folder import RunFolder

    attempt = RunFolder(deployment.store, deployment.api.name_of(run)).attempt("sage2", "evicted-deferred", 1).read()
    assert attempt.result is None
    assert [(case.id, case.status) for case in attempt.cases] == [("sage2.prepare_v/length/32", "pass")]
    assert "pass    sage2.prepare_v/length/32" in attempt.log


def test_no_secret_shows_anywhere(deployment, run):
    client = deployment.minio.client
    listing = client.get_paginator("list_objects_v2").paginate(Bucket="bucket").search("Contents[].Key")
    stored = b"".join(client.get_object(Bucket="bucket", Key=key)["Body"].read() for key in listing).decode("latin-1")
    logs = "".join(path.read_text() for pattern in ("logs/**/*.log", "*.out") for path in deployment.home.glob(pattern))
    fields = json.dumps([deployment.api.tasks(run), deployment.retried_pods])
    for text in (stored, logs):
        assert "a careless kernel prints *** ***" in text
    assert [secret for secret in deployment.secrets if secret in stored + logs + fields] == []


def test_clearing_a_wrong_answer_does_not_erase_it(deployment, run):
    tasks = ["check.sage2.wrong-waiting", "aggregate", "publish", "gate"]
    body = {"dry_run": False, "only_failed": False, "dag_run_id": run.rpartition("/")[2], "task_ids": tasks}
    deployment.api.ask("POST", "dags/kernelwatch_nightly/clearTaskInstances", body)
    assert deployment.api.finished(run) == "failed"
    (check,) = (check for check in deployment.report(run).checks if check.target == "wrong-waiting")
    assert [attempt.problem.cause for attempt in check.attempts] == ["completed", "completed"]
    assert check.cases[1].message.startswith("in attempt 1: scale")
    assert deployment.api.states(run)[tasks[0]] == "failed"
