"""From one case's context to its verdict."""

from kernelwatch.history.flips import Moment
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.series import STAND_IN
from kernelwatch.history.summaries import BITS, MEMORY, TIME, error_metric
from kernelwatch.judging.answers import ANSWER_RULES
from kernelwatch.judging.bump import COMPARISON_RULES
from kernelwatch.judging.evidence import too_little_shown, what_was_shown
from kernelwatch.judging.findings import Context, Finding, status_of
from kernelwatch.judging.known import excuse_for
from kernelwatch.judging.model import CaseVerdict, Since, differences, with_function
from kernelwatch.judging.nightly import comes_and_goes, night_rules
from kernelwatch.plan import Kind
from kernelwatch.results import Fault, Status
from kernelwatch.results.launches import LaunchProfile, by_short_name
from kernelwatch.support.records import six_digits


def judge_case(case: Context, ledger: Ledger) -> CaseVerdict:
    result, is_comparison = case.result, case.plan.kind is Kind.COMPARISON
    rules = (
        comes_and_goes,
        *ANSWER_RULES,
        too_little_shown,
        *(COMPARISON_RULES if is_comparison else night_rules(case)),
    )
    findings = [finding for rule in rules for finding in rule(case)]
    excuse = excuse_for(case, findings, ledger)
    if excuse.holds and result.failed_at:
        findings.append(Finding(None, "no call after that was judged; put that layer in keep_exact to check the rest"))
    status = status_of(result, findings, excuse.holds)
    message = "; ".join(dict.fromkeys(filter(None, (finding.message for finding in findings)))) or result.message

    trail, passes = case.trail, status is Status.PASS
    before = trail.answer if status.is_regression else trail.status
    is_heir = case.is_own_series or not ledger.has_official
    speed = case.speed
    if speed and not case.is_own_series and speed.reference_ms and speed.limit_ms:
        # Its own series starts on this card, so it is told the borrowed level in this card's terms.
        scaled = {name: getattr(speed, name) * speed.card_factor for name in ("reference_ms", "limit_ms")}
        speed = speed.model_copy(update=scaled | {"card_factor": 1, "steady_limit_ms": None})
    return CaseVerdict(
        id=result.id,
        status=status,
        message=f"{excuse.remark}: {message}" if excuse.remark else message,
        faults=list(dict.fromkeys(finding.fault for finding in findings if finding.fault)),
        shown=what_was_shown(case, findings),
        result=result,
        known=excuse.entry,
        listed=excuse.listed,
        fixed=passes and (excuse.entry is not None or (case.base is not None and case.base.status is Status.FAIL)),
        intermittent=bool(case.intermittent),
        wrong_error=case.intermittent.last_error if case.intermittent else 0,
        is_new=status.is_red and status is not before and case.plan.can_tell_what_is_new,
        recovered=passes and is_heir and any(each is not None and each.is_red for each in (trail.status, trail.answer)),
        since=_since(case, status, ledger) if status.is_regression and case.plan.past else None,
        drift=case.drift,
        speed=speed.model_copy(update={"note": ""}) if speed and status is Status.SLOWER else speed,
        race=case.race,
        profile_before=_profile_before(case) if any(each.fault is Fault.SLOWER for each in findings) else None,
        levels=_levels(case),
        worst_ratio=max((finding.ratio for finding in findings if finding.ratio), default=None),
        exceeded={each.metric: each.level for each in findings if each.metric} | ({BITS: None} if case.drift else {}),
    )


def _profile_before(case: Context) -> LaunchProfile | None:
    if case.base and case.base.launches:
        return LaunchProfile(of="the base", launches=by_short_name(case.base.launches))
    return case.series.pace.profile if case.series else None


def _levels(case: Context) -> dict[str, float]:
    metrics = [MEMORY, *map(error_metric, list(case.result.errors)[:1])]
    levels = {metric: level for metric in metrics if (level := case.level(metric)) is not None}
    if case.speed and case.speed.reference_ms:
        levels[TIME] = six_digits(case.speed.reference_ms * case.speed.card_factor)
    return levels


def _since(case: Context, status: Status, ledger: Ledger) -> Since:
    def environment(moment: Moment | None) -> dict[str, str]:
        if moment:
            return with_function(ledger.environments[moment.environment], moment.function)
        return with_function(case.environment.flattened() if case.environment else {}, ran.name if ran else None)

    ran, trail = case.result.implementation, case.trail
    good, bad = trail.last_good, trail.first_bad if trail.answer is status else None
    return Since(
        last_good=good.run if good else None,
        first_bad=bad.run if bad else case.plan.run,
        changed=differences(environment(good), environment(bad)) if good else {},
        last_good_at=good.at if good else None,
        first_bad_at=bad.at if bad else case.plan.created,
        good_only="" if good else _passed_otherwise(case, ledger),
    )


def _passed_otherwise(case: Context, ledger: Ledger) -> str:
    for other in reversed(ledger.series.get(case.result.id, ())):
        if case.series and other.trail.last_good and other.key.target == case.series.key.target:
            if other.key.lineage == STAND_IN != case.series.key.lineage:
                return "on a stand-in"
            if other.key.device != case.series.key.device:
                return f"on {other.key.device}"
    return ""
