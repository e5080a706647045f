"""The files that `check` and `compare` write for a CI job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import common
from kernelwatch.judging.model import Report
from kernelwatch.pipeline.on_demand import past_for
from kernelwatch.plan import Plan
from kernelwatch.report.junit import render_junit
from kernelwatch.report.markdown import render_markdown
from kernelwatch.support.errors import UsageError

Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML here.")]
Markdown = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Write a summary here, for a pull request.")
]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the full report here.")]


@dataclass(frozen=True)
class ReportFiles:
    junit: Path | None
    markdown: Path | None
    html: Path | None
    json: Path | None = None

    def empty(self, *others: Path | None) -> None:
        """Before anything else, so that however the command ends, no earlier verdict may pass for its own."""
        paths = [path for path in (self.junit, self.markdown, self.html, self.json) if path]
        named = [path.resolve() for path in (*paths, *others) if path]
        for path in (path for path in named if named.count(path) > 1):
            raise UsageError(f"two options would write {path}")
        common.require_writable_files(*paths)
        with common.explaining_writes():
            for path in paths:
                path.write_bytes(b"")

    def write(self, report: Report, plan: Plan) -> None:
        with common.explaining_writes():
            if self.json:
                self.json.write_bytes(report.to_bytes())
            if self.junit:
                self.junit.write_text(render_junit(report), encoding="utf-8")
            if self.markdown:
                self.markdown.write_text(render_markdown(report), encoding="utf-8")
            if self.html:
                from kernelwatch.report.html import render_html  # Matplotlib is slow to import.

                self.html.write_text(render_html(report, past_for(plan)), encoding="utf-8")
