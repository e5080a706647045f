"""The pod for one attempt at a check."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwatch.archive.run_folder import AttemptFolder
from kernelwatch.plan.launch import ENDPOINT_VARIABLE, NODE_VARIABLE, TERMINATION_LOG_VARIABLE
from kernelwatch.settings.targets import Pod, Volume
from kernelwatch.store.variables import CA_BUNDLE_VARIABLE, VERIFY_VARIABLE
from kernelwatch.support.redaction import EXTRA_NAMES_VARIABLE

CONTAINER = "base"
_USER = 10001
_CA_ANNOTATION, _CA_FOLDER = "kernelwatch/store-ca", "/var/run/kernelwatch"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_LONGEST_BUNDLE = 250_000  # A pod's annotations may have 256 KiB in all.


def pod_name(kernel: str, target: str, attempt: AttemptFolder) -> str:
    """The same on every try, so that a restarted task finds its pod and never starts a second."""
    digest = hashlib.sha256(attempt.store.locate(attempt.key).encode()).hexdigest()[:12]
    return f"kw-{kernel[:20]}-{target[:20]}-{digest}".replace("_", "-")


def pod_manifest(
    pod: Pod, *, name: str, image: str, arguments: Sequence[str], variables: Mapping[str, str], deadline_seconds: int
) -> dict[str, Any]:
    resources = {"cpu": pod.cpu, "memory": pod.memory} | ({pod.gpu_resource: str(pod.gpus)} if pod.gpus else {})
    volumes = {f"volume-{index}": volume for index, volume in enumerate(pod.volumes)}
    # What a connection says of one address must not weaken or break the checks on another.
    elsewhere = pod.store_endpoint_url not in (None, variables.get(ENDPOINT_VARIABLE))
    has_own_trust = elsewhere or CA_BUNDLE_VARIABLE in (*pod.env, *pod.secret_env)
    variables = {
        k: v for k, v in variables.items() if not (has_own_trust and k in (CA_BUNDLE_VARIABLE, VERIFY_VARIABLE))
    }
    if certificates := _certificates(variables.pop(CA_BUNDLE_VARIABLE, None)):
        variables[CA_BUNDLE_VARIABLE] = f"{_CA_FOLDER}/ca.pem"
    container = {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": pod.image_pull_policy,
        "args": [_literal(argument) for argument in arguments],
        "env": _variables(pod, {**variables, "KERNELWATCH_IMAGE": image}),
        "envFrom": [{"secretRef": {"name": pod.store_secret}}] if pod.store_secret else None,
        # No CPU limit: a throttled host would show as a slower kernel.
        "resources": {"requests": resources, "limits": {k: v for k, v in resources.items() if k != "cpu"}},
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            *({"name": key, "mountPath": v.mount_path, "readOnly": v.read_only} for key, v in volumes.items()),
        ],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [_present(container)],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": deadline_seconds,
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": pod.service_account,
        "runtimeClassName": pod.runtime_class,
        "nodeSelector": pod.node_selector or None,
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in pod.tolerations] or None,
        "imagePullSecrets": [{"name": secret} for secret in pod.image_pull_secrets] or None,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": pod.shared_memory}},
            *({"name": key} | _origin(volume) for key, volume in volumes.items()),
        ],
    }
    metadata = {"name": name, "namespace": pod.namespace}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": _present(spec)}
    if certificates:
        _mount_certificates(manifest, certificates)
    return manifest


def prefer_other_nodes(manifest: dict[str, Any], nodes: Sequence[str]) -> None:
    """Added to whatever affinity the template has. Only a preference: the pool may have one node."""
    for node in dict.fromkeys(nodes):
        affinity = manifest["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [node]}
        affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", []).append(
            {"weight": 100, "preference": {"matchFields": [elsewhere]}}
        )


def _certificates(bundle: str | None) -> str:
    """Those of a file on this worker, and never a private key that lies among them. Empty if they cannot travel."""
    if bundle is None or not Path(bundle).is_file():
        return ""
    text = "\n".join(_CERTIFICATE.findall(Path(bundle).read_text(errors="replace")))
    return text if len(text) <= _LONGEST_BUNDLE else ""


def _mount_certificates(manifest: dict[str, Any], certificates: str) -> None:
    """From an annotation, since the launcher's role can make nothing but pods."""
    manifest["metadata"]["annotations"] = {_CA_ANNOTATION: certificates}
    file = {"path": "ca.pem", "fieldRef": {"fieldPath": f"metadata.annotations['{_CA_ANNOTATION}']"}}
    manifest["spec"]["volumes"].append({"name": "store-ca", "downwardAPI": {"items": [file]}})
    manifest["spec"]["containers"][0]["volumeMounts"].append({"name": "store-ca", "mountPath": _CA_FOLDER})


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _literal(text: str) -> str:
    """Kubernetes would replace $(NAME) with that variable's value, a Secret's too."""
    return text.replace("$", "$$")


def _origin(volume: Volume) -> dict[str, Any]:
    if volume.claim:
        return {"persistentVolumeClaim": {"claimName": volume.claim, "readOnly": volume.read_only}}
    return {"hostPath": {"path": volume.host_path}}


def _variables(pod: Pod, given: Mapping[str, str]) -> list[dict[str, Any]]:
    plain = {
        **given,
        **({ENDPOINT_VARIABLE: pod.store_endpoint_url} if pod.store_endpoint_url else {}),
        **({EXTRA_NAMES_VARIABLE: ",".join(pod.secret_env)} if pod.secret_env else {}),
        TERMINATION_LOG_VARIABLE: "/dev/termination-log",
        **pod.env,
    }
    by_reference: dict[str, Any] = {NODE_VARIABLE: {"fieldRef": {"fieldPath": "spec.nodeName"}}} | {
        name: {"secretKeyRef": {"name": ref.secret, "key": ref.key}} for name, ref in pod.secret_env.items()
    }
    return [{"name": name, "value": _literal(value)} for name, value in plain.items()] + [
        {"name": name, "valueFrom": origin} for name, origin in by_reference.items()
    ]
