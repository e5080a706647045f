"""Chooses a run's cases."""

import glob
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from kernelwatch.calls.cases import calls_of, read_workloads, saved_case
from kernelwatch.calls.model import Workload
from kernelwatch.ops import Case
from kernelwatch.ops.cases import WARM
from kernelwatch.ops.drawn import case_named
from kernelwatch.ops.findings import hunt_id, is_drawn, is_finding, is_hunt
from kernelwatch.ops.registry import all_ops, get_kernel
from kernelwatch.plan.model import Hunt, Plan, PlannedCheck, run_name
from kernelwatch.plan.model_cases import model_cases
from kernelwatch.results import Profile
from kernelwatch.results.bump import Bump
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError, unknown


def patterns_of(case_filter: str | None) -> list[str]:
    return [pattern.strip() for pattern in (case_filter or "*").split(",")]


def matches(case_id: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(case_id, pattern) for pattern in patterns)


def only(case_id: str) -> list[str]:
    return ["--case", glob.escape(case_id)]


def _with_warm_twin(case: Case) -> list[Case]:
    return (
        [case, case.variant(case.name + WARM, warm=True, needs_gpu=True)] if case.timed and not case.model else [case]
    )


def all_cases(settings: Settings, kernel: str, workloads: Iterable[Workload] = ()) -> list[Case]:
    def case_with_id(case_id: str) -> Case | None:
        return next(iter(cases_among(settings, kernel, [case_id])), None)

    saved = [saved_case(call, case_with_id) for call in calls_of(workloads, kernel)]
    cases = get_kernel(kernel).all_cases(settings.options(kernel), [*saved, *model_cases(settings, kernel)])
    if settings.timing.warm:
        cases = [each for case in cases for each in _with_warm_twin(case)]
    if repeated := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise UsageError(f"{kernel} has two cases named {repeated[0]}")
    return cases


def _with_drawn(listed: list[Case], settings: Settings, kernel: str, ids: Iterable[str]) -> list[Case]:
    """Adds the cases that these ids spell out."""
    contracts, known = get_kernel(kernel).contracts(settings.options(kernel)), {case.id for case in listed}
    unlisted = (each for each in dict.fromkeys(ids) if is_drawn(each) and each == glob.escape(each))
    named = ((contracts.get(each.partition("/")[0]), each) for each in unlisted if each not in known)
    return listed + [case_named(contract, each) for contract, each in named if contract]


def cases_among(settings: Settings, kernel: str, ids: Sequence[str], workloads: Iterable[Workload] = ()) -> list[Case]:
    wanted, listed = set(ids), all_cases(settings, kernel, workloads)
    return _with_drawn([case for case in listed if case.id in wanted], settings, kernel, ids)


def _is_of_shipped_implementation(case: Case) -> bool:
    return any(each.name == case.implementation for each in all_ops()[case.slot].implementations)


def _is_asked_for(case: Case, patterns: Sequence[str]) -> bool:
    failed_there = case.saved and (case.saved.made_as or "").startswith(f"{case.callee}/")
    return bool(failed_there) or matches(case.id, patterns)


