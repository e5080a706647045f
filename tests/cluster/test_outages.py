from services import wait_for


def start_held_run(deployment, **modes):
    deployment.configure({name: deployment.target(**pod) for name, pod in modes.items()})
    deployment.order = deployment.hold
    run = deployment.api.trigger(case_filter=deployment.two_cases)
    assert sorted(deployment.asked.get(timeout=180) for _ in modes) == [(name, 1) for name in sorted(modes)]
    if "deferred" in modes:
        wait_for(lambda: deployment.api.states(run)["check.sage2.deferred"] == "deferred", "the task to defer")
    return run


def test_a_restart_of_scheduler_and_triggerer_starts_no_second_pod(deployment):
    run = start_held_run(deployment, deferred={}, waiting={"deferrable": False})
    pods = {pod["metadata"]["uid"] for pod in deployment.pods()}
    deployment.kill("scheduler", "triggerer")
    deployment.start("scheduler", "triggerer")
    wait_for(lambda: "an earlier try started" in deployment.task_log(run, "check.sage2.waiting"), "the task to return")
    assert {pod["metadata"]["uid"] for pod in deployment.pods()} == pods
    deployment.released.set()

    assert deployment.api.finished(run) == "success"
    assert deployment.asked.empty()
    assert [(len(check.attempts), check.counts["pass"]) for check in deployment.report(run).checks] == [(1, 2), (1, 2)]
    deployment.expect_no_pods()


def test_a_store_outage_is_red_and_clearing_then_completes_the_run(deployment):
    run = start_held_run(deployment, deferred={"retries": 0})
    deployment.minio.stop()
    try:
        deployment.released.set()
        assert deployment.api.finished(run) == "failed"
        assert "store_unreachable" in deployment.task_log(run, "check.sage2.deferred")
        deployment.expect_no_pods()
    finally:
        deployment.minio.start()
    body = {"dry_run": False, "only_failed": False, "dag_run_id": run.rpartition("/")[2]}
    body |= {"task_ids": ["check.sage2.deferred"], "include_downstream": True}
    deployment.api.ask("POST", "dags/kernelwatch_nightly/clearTaskInstances", body)
    assert deployment.api.finished(run) == "success"
    assert deployment.report(run).verdict == "green"


def test_marking_a_task_failed_frees_its_gpu(deployment):
    run = start_held_run(deployment, deferred={"gpus": 1}, waiting={"gpus": 1, "deferrable": False})
    for mode in ("deferred", "waiting"):
        deployment.api.ask("PATCH", f"{run}/taskInstances/check.sage2.{mode}", {"new_state": "failed"})
    deployment.expect_no_pods()
    deployment.released.set()
    assert deployment.api.finished(run) == "failed"
    assert deployment.report(run).verdict == "could not tell"
