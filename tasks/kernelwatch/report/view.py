"""What every form of the report shows, picked and worded once."""

import re
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from kernelwatch.history.summaries import NOT_SOFTWARE
from kernelwatch.judging.model import CaseVerdict, CheckVerdict, Differences, Report
from kernelwatch.judging.speed import TOO_LITTLE_HISTORY, TOO_NOISY
from kernelwatch.ops.findings import is_hunt
from kernelwatch.plan import Kind, only
from kernelwatch.plan.model import started_at
from kernelwatch.results import Running, Skip, Status
from kernelwatch.stats.ratios import Change

LABELS = {
    Status.FAIL: "wrong",
    Status.SLOWER: "slower",
    Status.OVER_BUDGET: "over budget",
    Status.ERROR: "error",
    Status.KNOWN: "known",
    Status.PASS: "pass",
    Status.NOT_RUN: "not run",
}
VARIES_NIGHTLY = (*NOT_SOFTWARE, "kernelwatch code", "kernelwatch commit")
_MOST_CHANGES, _MOST_DIFFERENCES, _LONGEST_FILTER = 3, 8, 120
_LAST_LINES, _LAST_CHARACTERS = 10, 2000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """Without the control characters that would drive a terminal or break XML."""
    return _CONTROL.sub("\ufffd", text)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    def first(self, rows: int) -> "Table":
        return self._replace(rows=self.rows[:rows])


class Note(NamedTuple):
    title: str
    explanation: str
    cases: list[tuple[CheckVerdict, CaseVerdict]]
    is_drift: bool = False


def device_of(check: CheckVerdict) -> str:
    device = check.environment.device if check.environment else "nothing"
    return f"{device}, with stand-ins" if check.stand_ins else device


def slowdown_of(case: CaseVerdict) -> float:
    if case.race:
        return case.race.speed.value - 1
    speed = case.speed
    return speed.median_ms / speed.card_factor / speed.reference_ms - 1 if speed and speed.reference_ms else 0


def title_of(report: Report, check: CheckVerdict, name: str) -> str:
    several_targets = any(other.target != check.target for other in report.checks)
    return f"{name} on {check.target}" if several_targets else name


def and_more(title: str, others: int) -> str:
    return f"{title} and {others} more case{'s' * (others > 1)}" if others else title


def stopped_in(check: CheckVerdict) -> Running:
    """Its case is empty if none is known."""
    return (check.problem and check.problem.running) or Running(case=check.stopped_in or "")


def what_stopped(check: CheckVerdict) -> str:
    case = stopped_in(check).case
    return str(check.problem) + f"; it had got as far as {case}" * bool(case)


def last_words(check: CheckVerdict) -> list[str]:
    """The stack, and the end of the log, of a check that was cut short in a case."""
    if not (reached := stopped_in(check)).case:
        return []
    return [reached.stack, "\n".join(check.log.splitlines()[-_LAST_LINES:])[-_LAST_CHARACTERS:]]


def date_of(run: str, began: datetime | None = None) -> str:
    """As people know a run."""
    started = began or started_at(run)
    return f"{started:%Y-%m-%d %H:%M} UTC" if started else run


