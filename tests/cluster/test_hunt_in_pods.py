def test_a_hunt_stores_its_finding_and_leaves_the_nightly_alone(deployment):
    only_nvfp4 = {name: {"enabled": False} for name in ("sage2", "flashkda", "sol")}
    wrong = {"nvfp4": {"impl": {"quantize_into": "scenario:writes_nothing"}}}
    deployment.configure({"gpu": deployment.target(memory="2Gi")}, scripted=False, kernels=only_nvfp4 | wrong)
    run = deployment.api.trigger("kernelwatch_hunt", seconds=4, seed=1)
    assert deployment.api.finished(run) == "failed"

    report = deployment.report(run)
    (found,) = [case for _, case in report.cases() if case.status.is_red]
    assert (report.verdict, report.hunt.seed) == ("regression", 1)
    assert found.id == "nvfp4.quantize_into/hunt/rows=1+columns=16"
    key = found.result.saved.removeprefix(deployment.store.locate()).lstrip("/")
    assert b"scenario:writes_nothing" in deployment.store.get(f"{key}/repro.py")
    assert deployment.store.names("history") == deployment.store.names("alerts") == []
