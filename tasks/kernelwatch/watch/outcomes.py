"""From a bump's report to "safe to take", or why not."""

from collections import Counter
from collections.abc import Iterator

from kernelwatch.alerts.channels import capped
from kernelwatch.history import Verdict
from kernelwatch.judging.model import Report
from kernelwatch.report.causes import causes
from kernelwatch.report.view import scope
from kernelwatch.results import Profile, Skip, Status
from kernelwatch.stats.ratios import Change
from kernelwatch.support.redaction import redact
from kernelwatch.watch.records import Outcome, Request

_WHY_NOT_RUN: dict[Skip | None, str] = {
    Skip.NO_GPU: "for want of a GPU",
    Skip.PROFILE: "left out of the quick profile",
    Skip.SETTINGS: "skipped by the settings",
}


def outcome_of(request: Request, report: Report) -> Outcome:
    verdict, reasons = report.verdict, [*filter(None, [report.problem]), *(cause.line for cause in causes(report))]
    return Outcome(
        verdict=verdict,
        run=report.run,
        headline=_headline(request, verdict, _caveat(report)),
        reasons=capped([redact(reason) for reason in reasons]),
        scope=capped([*(_scope(request, report) if report.checks else ()), *_what_follows(request, verdict)]),
    )


def lost_outcome(request: Request) -> Outcome:
    verdict = Verdict.COULD_NOT_TELL
    return Outcome(
        verdict=verdict,
        headline=_headline(request, verdict),
        reasons=["the bump run ended before it published a report"],
        scope=list(_what_follows(request, verdict)),
    )


def _headline(request: Request, verdict: Verdict, caveat: str = "") -> str:
    sentences = {
        Verdict.GREEN: f"{request.head} is safe to take{caveat}.",
        Verdict.REGRESSION: f"{request.head} is NOT safe to take.",
        Verdict.COULD_NOT_TELL: f"could not tell whether {request.head} is safe to take.",
    }
    return f"{request.kernel}: {sentences[verdict]}"


def _caveat(report: Report) -> str:
    """In the headline, since that is all that many will read."""
    if not all(check.tested_gpu_kernel for check in report.checks):
        return ", as far as a run with no GPU kernel can tell"
    return ", as far as a quick run can tell" * (report.profile is Profile.QUICK)


def _scope(request: Request, report: Report) -> Iterator[str]:
    pin = report.bump.base if report.bump else request.pin
    base = pin or "the installed build" + f" ({request.current})" * bool(request.current)
    devices = ", ".join(dict.fromkeys(check.environment.device for check in report.checks if check.environment))
    yield f"Compared with {base}{f' on {devices}' * bool(devices)}. {report.headline}"
    yield from scope(report).values()
    cases = [case for _, case in report.cases()]
    left_out = (case.result.skip if case.result else None for case in cases if case.status is Status.NOT_RUN)
    if counts := Counter(_WHY_NOT_RUN.get(skip, "for other reasons") for skip in left_out):
        yield f"Cases not run: {', '.join(f'{count} {why}' for why, count in counts.most_common())}."
    changes = [case.race.speed.change for case in cases if case.race]
    if not changes:
        yield "Speed was not compared."
    elif noisy := changes.count(Change.TOO_NOISY):
        yield f"A slowdown could hide in the noise of {noisy} of {len(changes)} timed cases."


def _what_follows(request: Request, verdict: Verdict) -> Iterator[str]:
    if verdict is Verdict.COULD_NOT_TELL:
        later = f"Later looks try it again ({request.tries_left} more at most). " * bool(request.tries_left)
        yield f"{later}A change of the settings starts the tries afresh."
