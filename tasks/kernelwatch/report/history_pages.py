"""The history's pages, for a program that holds summaries and no store."""

from collections.abc import Sequence
from datetime import UTC, datetime

from kernelwatch.history import RunSummary
from kernelwatch.history.timeline import Timeline, tag_of
from kernelwatch.report.history import case_page, overview


def render_runs(runs: Sequence[RunSummary]) -> str:
    """`runs` are newest first, here and below."""
    return overview.render_overview(Timeline.of(runs), None, (), datetime.now(UTC))


def render_case(runs: Sequence[RunSummary], case_id: str) -> str:
    timeline = Timeline.of(runs)
    return case_page.render_case(case_id, timeline.shard(tag_of(case_id)[0]).get(case_id, []), timeline)
