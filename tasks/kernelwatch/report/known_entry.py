"""Known-failure entries that cover a report's red cases, and no more."""

import glob
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from textwrap import shorten

from kernelwatch.judging.known import ANOTHER_BUG, build_labels
from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.ops.findings import is_finding
from kernelwatch.report.causes import Member
from kernelwatch.report.view import plain
from kernelwatch.results import Fault, Status
from kernelwatch.settings.known import GROWING, USUAL_TERM, KnownFailure

_ROOM_TO_GROW = 2
_RATIO_STEP, _RATIO_NOISE = 1.05, 1.04
_LONGEST_REASON = 100


def is_wrong(case: CaseVerdict) -> bool:
    """By its own answer, and not by a history or a base."""
    return case.status is Status.FAIL and bool(case.intermittent or (case.result and case.result.status is Status.FAIL))


def known_entries(report: Report, members: Iterable[Member]) -> list[str]:
    """For the wrong ones, ready to paste into the settings."""
    wrong = [each for each in members if is_wrong(each.case) and report.bump is None]
    return [
        # JSON's strings, lists and numbers are TOML's too.
        "\n".join(
            [
                "[[known_failures]]",
                *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()),
                f"expires = {report.created.date() + USUAL_TERM}",
            ]
        )
        for table in (entry.model_dump(mode="json", exclude_defaults=True) for entry in entries_for(wrong))
    ]


def entries_for(members: Iterable[Member]) -> list[KnownFailure]:
    """One for the cases that fail alike on one build. None for a model's wrong call, which hides all later ones."""
    alike: defaultdict[tuple[str, tuple[Fault, ...], float | None], list[CaseVerdict]] = defaultdict(list)
    for check, case in members:
        if case.result and case.faults and check.environment and not case.result.failed_at:
            labels = build_labels(case.result, check.environment)
            for label in labels[1:2] or labels:  # A version, or a hash of the code, and so not the next build.
                alike[label, tuple(case.faults), _max_ratio(case)].append(case)
    return [
        KnownFailure(
            cases=list(dict.fromkeys(glob.escape(case.id) for case in cases)),
            builds=[glob.escape(build)],
            faults=list(faults),
            reason=shorten(plain(cases[0].message.partition(";")[0]), _LONGEST_REASON, placeholder="...")
            or "It fails.",
            max_ratio=max_ratio,
            max_error=_max_error(cases),
            intermittent=any(case.intermittent or (case.result and case.result.recurred is False) for case in cases),
        )
        for (build, faults, max_ratio), cases in alike.items()
    ]


def _max_ratio(case: CaseVerdict) -> float | None:
    """4 to 9% over what was measured. In steps, so that like cases share an entry."""
    if not (case.worst_ratio or GROWING & set(case.faults)):
        return None
    return round(_RATIO_STEP ** math.ceil(math.log(max(case.worst_ratio or 1, 1) * _RATIO_NOISE, _RATIO_STEP)), 3)


def _max_error(cases: Sequence[CaseVerdict]) -> float | None:
    """A finding also stands for larger calls, and an intermittent case for other runs, with errors of their own."""
    if any(is_finding(case.id) or case.status is Status.SLOWER for case in cases):
        return None
    tonight = (_ROOM_TO_GROW * error.value for case in cases if case.result for error in case.result.errors.values())
    worst = max([*tonight, *(ANOTHER_BUG * case.wrong_error for case in cases)])
    return float(f"{worst:.2g}") if 0 < worst < math.inf else None