def make_plan(
    settings: Settings,
    *,
    kernels: Sequence[str] = (),
    profile: Profile | None = None,
    case_filter: str | None = None,
    targets: Sequence[str] = (),
    bump: Bump | None = None,
    store: Store | None = None,
) -> Plan:
    """Plan every enabled kernel on every target, unless some are named. `store` replaces the settings' own."""
    chosen = list(dict.fromkeys(kernels or settings.enabled_kernels))
    if not chosen:
        raise UsageError("the settings enable no kernel")
    patterns = patterns_of(case_filter)
    for pattern in (each for each in patterns if is_finding(each) and each != glob.escape(each)):
        raise UsageError(f"{pattern!r} would be a hunt's findings, which are on no list; give one by its whole id")
    workloads = read_workloads(settings, store)
    cases = {
        kernel: _with_drawn(all_cases(settings, kernel, workloads.values()), settings, kernel, patterns)
        for kernel in chosen
    }
    profile = profile or settings.default_profile
    is_set = any(each.flag == "--set" and (each.value or "").startswith("profile=") for each in settings.overrides)
    if is_set and profile is not settings.profile:
        raise UsageError(f"--profile {profile} and --set profile={settings.profile} disagree")
    if profile is Profile.QUICK:  # Hundreds of cases that no CPU can run would only be noise.
        asked = [pattern for pattern in patterns if "@" in pattern]
        cases = {
            kernel: [case for case in listed if not _is_of_shipped_implementation(case) or _is_asked_for(case, asked)]
            for kernel, listed in cases.items()
        }
    ids = [case.id for listed in cases.values() for case in listed]
    for pattern in patterns:
        if not any(fnmatchcase(case_id, pattern) for case_id in ids):
            raise UsageError(
                f"no case of {', '.join(chosen)} matches {pattern!r}; a filter must match a whole id, "
                f"and `kernelwatch cases` lists them"
            )
    selected = {kernel: [case for case in listed if matches(case.id, patterns)] for kernel, listed in cases.items()}
    for override in settings.overrides:
        if override.of and not selected.get(kernel := override.of.partition(".")[0]):
            raise UsageError(f"no case of {kernel} is planned, so nothing would test {override}")
    planned = {case.saved.digest for listed in selected.values() for case in listed if case.saved}
    for override in (each for each in settings.overrides if each.flag == "--workload" and each.value in workloads):
        calls = workloads[override.value or ""].calls
        if not any(call.digest in planned for call in calls):
            slots = ", ".join(sorted({call.slot for call in calls}))
            raise UsageError(f"none of its calls, which are of {slots}, is planned, so nothing would test {override}")
    models = {case.model for listed in selected.values() for case in listed}
    for override in (each for each in settings.overrides if each.flag == "--model" and each.value not in models):
        raise UsageError(
            f"no case of {', '.join(chosen)} that runs a model is planned, so nothing would test {override}"
        )
    now = datetime.now(UTC)
    return Plan(
        run=run_name(now, uuid.uuid4().hex),
        created=now,
        profile=profile,
        settings=settings,
        case_filter=case_filter or None,
        complete=not case_filter and set(chosen) >= set(settings.enabled_kernels),
        bump=bump,
        workloads=workloads,
        checks=[
            PlannedCheck(
                kernel=kernel, target=target, cases=[c.id for c in listed], timed_cases=sum(c.timed for c in listed)
            )
            for target in targets or settings.targets
            for kernel, listed in selected.items()
            if listed and (targets or settings.targets[target].runs(kernel))
        ],
    )


def with_hunt(plan: Plan, hunt: Hunt, slots: Sequence[str] = ()) -> Plan:
    """Adds a hunt in these ops or `OP@NAME`s, or else in each op that has both axes and a planned case."""
    checks = []
    for check in plan.checks:
        contracts = get_kernel(check.kernel).contracts(plan.settings.options(check.kernel))
        for slot in (slot for slot in slots if slot not in contracts and contracts):
            raise UsageError(unknown(f"op of {check.kernel} to hunt in", slot, contracts))
        planned = {case_id.partition("/")[0] for case_id in check.cases}
        hunted = [
            name
            for name, each in contracts.items()
            if (name in slots if slots else name in planned and not _is_of_shipped_implementation(each.base))
        ]
        checks.append(check.model_copy(update={"cases": [*check.cases, *map(hunt_id, hunted)]}))
    if checks == plan.checks:
        raise UsageError("there is nothing to hunt in: none of the chosen ops declares its arguments")
    return plan.model_copy(update={"hunt": hunt, "checks": checks})


def plan_hunt(plan: Plan, hunt: Hunt, slots: Sequence[str] = ()) -> Plan:
    """The same kernels and targets, with a hunt in place of their cases."""
    hunting = with_hunt(plan, hunt, slots)
    checks = [
        PlannedCheck(kernel=check.kernel, target=check.target, cases=hunted)
        for check in hunting.checks
        if (hunted := list(filter(is_hunt, check.cases)))
    ]
    for override in (each for each in plan.settings.overrides if each.flag == "--impl"):
        if not any(hunt_id(override.of) in check.cases for check in checks):
            raise UsageError(f"{override.of} is not hunted in, so nothing would test {override}")
    return hunting.model_copy(update={"checks": checks, "complete": False})
