"""The one-screen summary."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.plan import Kind
from kernelwatch.report.causes import causes
from kernelwatch.report.known_entry import known_entries
from kernelwatch.report.launches import why_slower
from kernelwatch.report.models import model_views
from kernelwatch.report.side_by_side import workload_views
from kernelwatch.report.view import (
    LABELS,
    Note,
    device_of,
    last_words,
    notes,
    plain,
    races,
    remarks,
    since_when,
    where_saved,
)
from kernelwatch.results import Fault, Status

PLAIN_WIDTH = 160
_MOST_RACES = 12
_MOST_PROBLEMS, _MOST_LAYERS, _MOST_LAUNCHES, _MOST_OF_A_STACK, _MOST_IN_AN_ENTRY = 5, 3, 4, 12, 8
_STYLES = {
    Status.FAIL: "red",
    Status.SLOWER: "red",
    Status.OVER_BUDGET: "red",
    Status.ERROR: "yellow",
    Status.PASS: "green",
}


def print_summary(report: Report, console: Console) -> None:
    def line(text: str, style: str = "") -> None:
        console.print(Text(plain(text), style=style), soft_wrap=True)

    line(report.headline, "bold red" if report.verdict.exit_status else "bold green")
    if report.problem:
        line(report.problem)
    for remark in remarks(report):
        line(remark, "yellow")
    if report.checks:
        console.print(_grid(report))
    if (timed := races(report)).rows:
        console.print(_table(*timed.first(_MOST_RACES)))
        if len(timed.rows) > _MOST_RACES:
            line(f" ... and {len(timed.rows) - _MOST_RACES} more that were timed")
    for view in workload_views(report):
        line(view.title, "bold")
        console.print(_table(*view.variants))
        if len(view.layers.rows) > 1:
            console.print(_table(["Layers that lose most", *view.layers.header[1:]], view.layers.rows[:_MOST_LAYERS]))
    for model in model_views(report):
        line(model.title, "bold")
        layers = model.layers.first(_MOST_LAYERS)._replace(header=["Layers that lose most", *model.layers.header[1:]])
        for table in (each for each in (model.passes, model.outputs, layers) if each.rows):
            console.print(_table(*table))
        for remark in model.remarks:
            line(remark, "yellow")
        for search in model.searches:
            line(search.title, "bold")
            console.print(_table(*search.choices))
            line(search.finding)
    measured = [(case.id, case.result.timing) for _, case in report.cases() if case.result and case.result.timing]
    for name, timing in measured if report.case_filter and len(measured) <= _MOST_PROBLEMS else ():
        line(f"{name} takes {timing.median_ms:.4g} ms ({timing.method}, {len(timing.samples_ms)} samples)")
    found = causes(report)
    most = len(found) if report.kind is Kind.HUNT else _MOST_PROBLEMS  # Each of a hunt's is another bug.
    for cause in found[:most]:
        line(f"{LABELS[cause.status]}{' (new)' * cause.is_new}: {cause.title}", _STYLES[cause.status])
        for text in filter(None, [cause.shared, cause.message, cause.case and since_when(cause.case)]):
            line(f"  {text}")
        if cause.case and (why := why_slower(cause.case)):
            line(f"  {why.finding}", "bold")
            if why.launches:
                console.print(Padding(_table(*why.launches.first(_MOST_LAUNCHES)), (0, 0, 0, 1), expand=False))
        last_lines = (f"| {text}" for each in last_words(cause.check) for text in each.splitlines()[-_MOST_OF_A_STACK:])
        for text in _evidence(cause.case) if cause.case else last_lines:
            line(f"  {text}", "dim")
    if len(found) > most:
        line(f"... and {len(found) - most} more causes")
    narrow = [cause for cause in found[:most] if len(cause.members) <= _MOST_IN_AN_ENTRY]
    if entries := [entry for cause in narrow for entry in known_entries(report, cause.members)]:
        line("If that cannot be fixed yet, add this to the settings:")
        line("\n".join(entries), "dim")
    for note in notes(report):
        line(_short(note))


def summary_text(report: Report) -> str:
    text = io.StringIO()
    print_summary(report, Console(file=text, width=PLAIN_WIDTH, color_system=None, force_jupyter=False))
    return text.getvalue().rstrip()


def _evidence(case: CaseVerdict) -> list[str]:
    result, quoted = case.result, []
    if result and (result.stack or Fault.IMPORT in case.faults):
        quoted = result.stack.splitlines()[-_MOST_OF_A_STACK:] or result.log.splitlines()[-6:]
    return [*(f"| {text}" for text in quoted), *filter(None, [case.reproduce, where_saved(case)])]


def _short(note: Note) -> str:
    if len(note.cases) > 3:
        return f"{note.title}: {len(note.cases)} cases"
    return f"{note.title}: {', '.join(case.id for _, case in note.cases)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*(Column(Text(plain(title)), overflow="fold") for title in header), box=None)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    return table


def _grid(report: Report) -> Table:
    table = Table("kernel", "target", "ran on", "result", "cases", box=None)
    for check in report.checks:
        counts = ", ".join(f"{check.counts[status]} {LABELS[status]}" for status in Status if check.counts[status])
        cells = [Text(plain(cell)) for cell in (check.kernel, check.target, device_of(check))]
        table.add_row(*cells, Text(LABELS[check.status], style=_STYLES.get(check.status, "")), counts)
    return table
