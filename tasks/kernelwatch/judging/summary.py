"""What the history keeps of a report."""

from collections.abc import Iterable, Sequence

from kernelwatch.history import CaseSummary, CheckSummary, RunSummary
from kernelwatch.history.summaries import MEMORY, TIME, error_metric
from kernelwatch.judging.host import host_metrics
from kernelwatch.judging.model import CheckVerdict, Report
from kernelwatch.plan.model import RunRequest
from kernelwatch.results import CaseResult, Override, Status
from kernelwatch.results.launches import by_short_name
from kernelwatch.results.overrides import is_foreign
from kernelwatch.support.records import six_digits


def summarize(report: Report, folder: str) -> RunSummary:
    return RunSummary(
        format_version=report.format_version,
        run=report.run,
        created=report.created,
        place=report.place,
        profile=report.profile,
        complete=report.complete,
        verdict=report.verdict,
        headline=report.headline,
        report=folder,
        checks=[check_summary(report, report.overrides, check, _judged_cases(check)) for check in report.checks],
        case_filter=report.case_filter,
        experiment=bool(report.overrides),
        foreign=is_foreign(report.overrides),
        misdated=report.misdated,
    )


def check_summary(
    of: RunRequest,
    overrides: Sequence[Override],
    check: CheckVerdict,
    cases: Iterable[tuple[str, CaseSummary]],
) -> CheckSummary:
    summary = CheckSummary(
        run=of.run,
        created=of.created,
        place=of.place,
        kernel=check.kernel,
        target=check.target,
        device=check.environment.device if check.environment else None,
        status=check.status,
        environment=check.environment.flattened() if check.environment else {},
        cases={},
        experiment=bool(overrides),
        other_build=any(each.flag in ("--source", "installation") for each in overrides),
        yardstick=check.yardstick,
        cleared={case.id: case.speed.cleared for case in check.cases if case.speed and case.speed.cleared},
        listed={case.id: case.listed for case in check.cases if case.listed},
        formerly=check.formerly,
    )
    summary.cases.update(cases)
    return summary


def as_measured(result: CaseResult) -> CaseSummary:
    timing, first_call = result.timing, result.figures.get("first_call_ms")
    return CaseSummary(
        status=result.status,
        definition=result.definition,
        output_hash=result.output_hash if result.status is Status.PASS else None,
        method=timing.method if timing else None,
        median_ms=timing.median_ms if timing else None,
        peak_bytes=timing.peak_bytes if timing else None,
        measured=result.status,
        function=result.implementation.name if result.implementation else None,
        stand_in=result.stood_in,
        data=result.data,
        errors={output: six_digits(error.value) for output, error in result.errors.items()},
        throttled=bool(timing and timing.throttle_reasons),
        host_ms=six_digits(timing.host_ms) if timing else None,
        host=host_metrics(result.hosts),
        first_call_ms=first_call if timing and isinstance(first_call, float) else None,
        loss=None if result.loss is None else six_digits(result.loss),
        fell_back=six_digits(result.model.share_fallen_back) if result.model else None,
        faults=tuple(result.faults) if result.status is Status.FAIL else (),
    )


def _judged_cases(check: CheckVerdict) -> Iterable[tuple[str, CaseSummary]]:
    for case in check.cases:
        if case.result and (case.result.status is not Status.NOT_RUN or case.result.is_declined):
            summary = as_measured(case.result)._replace(
                status=case.status,
                exceeded=case.exceeded,
                launches=tuple(by_short_name(case.result.launches)),
                level_ms=case.levels.get(TIME),
                level_bytes=case.levels.get(MEMORY),
                level_error=case.levels.get(error_metric(next(iter(case.result.errors), ""))),
            )
            if speed := case.speed:
                summary = summary._replace(
                    median_ms=six_digits(speed.median_ms),
                    card_factor=six_digits(speed.card_factor),
                    limit_ms=speed.steady_limit_ms,
                )
            yield case.id, summary
        elif case.result and case.status is Status.ERROR:  # It had to run. Without this it would be new each night.
            yield (
                case.id,
                as_measured(case.result)._replace(status=case.status, measured=case.status, exceeded=case.exceeded),
            )
