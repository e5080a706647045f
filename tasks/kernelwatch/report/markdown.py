"""A short summary for a pull request or a chat."""

import re
from collections.abc import Iterable, Sequence

from kernelwatch.judging.model import Report
from kernelwatch.report.side_by_side import workload_views
from kernelwatch.report.view import LABELS, device_of, notes, plain, problems, races, remarks
from kernelwatch.results import Status

_MOST_LISTED, _MOST_LAYERS = 20, 5
_LONGEST_TEXT = 400


def code(text: str, longest: int = _LONGEST_TEXT) -> str:
    """A code span, inside which no markup, mention or link is live."""
    text = " ".join(plain(text).split())
    text = text if len(text) <= longest else f"{text[:longest]}…"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    # A backslash before a bar would undo the bar's own escape.
    cells = [[cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in line] for line in lines]
    return ["", *(f"| {' | '.join(line)} |" for line in cells)]


def render_markdown(report: Report) -> str:
    lines = [f"**{report.headline}**", "", f"Run {code(report.run)}, {report.profile} profile."]
    if report.bump:
        named = {"Base": report.bump.base, "Head": report.bump.head, "Image": report.bump.image}
        lines += ["", *(f"- {name}: {code(value)}" for name, value in named.items() if value)]
    if report.problem:
        lines += ["", code(report.problem)]
    for remark in remarks(report):
        lines += ["", code(remark)]
    is_over = any(check.counts[Status.OVER_BUDGET] for check in report.checks)
    statuses = [status for status in Status if is_over or status is not Status.OVER_BUDGET]
    lines += _table(
        ["Kernel", "Target", "Ran on", *(LABELS[status].capitalize() for status in statuses)],
        (
            [*map(code, (check.kernel, check.target, device_of(check))), *(str(check.counts[s]) for s in statuses)]
            for check in report.checks
        ),
    )
    if found := problems(report):
        lines += ["", "### Newly failing or slower" if report.bump else "### Problems", ""]
        for entry in found[:_MOST_LISTED]:
            lines.append(
                f"- **{LABELS[entry.status]}{', new' * entry.is_new}** {code(entry.title)}: {code(entry.message)}"
            )
            if entry.case and entry.case.reproduce:
                lines.append(f"  - {code(entry.case.reproduce, longest=4000)}")
        lines += [f"- and {len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)
    if timed := races(report):
        header = ["Case", "Base ms", "Head ms", "Time ratio", "Interval", "Memory ratio", "Change"]
        lines += _table(header, ([code(name), *rest] for name, *rest in timed))
    for view in workload_views(report):
        lines += ["", code(view.title)]
        for header, rows in (view.variants, view.layers._replace(rows=view.layers.rows[:_MOST_LAYERS])):
            lines += _table(list(map(code, header)), ([code(name), *rest] for name, *rest in rows)) if rows else []
    for note in notes(report):
        names = [code(case.id) for _, case in note.cases[:5]] + ["…"] * (len(note.cases) > 5)
        lines += ["", f"**{note.title}** ({len(note.cases)}): {', '.join(names)}"]
    return "\n".join(lines) + "\n"
