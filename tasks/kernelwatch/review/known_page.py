"""The page of what people have marked as known, or accepted."""

from datetime import UTC, datetime
from typing import NamedTuple

from kernelwatch.archive import known_log
from kernelwatch.archive.reading import read_if_sound
from kernelwatch.history import baselines
from kernelwatch.history.ledger import Brief
from kernelwatch.report.templating import render
from kernelwatch.report.view import and_more
from kernelwatch.review.known import uses
from kernelwatch.settings import Settings
from kernelwatch.settings.known import USUAL_TERM
from kernelwatch.store import Store

_MOST_CHANGES = 20


class Change(NamedTuple):
    at: datetime
    by: str
    what: str


def render_known(store: Store, settings: Settings, night: Brief | None, may_change: bool) -> str:
    changes = [Change(each.at, each.by, each.what) for each in known_log.changes(store, _MOST_CHANGES)]
    standing: dict[str, tuple[baselines.Baseline, str]] = {}
    for newest in baselines.current_keys(store):
        for key in baselines.entry_keys(store, newest.split("/")[1], _MOST_CHANGES):
            if entry := read_if_sound(store, key, baselines.Baseline):
                changes.append(Change(entry.at, entry.by, f"{_deed(entry)} on {entry.device}: {entry.why}"))
                standing |= {key: (entry, _last_accepted(entry))} if key == newest and entry.checks else {}
    return render(
        "history/known.html",
        hides_experiments=False,
        may_change=may_change,
        night=night,
        warnings=known_log.read_marked(store).warnings,
        uses=uses(store, settings, night),
        standing=standing,
        changes=sorted(changes, reverse=True)[:_MOST_CHANGES],
        usual_expiry=(datetime.now(UTC) + USUAL_TERM).date(),
    )


def _last_accepted(entry: baselines.Baseline) -> str:
    newest = next(iter(entry.checks), None)
    if not (newest and newest.only_exceeded):
        return f"all of run {entry.run}"
    first, *others = newest.cases
    return and_more(first, len(others))


def _deed(entry: baselines.Baseline) -> str:
    return "undid the last acceptance" if entry.action == "revert" else f"accepted {_last_accepted(entry)}"
