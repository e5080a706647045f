"""From a DAG run's params to its plan."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelwatch.plan.model import Bump, Hunt, Plan
from kernelwatch.plan.planning import make_plan, plan_hunt
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.sources import Source
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.redaction import redact

ALL_KERNELS = "all"


def is_allowed(text: str, patterns: Sequence[str]) -> bool:
    """`*` stands for part of one name or version, so it cannot add a URL, a host, an option or a folder."""
    expressions = ("[A-Za-z0-9_.+-]*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
    return ".." not in re.split("[/:#]", text) and any(re.fullmatch(expression, text) for expression in expressions)


def _text(params: Mapping[str, Any], name: str) -> str | None:
    return (params.get(name) or "").strip() or None


def plan_nightly(settings: Settings, params: Mapping[str, Any], store: Store | None = None) -> Plan:
    profile, case_filter = Profile(params["profile"]), _text(params, "case_filter")
    return make_plan(settings, kernels=params["kernels"], profile=profile, case_filter=case_filter, store=store)


def plan_bump(settings: Settings, params: Mapping[str, Any], store: Store | None = None) -> Plan:
    """A source or image runs code in a pod that holds credentials, so only listed ones are accepted."""
    kernel, (base, head, image) = (params["kernel"], (_text(params, name) for name in ("base", "head", "image")))
    if not (head or image) or (base and not head):
        raise UsageError("a bump needs a head or an image, and a base needs a head")
    if head and kernel == ALL_KERNELS:
        raise UsageError("choose the kernel that the head is a build of")
    if image and not is_allowed(image, settings.bump.allowed_images):
        raise UsageError(f"the image {image!r} is not allowed: it matches nothing in bump.allowed_images")
    if image and not all(target.pod for target in settings.targets.values()):
        raise UsageError("an image can be tried only when every target runs in pods")
    pin = settings.options(kernel).source if head else None

    def allowed(source: str) -> str:
        if source != pin and not is_allowed(source, settings.bump.allowed_sources):
            raise UsageError(f"the source {source!r} is not allowed: it matches nothing in bump.allowed_sources")
        return str(Source.parse(source, Path.cwd()))

    bump = Bump(base=allowed(base) if base else pin, head=allowed(head) if head else None, image=image)
    kernels, case_filter = [] if kernel == ALL_KERNELS else [kernel], _text(params, "case_filter")
    return make_plan(
        settings, kernels=kernels, profile=Profile(params["profile"]), case_filter=case_filter, bump=bump, store=store
    )


def plan_weekly_hunt(settings: Settings, params: Mapping[str, Any], store: Store | None = None) -> Plan:
    plan = make_plan(settings, kernels=params["kernels"], profile=Profile(params["profile"]), store=store)
    for name in {check.target for check in plan.checks}:
        if params["seconds"] >= (deadline := settings.targets[name].deadline_seconds):
            raise UsageError(
                f"a hunt of {params['seconds']} s does not fit the {deadline} s of targets.{name}.deadline_seconds"
            )
    return plan_hunt(plan, Hunt.of(params["seconds"], params.get("seed")))


@dataclass(frozen=True)
class Planner:
    """How a DAG plans its runs."""

    plan: Callable[[Settings, Mapping[str, Any], Store], Plan]
    unplanned_bump: Bump | None
    unplanned_hunt: Hunt | None = None

    def failed(self, settings: Settings, run: str, problem: str, params: Mapping[str, Any] | None = None) -> Plan:
        """Even a run that could not be planned is reported, and a bump or a hunt stays out of the history."""
        params = params or {}
        # `status` goes by whole nights, so it must see one that was lost, and not a mistake in a filter.
        is_whole = not _text(params, "case_filter") and set(params.get("kernels", ())) >= set(settings.enabled_kernels)
        return Plan(
            run=run,
            created=datetime.now(UTC),
            profile=params.get("profile", settings.default_profile),
            complete=is_whole and not (settings.overrides or self.unplanned_bump or self.unplanned_hunt),
            problem=redact(problem),
            bump=self.unplanned_bump,
            hunt=self.unplanned_hunt,
        )


NIGHTLY_PLANNER, BUMP_PLANNER = Planner(plan_nightly, None), Planner(plan_bump, Bump())
HUNT_PLANNER = Planner(plan_weekly_hunt, None, Hunt(seconds=0, seed=0))
