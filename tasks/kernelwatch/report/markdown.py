"""A short summary for a pull request or a chat."""

import re
from collections.abc import Iterable, Sequence

from kernelwatch.judging.model import Report
from kernelwatch.plan import Kind
from kernelwatch.report.causes import Trouble, causes
from kernelwatch.report.launches import why_slower
from kernelwatch.report.models import model_views
from kernelwatch.report.side_by_side import workload_views
from kernelwatch.report.view import LABELS, Table, device_of, last_words, notes, plain, races, remarks, since_when
from kernelwatch.results import Status

_MOST_LISTED, _MOST_LAYERS = 20, 5
_LONGEST_TEXT = 400


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def code(text: str, longest: int = _LONGEST_TEXT) -> str:
    """A code span, inside which no markup, mention or link is live."""
    text = " ".join(plain(text).split())
    text = text if len(text) <= longest else f"{text[:longest]}…"
    fence = "`" * (_longest_ticks(text) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    # A backslash before a bar would undo the bar's own escape.
    cells = [[cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in line] for line in lines]
    return ["", *(f"| {' | '.join(line)} |" for line in cells)]


def _figures(table: Table) -> list[str]:
    """Of its rows, only the first cell holds a user's text."""
    return _table(table.header, ([code(name), *rest] for name, *rest in table.rows)) if table.rows else []


def _cause(cause: Trouble) -> list[str]:
    case = cause.case
    why = why_slower(case) if case else None
    texts = [cause.shared, cause.message, case and since_when(case), why and why.finding]
    lines = ["", f"**{LABELS[cause.status]}{', new' * cause.is_new}** {code(cause.title)}", ""]
    lines += [f"- {code(text)}" for text in texts if text]
    if case and case.reproduce:
        lines.append(f"- {code(case.reproduce, longest=4000)}")
    if why and why.launches:
        lines += _table(why.launches.header, (list(map(code, row)) for row in why.launches.rows))
    quoted = [case.result.stack if case.result else ""] if case else last_words(cause.check)
    for text in map(plain, filter(None, quoted)):
        fence = "`" * max(3, _longest_ticks(text) + 1)
        lines += ["", fence, text, fence]
    return lines


def render_markdown(report: Report) -> str:
    lines = [
        f"**{report.headline}**",
        "",
        f"{report.created:%Y-%m-%d %H:%M} UTC, {report.profile} profile, run {code(report.run)}.",
    ]
    if report.bump:
        named = {
            "Base": report.bump.base_name if report.kind is Kind.COMPARISON else None,
            "Head": report.bump.head_name,
        }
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
    if found := causes(report):
        lines += ["", "### Newly failing or slower" if report.bump else "### Problems"]
        for cause in found[:_MOST_LISTED]:
            lines += _cause(cause)
        lines += ["", f"And {len(found) - _MOST_LISTED} more causes."] * (len(found) > _MOST_LISTED)
    lines += _figures(races(report))
    for view in workload_views(report):
        lines += ["", code(view.title)]
        for table in (view.variants, view.layers.first(_MOST_LAYERS)):
            lines += _figures(table._replace(header=list(map(code, table.header))))
    for model in model_views(report):
        lines += ["", code(model.title), *_figures(model.passes), *_figures(model.outputs)]
        lines += [each for remark in model.remarks for each in ("", code(remark))]
        for search in model.searches:
            lines += ["", code(search.title), *_figures(search.choices), "", code(search.finding, longest=4000)]
    for note in notes(report):
        names = [code(case.id) for _, case in note.cases[:5]] + ["…"] * (len(note.cases) > 5)
        lines += ["", f"**{note.title}** ({len(note.cases)}): {', '.join(names)}"]
    return "\n".join(lines) + "\n"
