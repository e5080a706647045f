"""The Jinja environment of the report and the history pages. Everything is escaped."""

from typing import Any

import jinja2

from kernelwatch.plan import Kind
from kernelwatch.report.view import LABELS, plain
from kernelwatch.results import Status

# Each status has a shape and a word, so that nothing rests on colour.
GLYPHS = {
    Status.FAIL: "✕",
    Status.SLOWER: "▲",
    Status.OVER_BUDGET: "≈",
    Status.ERROR: "?",
    Status.KNOWN: "◆",
    Status.PASS: "✓",
    Status.NOT_RUN: "○",
}

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("kernelwatch.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(LABELS=LABELS, GLYPHS=GLYPHS, Kind=Kind, Status=Status, STATUSES=list(Status), zip=zip)
_ENVIRONMENT.filters["number"] = lambda value: "" if value is None else f"{value:.4g}"
_ENVIRONMENT.filters["when"] = lambda moment: f"{moment:%Y-%m-%d %H:%M}"


def render(template: str, **values: Any) -> str:
    return plain(_ENVIRONMENT.get_template(template).render(**values))
