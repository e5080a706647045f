"""What an alert channel has not been told yet."""

from dataclasses import dataclass
from datetime import datetime

from kernelwatch.history import newest_first
from kernelwatch.judging.model import Report
from kernelwatch.report.view import LABELS, title_of
from kernelwatch.results import Status
from kernelwatch.store import Store
from kernelwatch.support.records import Document

_WHOLE_RUN = "the run"


class Told(Document):
    """The problems that a channel knows of. Stored only once an alert is delivered, so a lost one is resent."""

    as_of: datetime
    problems: dict[str, Status]


@dataclass(frozen=True)
class News:
    new: list[str]
    recovered: list[str]
    told: Told


def news_for(report: Report, told: Told | None) -> News:
    """A problem is over only when the same thing has run and is fine; a run that left it out says nothing."""
    before = told.problems if told else {}
    now: dict[str, tuple[Status, str, str]] = {}
    now[_WHOLE_RUN] = (Status.ERROR if report.problem else Status.PASS, _WHOLE_RUN, report.problem or "")
    for check in report.checks:
        name = f"{check.kernel} on {check.target}"
        now[name] = (Status.ERROR if check.problem else Status.PASS, name, str(check.problem))
        for case in check.cases:
            if case.status is not Status.NOT_RUN and (case.result or not check.problem):
                now[f"{case.id} on {check.target}"] = (case.status, title_of(report, check, case.id), case.message)

    new, recovered, problems = [], [], dict(before)
    for key, (status, title, message) in now.items():
        if not status.is_red and key in problems:
            del problems[key]
            recovered.append(title)
        elif status.is_red and before.get(key) is not status and not (key in before and status is Status.ERROR):
            new.append(f"{LABELS[status]}: {title}: {message}")
            problems[key] = status
    return News(new, recovered, Told(as_of=report.created, problems=problems))


def last_told(store: Store, channel: str) -> Told | None:
    names = store.names(f"alerts/{channel}", 1)
    return store.read(f"alerts/{channel}/{names[0]}", Told) if names else None


def record_told(store: Store, channel: str, told: Told, when: datetime) -> None:
    store.write(f"alerts/{channel}/{newest_first(when)}.json", told)
