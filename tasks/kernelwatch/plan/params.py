"""From a DAG run's params to its plan."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelwatch.plan.model import ALL_KERNELS, Hunt, Plan
from kernelwatch.plan.planning import make_plan, plan_hunt
from kernelwatch.results import Profile
from kernelwatch.results.bump import Bump
from kernelwatch.settings import Settings
from kernelwatch.sources import Source
from kernelwatch.sources.python import absolute_python
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.redaction import redact


def is_allowed(text: str, patterns: Sequence[str]) -> bool:
    """`*` stands for part of one name or version, so it cannot add a URL, a host, an option or a folder."""
    expressions = ("[A-Za-z0-9_.+-]*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
    return ".." not in re.split("[/:#]", text) and any(re.fullmatch(expression, text) for expression in expressions)


def _text(params: Mapping[str, Any], name: str) -> str | None:
    return (params.get(name) or "").strip() or None


def plan_nightly(settings: Settings, params: Mapping[str, Any], store: Store | None = None) -> Plan:
    profile, case_filter = Profile(params["profile"]), _text(params, "case_filter")
    return make_plan(settings, kernels=params["kernels"], profile=profile, case_filter=case_filter, store=store)


def bump_of(settings: Settings, kernel: str, asked: Bump) -> Bump:
    """For all kernels, a source is of a package that they share. For one, the base defaults to its pin."""
    if (asked.base and not asked.head) or (asked.base_python and not asked.head_python):
        raise UsageError("a base needs a head, and a base's Python needs a head's")
    if asked.head and kernel == ALL_KERNELS:
        return asked.model_copy(update={"is_shared": True})
    return asked.model_copy(update={"base": asked.base or settings.options(kernel).source}) if asked.head else asked


def with_paths(asked: Bump, source: Callable[[str], str]) -> Bump:
    """Whatever was typed, as it can be found from any folder."""
    readers = {"base": source, "head": source, "base_python": absolute_python, "head_python": absolute_python}
    typed = asked.model_dump(exclude_none=True)
    return asked.model_copy(update={name: read(typed[name]) for name, read in readers.items() if name in typed})


def _asked_bump(params: Mapping[str, Any]) -> Bump:
    names = ("base", "head", "image", "base_python", "head_python")
    return Bump.model_validate({name: _text(params, name) for name in names})


def plan_bump(settings: Settings, params: Mapping[str, Any], store: Store | None = None) -> Plan:
    """A source, a Python or an image runs code beside the store's credentials, so only listed ones are accepted."""
    kernel, asked = params["kernel"], _asked_bump(params)
    if not asked.head_name:
        raise UsageError("a bump needs a head, a head's Python or an image")
    if asked.image and not is_allowed(asked.image, settings.bump.allowed_images):
        raise UsageError(f"the image {asked.image!r} is not allowed: it matches nothing in bump.allowed_images")
    if asked.image and not all(target.pod for target in settings.targets.values()):
        raise UsageError("an image can be tried only when every target runs in pods")
    if asked.head_python and any(target.pod for target in settings.targets.values()):
        raise UsageError("a Python can be tried only when no target runs in pods; for those, name an image")
    pin = None if kernel == ALL_KERNELS else settings.options(kernel).source
    for text in filter(None, (asked.base, asked.head, asked.base_python, asked.head_python)):
        if text != pin and not is_allowed(text, settings.bump.allowed_sources):
            raise UsageError(f"the source {text!r} is not allowed: it matches nothing in bump.allowed_sources")
    bump = bump_of(settings, kernel, with_paths(asked, lambda text: str(Source.parse(text, Path.cwd()))))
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
            bump=self.unplanned_bump and _asked_bump({name: redact(str(each or "")) for name, each in params.items()}),
            hunt=self.unplanned_hunt,
        )


NIGHTLY_PLANNER, BUMP_PLANNER = Planner(plan_nightly, None), Planner(plan_bump, Bump())
HUNT_PLANNER = Planner(plan_weekly_hunt, None, Hunt(seconds=0, seed=0))
