"""Kernels, checked here and now with no Airflow. The commands and the Python API both come here."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from kernelwatch.archive.past import against_store, load_past
from kernelwatch.judging.model import Report
from kernelwatch.judging.past import Past
from kernelwatch.measuring.check import unfinished_result
from kernelwatch.measuring.follow_up import NO_FOLLOW_UP, FollowUp
from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.measuring.recorder import Recorder
from kernelwatch.plan import Bump, Plan, PlannedCheck, make_plan
from kernelwatch.plan.model import ALL_KERNELS
from kernelwatch.plan.params import bump_of, with_paths
from kernelwatch.plan.planning import matches, patterns_of
from kernelwatch.results import Cause, CheckResult, Profile, Progress, Status
from kernelwatch.run.check import run_check
from kernelwatch.run.result_files import judge_results
from kernelwatch.settings import Settings
from kernelwatch.settings.loading import settings_file_name
from kernelwatch.settings.overrides import load_with
from kernelwatch.sources import absolute_source
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import valid_name
from kernelwatch.support.turns import turn_at_gpu

_THIS_MACHINE = "local"
# Of the time that keeping the outcome so far may take: little while cases pass quickly, and more while one is slow.
_SHARE_OF_THE_WORK, _SHARE_OF_A_WAIT = 0.05, 0.25


@dataclass(frozen=True)
class Choices:
    """What `check`, `compare` and `bisect` all let a caller choose."""

    kernel: str
    """Or "all", but not for `bisect`."""
    profile: Profile | None = None
    cases: Sequence[str] | None = None
    impl: Mapping[str, str] | None = None
    settings_file: Path | None = None
    no_known_failures: bool = False
    workloads: Sequence[str] | None = None
    assignments: Sequence[str] | None = None
    source: str | None = None
    models: Sequence[str] | None = None

    def plan_check(self, target: str | None = None, store: str | None = None) -> Plan:
        """With a store, the plan names the past that it holds."""
        try:
            valid_name(_THIS_MACHINE if target is None else target)
        except ValueError as error:
            raise UsageError(f"--target: {error}") from error
        if self.source is not None and self.kernel == ALL_KERNELS:
            raise UsageError("a source is a build of one kernel; with all, write --set kernels.NAME.source=SOURCE")
        plan = self._plan(self._settings(store), target or _THIS_MACHINE)
        return plan if store is None else against_store(plan, any_target=target is None)

    def plan_comparison(
        self, head: str | None, base: str | None = None, head_python: str | None = None, base_python: str | None = None
    ) -> Plan:
        if head is None and head_python is None:
            raise UsageError("name what to compare: a head, a head's Python, or both")
        settings, asked = self._settings(), Bump(base=base, head=head, base_python=base_python, head_python=head_python)
        return self._plan(settings, _THIS_MACHINE, bump_of(settings, self.kernel, with_paths(asked, absolute_source)))

    def require_planned(self, plan: Plan, planned: PlannedCheck) -> None:
        """Refuses a choice that a stored plan would overrule, since its green would be of something else."""
        settings, patterns = plan.settings, patterns_of(",".join(self.cases or ()))
        agrees = {
            "--profile": self.profile in (None, plan.profile),
            "--case": not self.cases
            or (
                set(patterns) <= set(patterns_of(plan.case_filter))
                and all(matches(case, patterns) for case in planned.cases)
            ),
            "--impl": all(
                settings.with_impl(slot, function).function(slot) == settings.function(slot)
                for slot, function in (self.impl or {}).items()
            ),
            "--source": self.source is None or absolute_source(self.source) == plan.source(self.kernel),
            "--no-known-failures": not self.no_known_failures
            or not (plan.known_failures or settings.use_shipped_known_failures),
            "--workload": not self.workloads,
            "--model": not self.models,
            "--set": not self.assignments,
        }
        for flag in (flag for flag, is_planned in agrees.items() if not is_planned):
            raise UsageError(f"--attempt runs what its plan says, so it cannot take this {flag}")

    def of_one_kernel(self) -> Self:
        if self.kernel == ALL_KERNELS:
            raise UsageError("only `check` and `compare` take all; name one kernel")
        return self

    def _settings(self, store: str | None = None) -> Settings:
        return load_with(
            self.settings_file,
            store=store,
            impl=self.impl,
            no_known_failures=self.no_known_failures,
            kernel=None if self.kernel == ALL_KERNELS else self.kernel,
            source=self.source,
            workloads=self.workloads or (),
            assignments=self.assignments or (),
            models=self.models or (),
        )

    def _plan(self, settings: Settings, target: str, bump: Bump | None = None) -> Plan:
        case_filter = ",".join(self.cases or ())
        kernels = [] if self.kernel == ALL_KERNELS else [self.kernel]
        plan = make_plan(
            settings, kernels=kernels, profile=self.profile, case_filter=case_filter, targets=[target], bump=bump
        )
        plan.settings_file = settings_file_name(self.settings_file)
        return plan


class Outcome(NamedTuple):
    results: list[CheckResult]
    report: Report
    past: Past
    is_last: bool = True


class ChecksHere:
    """Measures and judges a plan's checks, one after another. Nothing is stored."""

    def __init__(self, plan: Plan, keep: Callable[[Outcome], None] | None = None) -> None:
        """`keep` is handed the outcome so far, now and then, in case the process is killed with no warning."""
        later = [each.kernel for each in plan.checks[1:]]  # What they lack is said before the first has run.
        require_inputs(plan.settings, later, bool(plan.proposed.head_python))
        self._plan, self._keep = plan, keep
        self._past = load_past(plan, plan.settings.open_store()) if plan.past else Past()
        self._results: list[CheckResult] = []
        self._recorder = Recorder()
        self._kept: object = None
        self._kept_at = self._keeping_seconds = 0.0

    def run(self, *listeners: Callable[[Progress], None], follow_up: FollowUp = NO_FOLLOW_UP) -> Outcome:
        self._keep_if_due()
        for planned in self._plan.checks:
            self._recorder = Recorder(*listeners, on_pause=self._keep_if_due)
            with turn_at_gpu(partial(print, file=sys.stderr)):
                result = run_check(self._plan, planned, self._past, self._recorder, follow_up=follow_up)
            self._recorder, is_first = Recorder(), not self._results
            self._results.append(result)
            has_run = any(case.status is not Status.NOT_RUN for case in result.cases)
            if result.problem and result.problem.cause is Cause.BAD_SETTINGS and is_first and not has_run:
                raise UsageError(result.problem.detail)
        return self.so_far()

    def so_far(self) -> Outcome:
        results = [*self._results, *filter(None, [self._recorder.cut_short()])]
        results += [unfinished_result(self._plan, planned) for planned in self._plan.checks[len(results) :]]
        return Outcome(results, judge_results(self._plan, results, self._past), self._past)

    def _keep_if_due(self) -> None:
        current, started = self._recorder.current, time.monotonic()
        rest = self._keeping_seconds / (_SHARE_OF_A_WAIT if current and current.stack else _SHARE_OF_THE_WORK)
        if self._keep and (current, self._recorder.log) != self._kept and started >= self._kept_at + rest:
            self._keep(self.so_far()._replace(is_last=False))
            self._kept, self._kept_at = (current, self._recorder.log), time.monotonic()
            self._keeping_seconds = self._kept_at - started
