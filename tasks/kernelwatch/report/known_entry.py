"""Known-failure entries for a report's wrong cases, ready to paste into the settings."""

import glob
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from kernelwatch.judging.known import build_labels
from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.ops.findings import is_finding
from kernelwatch.report.causes import Member
from kernelwatch.report.view import plain
from kernelwatch.results import Fault, Status

_LASTS = timedelta(days=90)
_ROOM_TO_GROW = 2
_LONGEST_REASON = 100


def known_entries(report: Report, members: Iterable[Member]) -> list[str]:
    """One for the cases that fail alike on one build. What only a history or a base shows is accepted, not listed."""
    alike: defaultdict[tuple[str, tuple[Fault, ...]], list[CaseVerdict]] = defaultdict(list)
    for check, case in members if report.bump is None else ():
        is_wrong = case.result and (case.result.status is Status.FAIL or case.intermittent)
        if case.result and is_wrong and case.status is Status.FAIL and check.environment:
            labels = build_labels(case.result, check.environment)
            for label in labels[1:2] or labels:  # A version, or a hash of the code, and so not the next build.
                alike[label, tuple(case.faults)].append(case)
    return [_entry(report, build, faults, cases) for (build, faults), cases in alike.items()]


def _entry(report: Report, build: str, faults: tuple[Fault, ...], cases: list[CaseVerdict]) -> str:
    table: dict[str, object] = {
        "cases": list(dict.fromkeys(glob.escape(case.id) for case in cases)),
        "builds": [glob.escape(build)],
        "faults": faults,
        "reason": plain(cases[0].message.partition(";")[0])[:_LONGEST_REASON] or "It fails.",
    }
    errors = [error.value for case in cases if case.result for error in case.result.errors.values()]
    if any(case.intermittent or (case.result and case.result.recurred is False) for case in cases):
        table["intermittent"] = True
    # A finding also stands for larger calls, and an intermittent case for other runs, with errors of their own.
    is_typical = not any(is_finding(case.id) or case.intermittent for case in cases)
    if 0 < (worst := max(errors, default=0)) < math.inf and is_typical:
        table["max_error"] = float(f"{_ROOM_TO_GROW * worst:.2g}")
    # JSON's strings, lists and numbers are TOML's too.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    return "\n".join(["[[known_failures]]", *lines, f"expires = {report.created.date() + _LASTS}"])
