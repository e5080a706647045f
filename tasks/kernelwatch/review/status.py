"""Whether all is well, for an outside monitor."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from kernelwatch.archive.notices import failed_chores, undelivered_alerts
from kernelwatch.calls.cases import read_workloads
from kernelwatch.history.ledger import Brief, Ledger, is_as_thorough
from kernelwatch.history.series import OFFICIAL, STAND_IN, Series, weight
from kernelwatch.history.standing import USUAL_MAX_AGE, Standing, is_recent
from kernelwatch.history.summaries import Verdict
from kernelwatch.judging.past import Past
from kernelwatch.judging.workloads import is_of_a_workload
from kernelwatch.plan import all_cases, matches
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError

_RETIRED_AFTER = timedelta(days=7)


def standing_of(
    store: Store, past: Past, settings: Settings, profile: Profile | None = None, max_age: timedelta = USUAL_MAX_AGE
) -> Standing:
    """The latest complete run speaks, if it is as thorough as the schedule's. No other run can make it greener."""
    ledger, awaited, now = past.ledger, profile or settings.default_profile, datetime.now(UTC)
    complete = ledger.counting.complete.values()
    fit = (run for run in complete if (run.profile is profile if profile else is_as_thorough(run.profile, awaited)))

    def outlasts_quick_runs(run: Brief) -> bool:
        return run.profile is Profile.NIGHTLY and run.verdict is not Verdict.GREEN and is_recent(run, now, max_age)

    run = max(fit, key=lambda run: (outlasts_quick_runs(run), run.place), default=None)
    judged_by, is_stale = run or ledger.official.latest, bool(run and not is_recent(run, now, max_age))
    doubts = [
        f"run {other.run} gave no answer, and neither the same run nor a complete one has followed. {other.headline}"
        for other in ledger.counting.unanswered.values()
        if run and other != run and (other.place > run.place or is_recent(other, now, max_age))
    ]
    doubts += [past.loss] if past.loss else []
    doubts += [f"{folder} is torn or gone; see `kernelwatch doctor`." for folder in sorted(past.accepted.torn)]
    undelivered = undelivered_alerts(store, settings)
    doubts += ["an alert was not delivered."] * bool(undelivered)
    regressions = list(open_regressions(ledger, judged_by, settings, awaited)) if judged_by else []
    return Standing(run, regressions, doubts, is_stale, undelivered + failed_chores(store, settings))


def open_regressions(ledger: Ledger, run: Brief, settings: Settings, awaited: Profile) -> Iterator[tuple[str, Series]]:
    """Official regressions in a run, after it, or that it did not run again with as good evidence."""
    expected = cache(partial(_expected_ids, settings))
    for case_id, listed in ledger.series.items():
        official = [each for each in listed if each.key.lineage in (OFFICIAL, STAND_IN) and not each.is_renamed]
        for red in (each for each in official if each.trail.answer and each.trail.answer.is_regression):
            if red.trail.answered != run.place and any(matches(case_id, rule.cases) for rule in settings.skip):
                continue
            if awaited is Profile.NIGHTLY and red.key.device == "cpu" and red.trail.answered != run.place:
                continue  # Someone's quick run, on no card of the nightly's.
            alike = [each for each in official if each.key.target == red.key.target]
            if _stands(red, alike, run, settings, partial(_is_expected, settings, red, case_id, expected)):
                yield case_id, red


def _stands(red: Series, alike: list[Series], run: Brief, settings: Settings, is_expected: Callable[[], bool]) -> bool:
    def weight_of(series: Series) -> int:
        return weight(series.key.device, series.key.lineage == STAND_IN)

    seen = red.trail.answered
    assert seen
    later = [each for each in alike if (answered := each.trail.answered) and answered > seen]
    as_good = [each for each in later if weight_of(each) >= weight_of(red)]
    if any(each.key.device == red.key.device or weight_of(each) > weight_of(red) for each in as_good):
        return False
    if seen == run.place:
        return True
    is_in_use = run.place - seen <= _RETIRED_AFTER
    if as_good:  # Its target has another GPU model now.
        return is_in_use
    if red.key.target not in run.targets:
        return is_in_use or red.key.target in settings.targets
    return seen > run.place or any(each.trail.seen and each.trail.seen > seen for each in alike) or is_expected()


def _expected_ids(settings: Settings, kernel: str, with_workloads: bool) -> set[str]:
    return {
        case.id for case in all_cases(settings, kernel, read_workloads(settings).values() if with_workloads else ())
    }


def _is_expected(settings: Settings, series: Series, case_id: str, ids: Callable[[str, bool], set[str]]) -> bool:
    """A case that the settings still ask for is not mended by failing to run."""
    kernel, target = series.key.kernel, settings.targets.get(series.key.target)
    if kernel not in settings.enabled_kernels or (target and not target.runs(kernel)):
        return False
    try:
        return case_id in ids(kernel, is_of_a_workload(case_id))
    except UsageError:  # A workload that cannot be read here may still hold it.
        return True
