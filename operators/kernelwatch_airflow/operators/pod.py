"""Runs a check in a GPU pod."""

import itertools
import json
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.sdk import BaseHook, Context
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowTaskTimeout, TaskDeferralTimeout
from kubernetes.client import ApiClient, ApiException, V1Pod

from kernelwatch.archive.run_folder import AttemptFolder, RunFolder
from kernelwatch.results import Cause, Ending, Problem
from kernelwatch.settings import Settings
from kernelwatch.settings.targets import Pod
from kernelwatch.store.patience import OUTAGE_SECONDS
from kernelwatch.support.errors import StoreError, UsageError
from kernelwatch.support.redaction import redact
from kernelwatch_airflow.context import name_of_run
from kernelwatch_airflow.links import ReportLink
from kernelwatch_airflow.operators.check import CheckTask
from kernelwatch_airflow.operators.pod_fate import Json, is_running, pod_ending
from kernelwatch_airflow.operators.pod_spec import CONTAINER, pod_manifest, pod_name, prefer_other_nodes
from kernelwatch_airflow.operators.pod_template import with_template
from kernelwatch_airflow.operators.pod_trigger import PatientPodTrigger

_POD_LABEL = "kernelwatch/pod"
_SLACK_SECONDS = 300
_SETTLE_SECONDS = 30
_API_SECONDS = 30


