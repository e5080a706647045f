"""The endings and settings that a one-node test cluster cannot produce. tests/cluster has the rest."""

import pytest

from kernelwatch.settings.targets import Pod
from kernelwatch_airflow.operators.pod_fate import pod_ending
from kernelwatch_airflow.operators.pod_spec import pod_manifest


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
