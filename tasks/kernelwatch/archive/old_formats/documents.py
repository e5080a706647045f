"""Fills in what an old document lacks, as it is read.

Most steps do not go by the document's version, because a new document can carry an old part: a report holds the
results of an older check image, and a baseline holds the entries before it.
"""

from itertools import chain

from kernelwatch.history.baselines import Baseline
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.series import OFFICIAL, Series, weight
from kernelwatch.history.summaries import BITS, GPU, LACKS_OPTION, MEMORY, REAL_BUILD, TIME, CaseSummary, RunSummary
from kernelwatch.history.told import Told
from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.plan import Kind, PastKeys, Plan
from kernelwatch.results import WHOLE_ERROR, CaseResult, CheckResult, Fault, Override, Progress, Status, WholeError
from kernelwatch.support.records import Document

_FLOOR_OF_LIMIT = 0.02


def upgrade(document: Document, data: bytes) -> None:
    """`data` is what the document was parsed from."""
    match document:
        case Plan():
            _plan(document, data)
        case CheckResult():
            _result(document)
        case Progress(case=CaseResult() as case):
            _case_result(case, document)
        case Report():
            for _, verdict in document.cases():
                if verdict.result:
                    _case_result(verdict.result, document)
                if document.kind is Kind.REGULAR:
                    _levels(verdict)
        case RunSummary(format_version=1):
            for check in document.checks:
                check.cases = {name: _night(case) for name, case in check.cases.items()}
        case Baseline():
            for accepted in document.checks:
                accepted.by_package |= any(case.measured is None for case in accepted.cases.values())
                accepted.cases = {name: _as_measured(case) for name, case in accepted.cases.items()}
        case Ledger():
            for series in chain.from_iterable(document.series.values()):
                _series(series)
        case Told():
            _told(document)


class _PastInPlan(Document):
    """Where release 0.1 named it."""

    history: list[str] = []
    baselines: list[str] = []


def _plan(plan: Plan, data: bytes) -> None:
    plan.settings.kernels.get("sage2", {}).pop("captured_tolerance_factor", None)  # The setting has gone.
    if plan.past is None:
        old = _PastInPlan.from_bytes(data, f"the plan of run {plan.run}")
        if old.history or old.baselines:
            plan.past = PastKeys(summaries=old.history, baselines=old.baselines)


def _result(result: CheckResult) -> None:
    """Format 1 shows a `--source` only in the command that repeats the check."""
    words = result.reproduce
    if result.format_version == 1 and "--source" in words[:-1] and "--settings" not in words:
        result.overrides = [Override(flag="--source", of=result.kernel, value=words[words.index("--source") + 1])]
    for case in (*result.cases, *(result.comparison.cases if result.comparison else ())):
        _case_result(case, result)


def _case_result(case: CaseResult, document: Document) -> None:
    """Format 1 kept whole errors only as gates, with no count of rows and no type."""
    if document.format_version > 1 and "errors" in case.model_fields_set:
        return  # It is empty for a case whose error is not to be followed.
    case.errors = case.errors or {
        gate.name.removesuffix(WHOLE_ERROR): WholeError(value=gate.value, floor=_FLOOR_OF_LIMIT * gate.limit)
        for gate in case.gates
        if gate.name.endswith(WHOLE_ERROR)
    }


def _levels(case: CaseVerdict) -> None:
    """Format 1 says what was exceeded only by its faults, and has no level but that of time."""
    level_ms = case.speed.reference_ms if case.speed else None
    if level_ms:
        case.levels.setdefault(TIME, level_ms)
    by_fault: dict[Fault, tuple[str, float | None]] = {
        Fault.SLOWER: (TIME, level_ms),
        Fault.MEMORY: (MEMORY, None),
        Fault.LOST_OPTION: (LACKS_OPTION, 0),
        Fault.DRIFT: (BITS, None),
    }
    case.exceeded = case.exceeded or dict(by_fault[fault] for fault in case.faults if fault in by_fault)


def _as_measured(case: CaseSummary) -> CaseSummary:
    """Format 1 has only the status after judging."""
    if case.measured:
        return case
    if case.output_hash or case.status is Status.SLOWER:
        return case._replace(measured=Status.PASS)
    return case._replace(measured=Status.NOT_RUN if case.status is Status.KNOWN else case.status)


def _night(case: CaseSummary) -> CaseSummary:
    """Format 1 does not say which metric was over its limit, so a night that did not pass sets no level."""
    if case.measured is None and case.status is not Status.PASS:
        metrics = (TIME, MEMORY, LACKS_OPTION) if case.status is Status.KNOWN else (TIME, MEMORY)
        case = case._replace(exceeded=dict.fromkeys(metrics))
    return _as_measured(case)


def _series(series: Series) -> None:
    """Release 0.2 kept neither when a series last answered nor what that rested on. Its key tells the most of it."""
    trail = series.trail
    if trail.answer:
        trail.answered = trail.answered or trail.seen
        if trail.shown is None and series.key.lineage == OFFICIAL:
            trail.shown = [REAL_BUILD] if series.key.device == "cpu" else [GPU, REAL_BUILD]


def _told(told: Told) -> None:
    """Format 1 has no weights. No stand-in may end a case's problem, and only a case has a slash in its name."""
    for problem in told.problems:
        told.weights.setdefault(problem, weight("cpu", stand_in=False) if "/" in problem else 0)
