"""Names the way in which a pod ended. Works on the API's own JSON."""

import re
from collections.abc import Sequence
from typing import Any

from kernelwatch.plan.launch import case_in_termination_message, parse_termination_message
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch_airflow.operators.pod_spec import CONTAINER

Json = dict[str, Any]

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable", "ImageInspectError")
_EVICTION_EVENTS = ("Evicted", "Preempted", "Preempting", "TaintManagerEviction")
_POD_REASONS = {
    "Evicted": Cause.EVICTED,
    "Preempting": Cause.EVICTED,
    "Terminated": Cause.EVICTED,
    "NodeLost": Cause.EVICTED,
    "DeadlineExceeded": Cause.DEADLINE,
}
_SIGNAL_EXIT = 128
_CONTAINER_PATH = f"spec.containers{{{CONTAINER}}}"


def pod_ending(pod: Json | None, events: Sequence[Json], has_result: bool) -> Ending:
    """A check that stored its whole result has completed, whatever happened to its pod afterwards."""
    container = _container(pod)
    problem = _problem(pod, container) if pod else _vanished(events)
    if problem.cause is Cause.DEADLINE:
        problem = _still_pulling(events) or problem
    if has_result and problem.cause is not Cause.OUT_OF_MEMORY:
        problem = Problem(cause=Cause.COMPLETED)
    else:
        problem.running = case_in_termination_message(container.get("state", {}).get("terminated", {}).get("message"))
    scheduled = (re.search(r" to (\S+)$", e.get("message", "")) for e in events if e.get("reason") == "Scheduled")
    node = pod["spec"].get("nodeName") if pod else next((found[1] for found in scheduled if found), None)
    return Ending(problem=problem, node=node, image=container.get("imageID") or None)


def is_running(pod: Json) -> bool:
    """And nothing has set out to stop it."""
    undisturbed = _problem(pod, _container(pod)).cause is Cause.DEADLINE and not pod["status"].get("reason")
    return undisturbed and "running" in _container(pod).get("state", {})


def _container(pod: Json | None) -> Json:
    statuses: list[Json] = pod.get("status", {}).get("containerStatuses", []) if pod else []
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _still_pulling(events: Sequence[Json]) -> Problem | None:
    """The pod's deadline runs while the kubelet pulls, and overwrites the container's reason for waiting."""
    own = [event for event in events if event.get("involvedObject", {}).get("fieldPath") == _CONTAINER_PATH]
    reasons = {event.get("reason") for event in own}
    if "Pulling" not in reasons or reasons & {"Pulled", "Started"}:
        return None
    failures = (event["message"] for event in own if event.get("message", "").startswith("Failed to pull"))
    return Problem(cause=Cause.IMAGE_NOT_PULLABLE, detail=next(failures, "still pulling at the pod's deadline"))


def _vanished(events: Sequence[Json]) -> Problem:
    for event in events:
        if event.get("reason") in _EVICTION_EVENTS:
            return Problem(cause=Cause.EVICTED, detail=event.get("message", ""))
    return Problem(cause=Cause.DELETED, detail="the pod was deleted, or its node drained, before it had a result")


def _problem(pod: Json, container: Json) -> Problem:
    status = pod.get("status", {})
    reason, message = status.get("reason"), status.get("message", "").strip()
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    ended, waiting = (container.get("state", {}).get(state, {}) for state in ("terminated", "waiting"))

    said = parse_termination_message(ended.get("message"))
    if reason == "DeadlineExceeded" and said and said.cause is Cause.STORE_UNREACHABLE:
        return said  # Kubernetes' clock ran on while it waited, so another attempt is due.
    if reason in _POD_REASONS:
        return Problem(cause=_POD_REASONS[reason], detail=message)
    if ended.get("reason") == "OOMKilled":
        return Problem(cause=Cause.OUT_OF_MEMORY, detail="the pod reached its memory limit")
    if (disruption := conditions.get("DisruptionTarget")) and disruption["status"] == "True":
        return Problem(cause=Cause.EVICTED, detail=disruption.get("message", ""))
    if pod["metadata"].get("deletionTimestamp"):
        return _vanished([])
    if reason and status.get("phase") == "Failed":  # UnexpectedAdmissionError, OutOfnvidia.com/gpu and the like.
        return Problem(cause=Cause.ADMISSION_ERROR, detail=f"{reason}: {message}")
    if ended:
        return said or _exited(ended)
    if not pod["spec"].get("nodeName"):
        return Problem(cause=Cause.UNSCHEDULABLE, detail=conditions.get("PodScheduled", {}).get("message", ""))
    if waiting.get("reason") == "InvalidImageName":  # The one failure that no registry and no other node can cure.
        return Problem(cause=Cause.BAD_SETTINGS, detail=f"InvalidImageName: {waiting.get('message', '')}")
    if waiting.get("reason") in _IMAGE_REASONS:
        return Problem(cause=Cause.IMAGE_NOT_PULLABLE, detail=f"{waiting['reason']}: {waiting.get('message', '')}")
    if status.get("phase") in ("Pending", "Failed"):
        detail = f"{waiting.get('reason', 'no container')}: {waiting.get('message', 'the container did not start')}"
        return Problem(cause=Cause.ADMISSION_ERROR, detail=detail)
    return Problem(cause=Cause.DEADLINE, detail="the pod was still running when the task stopped waiting")


def _exited(ended: Json) -> Problem:
    code = ended["exitCode"]
    if ended.get("reason") == "StartError":
        return Problem(cause=Cause.ADMISSION_ERROR, detail=ended.get("message", ""))
    if code > _SIGNAL_EXIT:
        return Problem(cause=Cause.KILLED, detail=f"by signal {code - _SIGNAL_EXIT}")
    return Problem(cause=Cause.NO_RESULT, detail=f"the pod exited with status {code} and stored no result")
