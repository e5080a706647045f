"""What the store keeps of a bump or a hunt, so that the list of them outlives their reports."""

from datetime import datetime
from typing import Literal, Self

from kernelwatch.history import Verdict
from kernelwatch.judging.model import Report
from kernelwatch.plan import Bump
from kernelwatch.report.causes import causes
from kernelwatch.report.view import scope
from kernelwatch.support.records import Document

_MOST_CAUSES, _LONGEST = 3, 300


class OtherRun(Document):
    format_version: Literal[1] = 1
    run: str
    created: datetime
    kernels: list[str]
    bump: Bump | None
    """None for a hunt."""
    verdict: Verdict
    headline: str
    remarks: list[str]
    experiment: bool

    @classmethod
    def of(cls, report: Report) -> Self:
        lines = [*scope(report).values(), report.problem, *(cause.line for cause in causes(report)[:_MOST_CAUSES])]
        return cls(
            **{name: getattr(report, name) for name in ("run", "created", "bump", "verdict", "headline")},
            kernels=list(dict.fromkeys(check.kernel for check in report.checks)),
            remarks=[line[:_LONGEST] for line in lines if line],
            experiment=bool(report.overrides),
        )
