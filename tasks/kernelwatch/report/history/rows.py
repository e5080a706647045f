"""The history as a row for each run and case."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, TextIO

from kernelwatch.history import RunSummary
from kernelwatch.plan import matches
from kernelwatch.report.view import LABELS, plain
from kernelwatch.results import Status

_STARTS_A_FORMULA = ("=", "+", "-", "@")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Row(NamedTuple):
    run: str
    created: str
    target: str
    device: str | None
    case: str
    implementation: str | None
    status: Status
    median_ms: float | None
    peak_bytes: int | None
    error: float | None


def rows_of(summary: RunSummary, patterns: Sequence[str]) -> Iterator[Row]:
    for check in summary.checks:
        where = (summary.run, summary.created.isoformat(), check.target, check.device)
        for name, case in check.cases.items():
            if matches(name, patterns):
                yield Row(*where, name, case.function, case.status, case.median_ms, case.peak_bytes, case.error)


def write_csv(rows: Iterable[Row], out: TextIO) -> None:
    def cell(value: object) -> object:
        """A spreadsheet shows what follows an apostrophe as it is."""
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(_STARTS_A_FORMULA) + plain(value)

    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(Row._fields)
    writer.writerows(map(cell, row) for row in rows)


def write_json(rows: Iterable[Row], out: TextIO) -> None:
    out.write("[")
    for index, row in enumerate(rows):
        # As in the stored formats, since JSON has no such numbers.
        odd = {"error": json.dumps(row.error)} if row.error is not None and not math.isfinite(row.error) else {}
        out.write(f"{',' * bool(index)}\n{json.dumps(row._asdict() | odd)}")
    out.write("\n]\n")


def write_table(rows: Iterable[Row], out: TextIO, is_experiment: Callable[[str], bool]) -> None:
    def cells(row: Row) -> list[str]:
        shown = row._replace(
            run=row.run + " (experiment)" * is_experiment(row.run), created=row.created[:16].replace("T", " ")
        )
        words = [f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value) for value in shown]
        words[Row._fields.index("status")] = LABELS[row.status]
        return [" ".join(plain(word).split()) for word in words]

    lines = [list(Row._fields), *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    out.writelines("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
