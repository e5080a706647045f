"""Judges and stores results that no launcher saw being made."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.archive.ownership import admit
from kernelwatch.archive.past import load_past
from kernelwatch.archive.reading import parse
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.judging.model import Report
from kernelwatch.judging.past import Past
from kernelwatch.judging.verdict import judge_check, judge_run
from kernelwatch.ops.registry import all_ops
from kernelwatch.plan import Bump, Plan, PlannedCheck, run_name
from kernelwatch.results import Attempt, Cause, CheckResult, Ending, Override, Problem
from kernelwatch.results.overrides import is_foreign
from kernelwatch.run.steps import aggregate, publish
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError, UsageError

COMPLETED = Ending(problem=Problem(cause=Cause.COMPLETED))
_LARGEST_FILE = 2**29


def read_results(paths: Sequence[Path]) -> list[CheckResult]:
    try:
        for path in (path for path in paths if path.stat().st_size > _LARGEST_FILE):
            raise UsageError(f"{path} is no result: a result file may be {_LARGEST_FILE >> 20} MiB at most")
        return [parse(CheckResult, path.read_bytes(), str(path)) for path in paths]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error
    except CorruptError as error:
        raise UsageError(str(error)) from error


def plan_for_results(results: Sequence[CheckResult], settings: Settings) -> Plan:
    """The plan that a set of `check --output` files amounts to."""
    pairs = [(result.kernel, result.target) for result in results]
    for kernel, target in (pair for pair in pairs if pairs.count(pair) > 1):
        raise UsageError(f"two results are for {kernel} on target {target}; give each its own --target")
    if len({result.profile for result in results}) > 1:
        raise UsageError("these results are of different profiles")
    first = min(results, key=lambda result: result.started)
    filters = sorted({result.case_filter for result in results if result.case_filter})
    compared = next((result.comparison for result in results if result.comparison), None)
    if compared and not all(result.comparison for result in results):
        raise UsageError("results of `compare` and of `check` do not belong in one report")
    settings = settings.noting(*(override for result in results for override in _departures(result, settings)))
    # The same files may be stored both as an experiment and as an official run.
    identity = [*sorted(result.started.isoformat() for result in results), *map(str, settings.overrides)]
    return Plan(
        run=run_name(first.started, " ".join(identity)),
        created=first.started,
        profile=first.profile,
        settings=settings,
        case_filter=",".join(filters) or None,
        complete=not filters and {kernel for kernel, _ in pairs} >= set(settings.enabled_kernels),
        bump=compared.bump or Bump(base=compared.base, head=compared.head) if compared else None,
        checks=[
            PlannedCheck(
                kernel=r.kernel, target=r.target, cases=r.planned, timed_cases=sum(bool(c.timing) for c in r.cases)
            )
            for r in results
        ],
    )


def _departures(result: CheckResult, settings: Settings) -> Iterator[Override]:
    """How a result differs from what these settings name, whatever settings it was made under."""
    functions = {
        case.id.partition("/")[0]: case.implementation.name
        for case in result.cases
        if case.implementation and not case.stood_in
    }
    chosen = {each.of: each.value for each in result.overrides if each.flag == "--impl"}
    for slot, function in (chosen | functions).items():
        if slot.partition("@")[0] in all_ops() or slot in chosen:
            yield Override(flag="--impl", of=slot, value=function, named=settings.named_function(slot))
    pin = settings.kernels.get(result.kernel, {}).get("source")
    yield from (each.model_copy(update={"named": pin}) for each in result.overrides if each.flag == "--source")
    yield from (each for each in result.overrides if not each.value or each.flag == "--set")
    yield from (each for each in result.overrides if each.flag == "--workload" and each.value not in settings.workloads)
    models = [each.function for each in settings.models]
    yield from (each for each in result.overrides if each.flag == "--model" and each.value not in models)


def judge_results(plan: Plan, results: Sequence[CheckResult], past: Past) -> Report:
    checks = zip(plan.checks, results, strict=True)
    return judge_run(
        plan, [judge_check(plan, planned, [Attempt.of(result, COMPLETED)], past) for planned, result in checks], past
    )


def import_results(store: Store, plan: Plan, results: Sequence[CheckResult]) -> str:
    """Store results that were made elsewhere as a run of their own, and publish it."""
    plan = admit(plan, store)
    if is_foreign(plan.settings.overrides):  # The owner may store the same files.
        plan.run = run_name(plan.created, f"{plan.run} {plan.installation}")
    folder = RunFolder(store, plan.run)
    plan = folder.write_plan(plan)
    for result in results:
        attempt = folder.attempt(result.kernel, result.target, 1)
        attempt.write_result(result)
        attempt.write_ending(COMPLETED)
    past = load_past(plan, store)
    revision = aggregate(folder, plan, past)
    publish(folder, revision, past)
    return revision
