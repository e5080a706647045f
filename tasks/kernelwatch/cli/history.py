"""`history`."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.archive.summaries import SummaryReader
from kernelwatch.cli import common
from kernelwatch.history.summaries import summary_keys
from kernelwatch.report.history.rows import Format, Row, rows_of, write_csv, write_json, write_table
from kernelwatch.report.view import plain
from kernelwatch.review.history_site import HistorySite
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.files import write_whole


def history(
    store: common.StoreUri = None,
    case: common.CaseGlobs = None,
    form: Annotated[Format | None, typer.Option("--format", help="Default: table.")] = None,
    official: Annotated[bool, typer.Option("--official", help="Leave out the rows of experiments.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the history's pages here, as a static site.")
    ] = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Print a row for each stored run and case, the oldest run first."""
    if html and (form or official):
        raise UsageError("--html writes pages and not rows, so it takes neither --format nor --official")
    settings = common.settings_to_review(settings_file, store)
    opened, patterns = settings.open_store(), [part.strip() for part in (common.joined(case) or "*").split(",")]
    if "://" not in settings.store and not Path(settings.store).is_dir():
        raise UsageError(f"there is no store at {settings.store}")
    if html:
        _write_site(HistorySite(opened, settings, patterns), html)
        return
    reader, experiments = SummaryReader(opened, settings), set[str]()
    runs = []
    for _, summary in reader.read_all(list(summary_keys(opened))):
        experiments |= {summary.run} if summary.experiment else set()
        runs.append([] if official and summary.experiment else list(rows_of(summary, patterns)))
    for warning in reader.warnings:
        print(plain(warning), file=sys.stderr)
    if not any(runs):
        print(_why_empty(opened, bool(runs), patterns), file=sys.stderr)
    _print(chain.from_iterable(reversed(runs)), form or Format.TABLE, experiments)


def _why_empty(store: Store, has_runs: bool, patterns: list[str]) -> str:
    if not has_runs:
        return f"{store.locate()} holds no run yet."
    return plain(f"No stored case matches {', '.join(patterns)}. A glob must match a whole id, as '*causal*' does.")


def _print(rows: Iterator[Row], form: Format, experiments: set[str]) -> None:
    try:
        if form is Format.TABLE:
            write_table(rows, sys.stdout, experiments.__contains__)
        else:
            (write_csv if form is Format.CSV else write_json)(rows, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _write_site(site: HistorySite, folder: Path) -> None:
    common.require_writable_folder(folder)
    with common.explaining_writes():
        for name, content in site.files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, content)
    common.say(f"History: {folder.absolute() / 'index.html'}")