class GpuKernelPodOperator(KubernetesPodOperator):
    """Checks one kernel on one target. The pod is built from the target's settings.

    The parent creates and follows the pod. How it ended is read afresh from the API and the store, since
    the parent may hold a stale status, skip `cleanup`, or take a vanished pod for a success.
    """

    template_fields = ()
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, settings: Settings, kernel: str, target: str, **kwargs: Any) -> None:
        pod, deadline = settings.targets[target].pod, settings.targets[target].deadline_seconds
        if pod is None:
            raise UsageError(f"target {target} has no pod table")
        longest = pod.schedule_timeout_seconds + pod.startup_timeout_seconds + deadline
        longest += OUTAGE_SECONDS + _SLACK_SECONDS
        defaults: dict[str, Any] = {
            "kubernetes_conn_id": pod.kubernetes_conn_id,
            "deferrable": pod.deferrable,
            "retries": pod.retries,
            "retry_delay": timedelta(seconds=pod.retry_delay_seconds),
            "execution_timeout": timedelta(seconds=longest),  # For a node that goes silent.
            "schedule_timeout_seconds": pod.schedule_timeout_seconds,
            "startup_timeout_seconds": pod.startup_timeout_seconds,
            "startup_check_interval_seconds": pod.poll_seconds,
            "poll_interval": pod.poll_seconds,
            "logging_interval": 15,
        }
        super().__init__(
            **(defaults | kwargs),
            base_container_name=CONTAINER,
            random_name_suffix=False,
            log_pod_spec_on_failure=False,
            do_xcom_push=False,
        )
        self.settings, self.kernel, self.target, self.pod_settings = settings, kernel, target, pod
        self.run: str | None = None
        self._launching = self._trigger_timed_out = False
        self.report_anchor = f"#check-{kernel}-{target}"

    def execute(self, context: Context) -> None:
        self.run = name_of_run(context["dag_run"])
        check = CheckTask.open(self.settings, context, self.kernel, self.target)
        if problem := missing_connection(self.pod_settings):
            check.conclude(check.new_attempt(), Ending(problem=problem), self.log)
            return
        attempt = self._unfinished_attempt(check) or check.new_attempt()
        name = pod_name(self.kernel, self.target, attempt)
        self.labels = {**self.labels, _POD_LABEL: name, "app.kubernetes.io/name": "kernelwatch"}
        if attempt.has_result() and self._read_pod(name) is None:
            self._follow(context, name, lambda: None)
        else:
            self._follow(context, name, partial(self._launch, context, check, attempt, name))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> None:
        """Covers `trigger_reentry`, and a trigger that failed or timed out."""
        self.run = name_of_run(context["dag_run"])
        event = (next_kwargs or {}).get("event") or {}
        name, self._trigger_timed_out = event.get("name"), event.get("status") == "timeout"
        if name is None:
            check = CheckTask.open(self.settings, context, self.kernel, self.target)
            name = pod_name(self.kernel, self.target, check.attempts()[-1])
        self._follow(context, name, partial(super().resume_execution, next_method, next_kwargs, context))

    def defer(self, *, trigger: Any, **keywords: Any) -> NoReturn:
        super().defer(trigger=PatientPodTrigger(**trigger.serialize()[1]), **keywords)

    def delete_abandoned_pod(self, folder: RunFolder) -> None:
        """For a task that Airflow failed from outside, which gave it no chance to free its GPU."""
        for attempt in folder.attempts(self.kernel, self.target)[-1:]:
            if attempt.read_ending() is None:
                name = pod_name(self.kernel, self.target, attempt)
                self._ask(self.client.delete_namespaced_pod, name, self.pod_settings.namespace)

    def get_or_create_pod(self, pod_request_obj: V1Pod, context: Context) -> V1Pod:
        if self._read_pod(pod_request_obj.metadata.name):
            self.log.info("Following pod %s, which an earlier try started", pod_request_obj.metadata.name)
        else:
            self._create_when_there_is_room(pod_request_obj)
        return pod_request_obj

    def _create_when_there_is_room(self, pod: V1Pod) -> None:
        """A full quota refuses a pod, where a full cluster would queue it. Both waits share one limit."""
        give_up = time.monotonic() + self.pod_settings.schedule_timeout_seconds
        for tries in itertools.count():
            try:
                # Not the pod manager's, which logs the whole spec on a refusal.
                self.client.create_namespaced_pod(self.pod_settings.namespace, pod, _request_timeout=_API_SECONDS)
                break
            except ApiException as error:
                if not _is_for_a_quota(error) or time.monotonic() > give_up:
                    raise
                if not tries:
                    self.log.info("Waiting for the quota: %s", _refusal(error))
                time.sleep(self.pod_settings.poll_seconds)
        if tries:
            self.schedule_timeout_seconds = max(round(give_up - time.monotonic()), _SETTLE_SECONDS)

    def cleanup(self, *arguments: Any, **keywords: Any) -> None:
        """The parent's would delete the evidence and replace the real error; `_follow` cleans up instead."""

    def _unfinished_attempt(self, check: CheckTask) -> AttemptFolder | None:
        """The attempt of a try that died, if its pod or its result is still there."""
        last = next(reversed(check.attempts()), None)
        if last is None or last.read_ending():
            return None
        name = pod_name(self.kernel, self.target, last)
        pod = self._read_pod(name)
        if last.has_result() or (pod and not pod["metadata"].get("deletionTimestamp")):
            return last
        detail = "its pod was gone, and its task had not recorded why"
        last.write_ending(Ending(problem=Problem(cause=Cause.DELETED, detail=detail)))
        return None

    def _launch(self, context: Context, check: CheckTask, attempt: AttemptFolder, name: str) -> None:
        self._launching = True
        image = check.plan.proposed.image or self.pod_settings.image
        manifest = pod_manifest(
            self.pod_settings,
            name=name,
            image=image,
            arguments=check.arguments(attempt),
            variables=check.access.address_variables(),
            deadline_seconds=self.settings.targets[self.target].deadline_seconds,
        )
        if self.pod_settings.template:
            manifest = with_template(manifest, self.pod_settings)
        endings = [earlier.read_ending() for earlier in check.attempts()]
        prefer_other_nodes(manifest, [ending.node for ending in endings if ending and ending.node])
        self.full_pod_spec = PodGenerator.deserialize_model_dict(manifest)
        super().execute(context)

    def _follow(self, context: Context, name: str, step: Callable[[], object]) -> None:
        """Take one step of the parent's. Unless that defers, the pod is over: read it, free it, judge it."""
        failure: BaseException | None = None
        try:
            step()
        except (Exception, AirflowTaskTimeout) as error:
            failure = error
        pod, events = self._last_look(name)
        try:
            check = CheckTask.open(self.settings, context, self.kernel, self.target)
        except StoreError:
            self.log.error(
                "The store is down, so all we know of pod %s is %s", name, pod_ending(pod, events, False).problem
            )
            raise
        attempt = next(each for each in check.attempts() if pod_name(self.kernel, self.target, each) == name)
        ending = pod_ending(pod, events, attempt.has_result())
        if failure and ending.problem.cause is not Cause.COMPLETED:
            ending.problem = self._our_own_fault(failure, pod) or ending.problem
        ending.problem.detail = redact(ending.problem.detail)
        context["ti"].xcom_push("return_value", check.conclude(attempt, ending, self.log))

    def _our_own_fault(self, failure: BaseException, pod: Json | None) -> Problem | None:
        """A pod that never was, or that is fine while we lost sight of it, tells nothing about the cause."""
        if pod is None and self._launching and self.pod is None:
            if self.full_pod_spec is None:
                return Problem(cause=Cause.BAD_SETTINGS, detail=f"the pod cannot be built: {failure}")
            if isinstance(failure, ApiException) and _is_for_a_quota(failure):
                return Problem(cause=Cause.UNSCHEDULABLE, detail=_refusal(failure))
            if isinstance(failure, ApiException) and 400 <= failure.status < 500:
                return Problem(cause=Cause.ADMISSION_ERROR, detail=_refusal(failure))
            return Problem(cause=Cause.CLUSTER_UNREACHABLE, detail=type(failure).__name__)
        timed_out = self._trigger_timed_out or isinstance(failure, AirflowTaskTimeout | TaskDeferralTimeout)
        if pod and is_running(pod) and not timed_out:
            return Problem(cause=Cause.CLUSTER_UNREACHABLE, detail=f"lost sight of it: {type(failure).__name__}")
        return None

    def _last_look(self, name: str) -> tuple[Json | None, list[Json]]:
        """The pod's final state and its events. Deletes the pod, which frees its GPU."""
        namespace = self.pod_settings.namespace
        pod = self._read_pod(name)
        # A container's end reaches the API a moment before the pod's reason does.
        give_up = time.monotonic() + _SETTLE_SECONDS
        while pod and pod["status"].get("phase") == "Running" and time.monotonic() < give_up:
            time.sleep(1)
            pod = self._read_pod(name)
        selector = f"involvedObject.name={name}"
        try:
            events = self._ask(self.client.list_namespaced_event, namespace, field_selector=selector)
        finally:
            self._ask(self.client.delete_namespaced_pod, name, namespace)
        return pod, events["items"] if events else []

    def _read_pod(self, name: str) -> Json | None:
        return self._ask(self.client.read_namespaced_pod, name, self.pod_settings.namespace)

    @staticmethod
    def _ask(method: Callable[..., Any], *arguments: str, **keywords: str) -> Json | None:
        """The API's own JSON, or None if there is no such object."""
        try:
            reply = method(*arguments, **keywords, _request_timeout=_API_SECONDS)
        except ApiException as error:
            if error.status == 404:
                return None
            raise
        document: Json = ApiClient().sanitize_for_serialization(reply)
        return document


def missing_connection(pod: Pod) -> Problem | None:
    """Kubernetes' hook would take this machine's own credentials, if the name is its default one."""
    if "kubernetes_conn_id" in pod.model_fields_set:
        try:
            BaseHook.get_connection(pod.kubernetes_conn_id)
        except AirflowNotFoundException:
            detail = f"kubernetes_conn_id: Airflow has no connection {pod.kubernetes_conn_id!r}"
            return Problem(cause=Cause.BAD_SETTINGS, detail=detail)
    return None


def _is_for_a_quota(error: ApiException) -> bool:
    """The API has no code for this. It gives a conflict when two pods race for one quota."""
    return error.status in (403, 409) and any(
        words in _refusal(error) for words in ("exceeded quota", "resourcequotas")
    )


def _refusal(error: ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"
