import json
import subprocess

from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.calls.workloads.stored import push
from services import REPOSITORY, wait_for


def test_all_four_checks_run_as_pods_and_the_report_lands_in_the_bucket(deployment):
    workload = read_folder(REPOSITORY / "tests/data/workload-v1")
    targets = {"gpu": deployment.target(gpus=1, memory="3Gi")}
    deployment.configure(
        targets, scripted=False, workloads=[f"store:workloads/{workload.digest}"], models=["scenario:model"]
    )
    push(workload, deployment.store)
    run = deployment.api.trigger(case_filter="*/counts/*,*/options/*,*/memory/*,*/workload/*,*/model/*")
    pod = wait_for(deployment.pods, "a pod")[0]
    assert deployment.api.finished(run) == "success"

    report = deployment.report(run)
    assert report.verdict == "green"
    assert [check.kernel for check in report.checks] == ["sage2", "flashkda", "sol", "nvfp4"]
    for check in report.checks:
        assert check.counts["pass"] > 30
        assert check.environment.facts["node"]
        assert "sha256:" in check.environment.facts["image digest"]
    assert report.checks[0].workloads[0].variants[0].right == 1
    assert [case.result.model.judged for _, case in report.cases() if "/model/" in case.id] == [1, 1]
    assert "compile cache: none yet" in deployment.task_log(run, "check.sol.gpu")
    page = deployment.api.http.get(f"/kernelwatch/runs/{report.run}/report.html")
    assert report.headline in page.text
    deployment.expect_no_pods()

    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert spec["automountServiceAccountToken"] is False
    assert spec["securityContext"]["runAsNonRoot"] is True
    assert spec["activeDeadlineSeconds"] == 600
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}} in spec["volumes"]
    assert pod["metadata"]["labels"]["from"] == "template"
    assert not any(secret in json.dumps(pod) for secret in deployment.secrets)


def test_the_role_allows_no_more_than_it_must(deployment):
    def can(*what):
        command = ["kubectl", "--kubeconfig", deployment.home / "kubeconfig", "auth", "can-i", *what]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    assert can("create", "pods", "-n", "kernelwatch") == "yes"
    assert can("create", "pods", "-n", "default") == "no"
    assert can("get", "secrets", "-n", "kernelwatch") == "no"
    assert can("create", "pods", "--subresource=exec", "-n", "kernelwatch") == "no"
