"""Lays the pod that kernelwatch needs over a user's template. The template outranks every default, but no setting."""

from pathlib import Path
from typing import Any

import yaml

from kernelwatch.settings.targets import Pod
from kernelwatch_airflow.operators.pod_spec import CONTAINER

Json = dict[str, Any]
_SECURITY = "securityContext"


def with_template(manifest: Json, pod: Pod) -> Json:
    template = yaml.safe_load(Path(pod.template or "").read_bytes())
    spec, containers = manifest["spec"], template.get("spec", {}).get("containers") or [{"name": CONTAINER}]
    if not (theirs := next((each for each in containers if each.get("name") == CONTAINER), None)):
        raise ValueError(f"{pod.template} has no container named {CONTAINER}")
    (ours,) = spec["containers"]
    for name in _left_to_the_template(pod, theirs.get("resources", {})):
        for amounts in ours["resources"].values():
            amounts.pop(name, None)
    has_own_memory = any(each.get("mountPath") == "/dev/shm" for each in theirs.get("volumeMounts", ()))
    if has_own_memory and "shared_memory" not in pod.model_fields_set:
        ours["volumeMounts"], spec["volumes"] = ours["volumeMounts"][1:], spec["volumes"][1:]
    for own, other in ((ours, theirs), (spec, template.get("spec", {}))):
        own[_SECURITY] = own[_SECURITY] | other.get(_SECURITY, {})
    for key in {"automountServiceAccountToken", "enableServiceLinks"} & template.get("spec", {}).keys():
        del spec[key]
    merged: Json = _merged(template, manifest)
    merged["spec"]["containers"].sort(key=lambda each: each["name"] != CONTAINER)  # Airflow takes the first for ours.
    return merged


def _left_to_the_template(pod: Pod, resources: Json) -> set[str]:
    """A claim stands for the GPU. A request of ours could be over the template's limit, so they go together."""
    named = {*resources.get("requests", ()), *resources.get("limits", ())}
    named |= {pod.gpu_resource} if resources.get("claims") else set()
    keys = {"cpu": "cpu", "memory": "memory", "gpus": pod.gpu_resource}
    return named - {resource for key, resource in keys.items() if key in pod.model_fields_set}


def _merged(theirs: Any, ours: Any, key: str = "") -> Any:
    if isinstance(theirs, dict) and isinstance(ours, dict) and key != _SECURITY:
        return theirs | {name: _merged(theirs.get(name), each, name) for name, each in ours.items()}
    if not (isinstance(theirs, list) and isinstance(ours, list)) or key == "args":
        return ours
    by_name = {_name_of(each): each for each in theirs}
    for each in ours:
        by_name[_name_of(each)] = _merged(by_name.get(_name_of(each)), each) if key == "containers" else each
    return list(by_name.values())


def _name_of(item: Json) -> str:
    return str(item.get("mountPath") or item.get("name") or item)
