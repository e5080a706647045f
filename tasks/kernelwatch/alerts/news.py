"""Tells each alert channel what it has not been told yet."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.alerts.channels import Courier, Message, capped, send
from kernelwatch.archive.reading import newest_sound
from kernelwatch.history import logs
from kernelwatch.history.series import weight
from kernelwatch.history.told import Told
from kernelwatch.judging.model import CaseVerdict, CheckVerdict, Report
from kernelwatch.report.causes import causes
from kernelwatch.report.view import LABELS, and_more, scope, title_of
from kernelwatch.results import Profile, Status
from kernelwatch.settings.model import Alert
from kernelwatch.store import Store
from kernelwatch.support.errors import StoreError
from kernelwatch.support.turns import turn_at

_WHOLE_RUN = "the run"


@dataclass(frozen=True)
class News:
    new: list[str]
    recovered: list[str]
    expiring: list[str]
    told: Told


class _Fact(NamedTuple):
    key: str
    status: Status
    title: str
    weight: int


def tell_of_run(store: Store, alerts: Sequence[Alert], report: Report, link: str | None, courier: Courier) -> list[str]:
    """Returns what went wrong. The next run sends what this one could not."""
    troubles = []
    for alert in alerts:
        try:
            with turn_at(store.locate(f"alerts/{alert.channel}")):  # Or two runs that end together would both tell.
                troubles.append(_tell(store, alert, report, link, courier))
        except StoreError as error:
            troubles.append(f"The alert to {alert} may be lost or sent again: {error}")
    return list(filter(None, troubles))


def tell_of_foreign_night(alerts: Sequence[Alert], report: Report, courier: Courier) -> list[str]:
    """The store's records of what was told are its owner's, so this keeps none, and is said each night."""
    lines = capped([*scope(report).values(), *report.warnings])
    message = Message(run=report.run, verdict=report.verdict.value, headline=report.headline, scope=lines)
    return list(filter(None, (send(None, alert, message, courier) for alert in alerts)))


def _tell(store: Store, alert: Alert, report: Report, link: str | None, courier: Courier) -> str | None:
    told = newest_sound(store, f"alerts/{alert.channel}", Told)
    if told and report.place < told.as_of:
        return None  # An old run that was cleared is no news.
    news = news_for(report, told)
    if news.new or news.recovered or news.expiring:
        message = Message(
            run=report.run,
            verdict=report.verdict.value,
            headline=report.headline,
            new=capped(news.new),
            recovered=capped(news.recovered),
            expiring=capped(news.expiring),
            scope=capped(list(scope(report).values())),
            url=link,
        )
        if trouble := send(store, alert, message, courier):
            return trouble
    before = (told.problems, told.weights) if told else ({}, {})
    if news.expiring or (news.told.problems, news.told.weights) != before:
        logs.append(store, f"alerts/{alert.channel}", news.told)
    return None


def news_for(report: Report, told: Told | None) -> News:
    """A problem is over only when the same thing has run and passed; a run that left it out says nothing."""
    problems, weights = (dict(told.problems), dict(told.weights)) if told else ({}, {})
    new, recovered = set(), []
    for fact in _facts(report):
        before = problems.get(fact.key)
        needed = weights[fact.key] if before else 0
        if fact.status.is_red:
            if before is not fact.status and not (before and fact.status is Status.ERROR):
                new.add(fact.key)
                problems[fact.key] = fact.status
            # Any official run may end what an experiment raised, since no experiment alerts after one.
            weights[fact.key] = max(needed, 0 if report.overrides else fact.weight)
        elif before and fact.weight >= needed:
            del problems[fact.key]
            weights.pop(fact.key, None)
            recovered += [fact.title] * (fact.status is Status.PASS)
    expiring = [line for line in report.expiring if not (told and line in told.expiring)]
    told = Told(as_of=report.place, problems=problems, weights=weights, expiring=report.expiring)
    return News(list(_causes_of(report, new)) if new else [], _by_slot(recovered), expiring, told)


def _key(check: CheckVerdict, case: CaseVerdict | None = None) -> str:
    return f"{case.id if case else check.kernel} on {check.target}"


def _causes_of(report: Report, keys: set[str]) -> Iterator[str]:
    if _WHOLE_RUN in keys:
        yield f"{LABELS[Status.ERROR]}: {_WHOLE_RUN}: {report.problem}"
    for cause in causes(report):
        if keys & ({_key(*member) for member in cause.members} or {_key(cause.check)}):
            yield cause.line


def _by_slot(titles: Sequence[str]) -> list[str]:
    slots: defaultdict[str, list[str]] = defaultdict(list)
    for title in titles:
        slots[title.partition("/")[0]].append(title)
    return [and_more(first, len(others)) for first, *others in slots.values()]


def _facts(report: Report) -> Iterator[_Fact]:
    whole = 2 * (report.profile is Profile.NIGHTLY) + (report.case_filter is None)
    status = Status.ERROR if report.problem else Status.PASS
    yield _Fact(_WHOLE_RUN, status, _WHOLE_RUN, 0)
    for check in report.checks:
        name = _key(check)
        yield _Fact(name, Status.ERROR if check.problem else Status.PASS, name, whole)
        for case in check.cases:
            is_answer = case.status is not Status.NOT_RUN or (case.result and case.result.is_declined)
            if is_answer and (case.result or not check.problem):
                device = check.environment.device if check.environment else "cpu"
                evidence = weight(device, bool(case.result and case.result.stood_in))
                title = title_of(report, check, case.id)
                yield _Fact(_key(check, case), case.status, title, evidence)
