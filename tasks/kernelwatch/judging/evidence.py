"""What a night has shown of a case, beside what its reader has come to rely on."""

from collections.abc import Sequence

from kernelwatch.history.summaries import ERROR, EVIDENCE, GPU, HOST, MEMORY, REAL_BUILD, TIME
from kernelwatch.judging.findings import ON_HOST, Context, Finding
from kernelwatch.judging.host import host_metrics
from kernelwatch.judging.model import Shown
from kernelwatch.judging.summary import as_measured
from kernelwatch.results import WHOLE_ERROR, Fault, Profile, Skip, Status

_ANSWER = "answer"
_CHOSEN = (Skip.PROFILE, Skip.SETTINGS, Skip.NOT_SUPPLIED)
"""Whoever asked for this run left these cases out."""
_MEASURES = {Fault.SLOWER: TIME, Fault.MEMORY: MEMORY, Fault.LESS_ACCURATE: ERROR} | dict.fromkeys(ON_HOST, HOST)


def too_little_shown(case: Context) -> list[Finding]:
    """To show nothing is green only where there has never been more, and the nightly profile always asks for more."""
    result, tonight = case.result, as_measured(case.result)
    if result.status is Status.ERROR or result.skip in _CHOSEN or result.is_declined:
        return []
    if case.plan.profile is Profile.NIGHTLY and result.skip not in (Skip.HARDWARE, Skip.NO_ANSWER):
        if result.status is Status.NOT_RUN:
            return [Finding(None, f"the nightly expects this case: {result.message}")]
        if result.stood_in:
            return [Finding(None, "a stand-in does not count on the nightly")]
    lacking = case.relied_on - tonight.shown(case.environment.device if case.environment else "cpu")
    if any(gate.name.endswith(WHOLE_ERROR) for gate in result.gates):
        lacking -= {ERROR}  # It was measured, though some cases leave it out of the history.
    if lacking & {REAL_BUILD, GPU}:
        had = "ran the real build" + " on a GPU" * (GPU in case.relied_on)
        has = "a stand-in ran" if result.stood_in else "it ran on a CPU"
        has = f"it was not run ({result.message})" if result.status is Status.NOT_RUN else has
    elif lacking and result.status is Status.PASS:
        had, has = f"measured its {' and '.join(sorted(lacking))}", "that is missing"
    else:
        return []
    if case.base:
        return [Finding(None, f"the base {had}, but on the head {has}")]
    step = "If that is meant, `kernelwatch baseline accept` takes it as the new level"
    return [Finding(None, f"earlier nights {had}, but now {has}. {step}", metric=EVIDENCE)]


def what_was_shown(case: Context, findings: Sequence[Finding]) -> dict[str, Shown]:
    """Of its answer, and of each metric that it has. A metric is right only if it was held to a level or a base."""
    result, series, race = case.result, case.series, case.race
    is_answered = result.status is Status.PASS and not result.stood_in
    levels = {*series.own, *series.accepted} if series else set()
    held = {_ANSWER: True}
    if result.errors:
        held[ERROR] = any(name.startswith(ERROR) for name in levels) or bool(case.base and case.base.errors)
    if result.timing or race:
        held[TIME] = bool(race or (case.speed and case.speed.reference_ms))
        held[MEMORY] = bool(race and race.memory) or MEMORY in levels
        if result.hosts or (race and race.head_hosts):
            held[HOST] = bool(race) or (held[TIME] and HOST in levels)
    shown = {name: Shown.RIGHT if is_answered and is_held else Shown.NOT_SHOWN for name, is_held in held.items()}
    for finding in sorted(findings, key=lambda each: each.fault is not None):
        if finding.fault:
            shown[_MEASURES.get(finding.fault, _ANSWER)] = Shown.WRONG
        else:
            metric = HOST if finding.metric in host_metrics(result.hosts) else finding.metric
            shown[metric if metric in (TIME, MEMORY, HOST) else _ANSWER] = Shown.NOT_SHOWN
    return shown