def first_few(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def _changes(changed: Differences, most: int) -> str:
    """Hashes come last, and only for a package whose version has not changed."""
    names = [name for name in changed if name not in VARIES_NIGHTLY]
    names = sorted((each for each in names if " " not in each or each.split()[0] not in names), key=lambda x: " " in x)
    changes = [f"{name} ({' to '.join(each or 'absent' for each in changed[name])})" for name in names]
    return first_few(changes, most)


def since_when(case: CaseVerdict) -> str:
    if not (case.since and case.since.last_good):
        return f"It has only ever passed {case.since.good_only}." if case.since and case.since.good_only else ""
    what = _changes(case.since.changed, _MOST_CHANGES)
    since = date_of(case.since.first_bad, case.since.first_bad_at)
    return f"Since {since}, when {what or 'no recorded software'} changed."


def _what_differs(report: Report) -> list[str]:
    """The packages of the kernels that are red come first."""
    compared = [check for check in report.checks if check.base_environment and check.environment]
    if not (compared and report.bump and (report.bump.head_python or report.bump.is_shared)):
        return []
    compared.sort(key=lambda check: not check.status.is_red)
    changed = {name: pair for check in compared for name, pair in check.sides_differ_in.items()}
    return [f"The two differ in {_changes(changed, _MOST_DIFFERENCES) or 'nothing that is recorded'}."]


def accept_command(report: Report, cases: Sequence[CaseVerdict]) -> str:
    """For a stored night's regressions that are no wrong answers."""
    ids = dict.fromkeys(case.id for case in cases if case.status.is_regression and case.exceeded)
    if not (report.store and ids):
        return ""
    named = (word for case_id in ids for word in only(case_id))
    return shlex.join(
        ["kernelwatch", "baseline", "accept", report.run, "--store", report.store, *named, "--why", "..."]
    )


def history_command(store: str) -> str:
    return shlex.join(["kernelwatch", "history", "--store", store, "--html", "site"])


def where_saved(case: CaseVerdict) -> str:
    if (result := case.result) is None:
        return ""
    doubt = "It did not fail in a fresh process, so it is a race or depends on earlier calls. " * (
        result.recurred is False
    )
    if result.saved:
        return f"{doubt}Saved: {result.saved}/repro.py"
    return f"{doubt}Not saved: {result.not_saved}" if result.not_saved else doubt.strip()


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_FILTER else f"{text[:_LONGEST_FILTER]}…"


def scope(report: Report) -> dict[str, str]:
    """Each way in which the run says less than a whole official one. No form of the report leaves these out."""
    found = {}
    kernels = ", ".join(dict.fromkeys(check.kernel for check in report.checks))
    if report.case_filter:
        found["partial"] = f"Partial run: only the cases that match {_cut(report.case_filter)}."
    elif report.checks and not report.complete and report.kind is Kind.REGULAR:
        targets = ", ".join(dict.fromkeys(check.target for check in report.checks))
        found["partial"] = f"Partial run: only {kernels} on {targets}."
    if report.overrides:
        counts = "" if report.counts else " It does not count for status, alerts or what official runs are held to."
        found["experiment"] = f"Experiment: {' '.join(map(str, report.overrides))}.{counts}"
    if stood_in := dict.fromkeys(check.kernel for check in report.checks if check.stand_ins):
        found["stand-ins"] = f"Stand-ins ran in place of the GPU kernels of {', '.join(stood_in)}."
    return found


def remarks(report: Report) -> list[str]:
    """What a reader must know before trusting the verdict."""
    lines = [*scope(report).values(), *_what_differs(report)]
    for check, case in report.cases():
        if is_hunt(case.id) and case.status is Status.PASS:
            lines.append(f"Hunted in {title_of(report, check, case.id.partition('/')[0])}: {case.message}.")
    for check in report.checks:
        for callee, calls in Counter(each.id.partition("/")[0] for each in check.glances).items():
            lines.append(f"Searched {calls} more calls of {title_of(report, check, callee)} for a slower head.")
    if report.kind is Kind.REGULAR and not report.read_history and any(case.speed for _, case in report.cases()):
        lines.append("Speed was measured, but not judged: that needs --store.")
    return [*lines, *report.warnings, *(warning for check in report.checks for warning in check.warnings)]


def notes(report: Report) -> list[Note]:
    """What is worth knowing, and is not red."""

    def speed_is(words: str) -> Callable[[CaseVerdict], bool]:
        return lambda case: (case.speed.note if case.speed else case.race.speed.change if case.race else "") == words

    def skipped_as(skip: Skip) -> Callable[[CaseVerdict], object]:
        return lambda case: case.status is Status.NOT_RUN and case.result and case.result.skip is skip

    def drifted(case: CaseVerdict) -> bool:
        return case.drift is not None

    is_faster = speed_is(Change.FASTER)
    kinds: list[tuple[str, str, Callable[[CaseVerdict], object]]] = [
        ("Recovered", "Red in the last run, and passes now.", lambda case: case.recovered),
        ("Newly fixed", "Fails on the base and passes on the head.", lambda case: case.fixed and not case.known),
        ("Fixed", "Listed as a known failure, but passes: remove the entry.", lambda case: case.fixed and case.known),
        (
            "Known failures",
            "Still failing, and excused for now.",
            lambda case: case.status is Status.KNOWN and case.known,
        ),
        (
            "Failing on the base too",
            "No worse than before.",
            lambda case: case.status is Status.KNOWN and not case.known,
        ),
        (
            "Refused",
            "These calls are outside what the op promises, and the build raised instead of answering.",
            skipped_as(Skip.REFUSED),
        ),
        ("Lacks an option", "The function does not take what these calls pass.", skipped_as(Skip.MISSING_OPTION)),
        ("Changed bits (drift)", "Within tolerance, but not the same output as before.", drifted),
        ("Faster", "The head beats the base.", lambda case: is_faster(case) and not case.faults),
        (
            f"Speed: {TOO_NOISY}",
            "A gross slowdown is ruled out, but timings vary so much that a small one could hide.",
            speed_is(TOO_NOISY),
        ),
        (
            f"Speed: {TOO_LITTLE_HISTORY}",
            "Until there are five earlier runs, only a larger slowdown shows.",
            lambda case: report.read_history and speed_is(TOO_LITTLE_HISTORY)(case),
        ),
    ]
    found = [
        Note(title, why, [pair for pair in report.cases() if test(pair[1])], test is drifted)
        for title, why, test in kinds
    ]
    return [note for note in found if note.cases]


def by_reason(report: Report, note: Note) -> list[tuple[str, str | None, list[str]]]:
    """A note's cases, under the reason and the link that they share. Hundreds may have one cause."""
    names: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
    for check, case in note.cases:
        reason = case.message[:300] if case.status in (Status.KNOWN, Status.NOT_RUN) else ""
        if known := case.known:
            reason = known.reason + f" Expires {known.expires}." * bool(known.expires)
        names[reason, known.link if known else None].append(title_of(report, check, case.id))
    return [(*key, listed) for key, listed in names.items()]


def races(report: Report) -> Table:
    """Red ones first, and then those that moved most."""
    raced = [(check, case, race) for check, case in report.cases() if (race := case.race)]
    raced.sort(key=lambda each: (not each[1].status.is_red, -abs(each[2].speed.value - 1)))
    rows = [
        [
            title_of(report, check, case.id),
            f"{statistics.median(race.base_ms):.4g}",
            f"{statistics.median(race.head_ms):.4g}",
            f"{race.speed.value:.3f}",
            f"{race.speed.low:.3f} to {race.speed.high:.3f}",
            " → ".join(f"{min(x.ms for x in side):.3g}" for side in (race.base_hosts, race.head_hosts) if side),
            f"{race.memory.value:.2f}" if race.memory else "not measured",
            ", ".join(case.faults) if case.status is Status.SLOWER else race.speed.change.value,
        ]
        for check, case, race in raced
    ]
    return Table(["Case", "Base ms", "Head ms", "Time ratio", "Interval", "Host ms", "Memory ratio", "Change"], rows)
