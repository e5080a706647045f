"""The one-screen summary."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kernelwatch.judging.model import Report
from kernelwatch.plan import Kind
from kernelwatch.report.known_entry import known_entries
from kernelwatch.report.side_by_side import workload_views
from kernelwatch.report.view import LABELS, Note, device_of, notes, plain, problems, races, remarks, where_saved
from kernelwatch.results import Fault, Status

PLAIN_WIDTH = 160
_MOST_PROBLEMS, _MOST_LAYERS = 5, 3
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
    if timed := races(report):
        console.print(_table(["case", "base ms", "head ms", "time ratio", "interval", "memory ratio", "change"], timed))
    for view in workload_views(report):
        line(view.title, "bold")
        console.print(_table(view.variants.header, view.variants.rows))
        if len(view.layers.rows) > 1:
            console.print(_table(["Layers that lose most", *view.layers.header[1:]], view.layers.rows[:_MOST_LAYERS]))
    measured = [(case.id, case.result.timing) for _, case in report.cases() if case.result and case.result.timing]
    for name, timing in measured if report.case_filter and len(measured) <= _MOST_PROBLEMS else ():
        line(f"{name} takes {timing.median_ms:.4g} ms ({timing.method}, {len(timing.samples_ms)} samples)")
    found = problems(report)
    most = len(found) if report.kind is Kind.HUNT else _MOST_PROBLEMS  # Each of a hunt's is another bug.
    for problem in found[:most]:
        line(f"{LABELS[problem.status]}{' (new)' * problem.is_new}: {problem.title}", _STYLES[problem.status])
        line(f"  {problem.message}")
        if problem.case and problem.case.reproduce:
            line(f"  {problem.case.reproduce}", "dim")
        if problem.case and (saved := where_saved(problem.case)):
            line(f"  {saved}", "dim")
        if problem.case and problem.case.result and Fault.IMPORT in problem.case.faults:
            for text in problem.case.result.log.splitlines()[-6:]:
                line(f"  | {text}", "dim")
    if len(found) > most:
        line(f"... and {len(found) - most} more problems")
    if entries := known_entries(report, found[:most]):
        line("If that cannot be fixed yet, add this to the settings:")
        line("\n".join(entries), "dim")
    for note in notes(report):
        line(_short(note))


def summary_text(report: Report) -> str:
    text = io.StringIO()
    print_summary(report, Console(file=text, width=PLAIN_WIDTH, color_system=None, force_jupyter=False))
    return text.getvalue().rstrip()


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
