"""The files that `check` and `compare` write. However the command ends, each is whole and holds no earlier verdict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import common
from kernelwatch.history import Verdict
from kernelwatch.judging.model import Report
from kernelwatch.judging.past import Past
from kernelwatch.plan.model import ALL_KERNELS
from kernelwatch.report.junit import render_junit
from kernelwatch.report.markdown import render_markdown
from kernelwatch.results import Cause, CheckResult, Problem, Profile
from kernelwatch.run.on_demand import Outcome
from kernelwatch.support.errors import CorruptError, KernelwatchError, UsageError
from kernelwatch.support.files import is_stream, write_whole

Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML here.")]
Markdown = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Write a summary here, for a pull request.")
]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the full report here.")]

_NOT_BEGUN = "The command was refused or stopped before its first case."


@dataclass(frozen=True)
class ReportFiles:
    kernel: str
    junit: Path | None
    markdown: Path | None
    html: Path | None
    verdict: Path | None = None
    results: Path | None = None
    """For all kernels, this is a folder."""

    def __bool__(self) -> bool:
        return any((self.junit, self.markdown, self.html, self.verdict, self.results))

    def begin(self) -> None:
        """Before anything that may be refused or take time."""
        files = [path for path in (self.junit, self.markdown, self.html, self.verdict, self.results) if path]
        named = [path.resolve() for path in files]
        for path in (path for path in named if named.count(path) > 1):
            raise UsageError(f"two options would write {path}")
        now = datetime.now(UTC)
        problem = Problem(cause=Cause.NO_RESULT, detail=_NOT_BEGUN)
        results = [
            CheckResult(
                kernel=self.kernel, target="local", profile=Profile.QUICK, started=now, planned=[], problem=problem
            )
        ]
        if self.results and self.kernel == ALL_KERNELS:
            files.remove(self.results)
            results.clear()
            _remove_results(self.results)
        report = Report(
            run="not begun",
            created=now,
            profile=Profile.QUICK,
            verdict=Verdict.COULD_NOT_TELL,
            headline="RED, could not tell: no case ran.",
            problem=_NOT_BEGUN,
        )
        try:
            common.require_writable_files(*files)
            common.require_writable_folder(None if results else self.results)
            self.write(Outcome(results, report, Past(), is_last=False))
        except KernelwatchError:
            for path in (path for path in files if not is_stream(path)):
                with suppress(OSError):  # Even a full disk lets us take an earlier green away.
                    path.resolve().unlink()
            raise

    def write(self, outcome: Outcome) -> None:
        for path, data in self._contents(outcome.results, outcome.report, outcome.past):
            if outcome.is_last or not is_stream(path):
                with common.explaining_writes():
                    write_whole(path, data)

    def _contents(self, results: Sequence[CheckResult], report: Report, past: Past) -> Iterator[tuple[Path, bytes]]:
        if self.results:
            for result in results:
                is_folder = self.kernel == ALL_KERNELS
                yield self.results / f"{result.kernel}.json" if is_folder else self.results, result.to_bytes()
        if self.verdict:
            yield self.verdict, report.to_bytes()
        if self.junit:
            yield self.junit, render_junit(report).encode()
        if self.markdown:
            yield self.markdown, render_markdown(report).encode()
        if self.html:
            from kernelwatch.report.html import render_html  # Every command would wait for Jinja and NumPy.

            yield self.html, render_html(report, past).encode()


def _remove_results(folder: Path) -> None:
    with common.explaining_writes():
        for path in folder.glob("*.json"):
            with suppress(CorruptError):  # Someone else's file.
                if CheckResult.from_bytes(path.read_bytes(), str(path)).kernel == path.stem:
                    path.unlink()
