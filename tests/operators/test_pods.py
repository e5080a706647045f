"""The endings and settings that a one-node test cluster cannot produce. tests/cluster has the rest."""

from pathlib import Path

import pytest

from kernelwatch.settings.targets import Pod
from kernelwatch_airflow.operators.pod_fate import pod_ending
from kernelwatch_airflow.operators.pod_spec import pod_manifest
from kernelwatch_airflow.operators.pod_template import with_template


def pod(state=None, **status):
    containers = [{"name": "base", "state": state}] if state else []
    return {
        "metadata": {},
        "spec": {"nodeName": "n"},
        "status": {"phase": "Failed", "containerStatuses": containers} | status,
    }


def events(*reasons):
    return [{"reason": reason, "involvedObject": {"fieldPath": "spec.containers{base}"}} for reason in reasons]


@pytest.mark.parametrize(
    ("found", "events", "cause", "retried"),
    [
        (pod(reason="UnexpectedAdmissionError", message="device lost"), [], "admission_error", True),
        (pod({"waiting": {"reason": "ImagePullBackOff"}}, phase="Pending"), [], "image_not_pullable", True),
        (pod({"waiting": {"reason": "ErrImageNeverPull"}}, phase="Pending"), [], "image_not_pullable", True),
        (pod({"waiting": {"reason": "InvalidImageName"}}, phase="Pending"), [], "bad_settings", False),
        (pod(reason="DeadlineExceeded"), events("Pulling", "Failed"), "image_not_pullable", True),
        (pod(reason="DeadlineExceeded"), events("Pulling", "Failed", "Pulled", "Started"), "deadline", False),
        (pod({"waiting": {"reason": "CreateContainerConfigError"}}, phase="Pending"), [], "admission_error", True),
        (pod({"running": {}}, conditions=[{"type": "DisruptionTarget", "status": "True"}]), [], "evicted", True),
        (None, [{"reason": "Preempted"}], "evicted", True),
        (pod({"terminated": {"exitCode": 137}}), [], "killed", True),
        (
            pod({"terminated": {"exitCode": 3, "message": '{"cause": "store_unreachable"}'}}),
            [],
            "store_unreachable",
            True,
        ),
        (
            pod(
                {"terminated": {"exitCode": 3, "message": '{"cause": "store_unreachable"}'}}, reason="DeadlineExceeded"
            ),
            [],
            "store_unreachable",
            True,
        ),
        (pod({"running": {}}, phase="Running"), [], "deadline", False),
    ],
)
def test_an_ending_is_named(found, events, cause, retried):
    problem = pod_ending(found, events, has_result=False).problem
    assert (problem.cause, problem.cause.worth_retrying) == (cause, retried)


def test_a_pod_that_vanished_is_complete_only_if_its_result_is_stored():
    scheduled = [{"reason": "Scheduled", "message": "Successfully assigned ns/pod to gpu-7"}]
    assert [pod_ending(None, scheduled, stored).problem.cause for stored in (True, False)] == ["completed", "deleted"]
    assert pod_ending(None, scheduled, True).node == "gpu-7"


def test_a_target_becomes_a_pod_that_kubernetes_models_accept():
    from kubernetes.client import V1Pod

    settings = Pod(
        image="i",
        gpu_resource="nvidia.com/mig-3g.40gb",
        cpu=8,
        runtime_class="nvidia",
        node_selector={"pool": "gpu"},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        image_pull_secrets=["pull"],
        volumes=[{"mount_path": "/models", "claim": "models", "read_only": True}],
        env={"THREADS": 4, "TEXT": "$(AWS_SECRET_ACCESS_KEY)"},
    )
    manifest = pod_manifest(settings, name="n", image="i", arguments=["check"], variables={}, deadline_seconds=9)
    spec = V1Pod.model_validate(manifest).spec
    (container,) = spec.containers
    assert container.resources.requests == {"cpu": "8", "memory": "32Gi", "nvidia.com/mig-3g.40gb": "1"}
    assert (spec.runtime_class_name, spec.node_selector, spec.tolerations[0].key) == ("nvidia", {"pool": "gpu"}, "gpu")
    assert (spec.image_pull_secrets[0].name, spec.volumes[1].persistent_volume_claim.claim_name) == ("pull", "models")
    assert {each.name: each.value for each in container.env}.items() >= {
        "THREADS": "4",
        "TEXT": "$$(AWS_SECRET_ACCESS_KEY)",
    }.items()


TEMPLATE = """
spec:
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  securityContext: {runAsUser: 4242}
  tolerations: [{key: theirs, operator: Exists}]
  volumes: [{name: memory, emptyDir: {medium: Memory}}]
  containers:
    - {name: sidecar, image: proxy}
    - name: base
      args: [ignored]
      resources: {claims: [{name: gpu}], limits: {cpu: 2, memory: 8Gi, ephemeral-storage: 1Gi}}
      securityContext: {readOnlyRootFilesystem: true}
      volumeMounts: [{name: memory, mountPath: /dev/shm}]
"""


def templated(text=TEMPLATE, **settings):
    Path("template.yaml").write_text(text)
    pod = Pod(image="i", template="template.yaml", tolerations=[{"key": "ours"}], **settings)
    manifest = pod_manifest(pod, name="n", image="i", arguments=["check"], variables={}, deadline_seconds=9)
    return with_template(manifest, pod)["spec"]


def test_a_template_outranks_the_defaults():
    spec = templated()
    ours, sidecar = spec["containers"]
    assert (ours["args"], sidecar) == (["check"], {"name": "sidecar", "image": "proxy"})
    limits = {"cpu": 2, "memory": "8Gi", "ephemeral-storage": "1Gi"}
    assert ours["resources"] == {"claims": [{"name": "gpu"}], "limits": limits, "requests": {}}
    assert (
        ours["securityContext"].items() >= {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False}.items()
    )
    assert spec["securityContext"].items() >= {"runAsUser": 4242, "runAsNonRoot": True}.items()
    assert [each["key"] for each in spec["tolerations"]] == ["theirs", "ours"]
    assert [each["name"] for each in (*ours["volumeMounts"], *spec["volumes"])] == ["memory", "memory"]


def test_a_setting_outranks_the_template():
    ours = templated(memory="4Gi", gpus=1, shared_memory="1Gi")["containers"][0]
    assert ours["resources"]["limits"].items() >= {"memory": "4Gi", "nvidia.com/gpu": "1", "cpu": 2}.items()
    assert ours["volumeMounts"] == [{"name": "shm", "mountPath": "/dev/shm"}]


def test_a_template_without_our_container_is_refused():
    with pytest.raises(ValueError, match="no container named base"):
        templated(TEMPLATE.replace("name: base", "name: main"))
