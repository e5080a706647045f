"""A cluster that other people look after: it has quotas, and wants pods of its own kind."""

import json
from pathlib import Path

from services import wait_for


def test_a_check_waits_for_a_full_quota_and_its_pod_keeps_its_template(deployment):
    target, kubectl = deployment.target(), deployment.kubectl
    del target["pod"]["memory"]
    template = json.loads((path := Path(target["pod"]["template"])).read_text())
    # A claim with no request is allocated at once, and needs no driver.
    template["spec"] |= {
        "securityContext": {"runAsUser": 4242},
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "nothing"}],
    }
    template["spec"]["containers"][0] |= {
        "resources": {"claims": [{"name": "gpu"}], "limits": {"memory": "1100Mi", "ephemeral-storage": "1Gi"}},
        "securityContext": {"runAsGroup": 4243},
    }
    path.write_text(json.dumps(template))
    claims = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "nothing"}}
    kubectl("apply", "-f", "-", stdin=json.dumps(claims | {"spec": {"spec": {"devices": {}}}}))
    deployment.configure({"gpu": target})
    pods = []
    deployment.order = lambda target, attempt: pods.extend(deployment.pods()) or "pass"
    kubectl("create", "quota", "full", "--hard=pods=0")
    try:
        wait_for(lambda: "used" in kubectl("get", "quota", "full", "-o", "json"), "the quota to be counted")
        run = deployment.api.trigger(case_filter=deployment.two_cases)
        wait_for(lambda: "Waiting for the quota" in deployment.task_log(run, "check.sage2.gpu"), "the task to wait")
        assert deployment.pods() == []
    finally:
        kubectl("delete", "quota", "full")
    assert deployment.api.finished(run) == "success"
    assert len(deployment.report(run).checks[0].attempts) == 1

    spec, (container,) = pods[0]["spec"], pods[0]["spec"]["containers"]
    assert container["resources"]["claims"] == [{"name": "gpu"}]
    assert container["resources"]["limits"] == {"memory": "1100Mi", "ephemeral-storage": "1Gi"}
    assert (spec["securityContext"]["runAsUser"], container["securityContext"]["runAsGroup"]) == (4242, 4243)
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
