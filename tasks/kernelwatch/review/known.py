"""The known failures, what each is doing, and how a person renews or removes one."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from kernelwatch.archive import known_log
from kernelwatch.archive.other_runs import read_other_runs
from kernelwatch.archive.reading import read_if_sound
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history.ledger import Brief
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.plan import Plan
from kernelwatch.report.view import and_more
from kernelwatch.results import Status
from kernelwatch.settings import Settings
from kernelwatch.settings.known import Listed, in_force
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError

_LONGEST_TERM = timedelta(days=366)


class Use(NamedTuple):
    """What a known failure did in the runs that were looked at."""

    listed: Listed
    covered: list[str]
    fixed: list[str]
    red: list[str]
    """The cases that it names, and did not excuse."""
    has_run: bool

    @property
    def cases(self) -> list[str]:
        return patterns_of(self.listed)

    @property
    def origin(self) -> str:
        each = self.listed
        if each.at is None:
            return "in the settings" if each.expires else "shipped"
        return f"{'in the settings, renewed' if each.renews else 'in the store,'} by {each.by} on {each.at:%Y-%m-%d}"

    @property
    def state(self) -> str:
        counts = {"covers": self.covered, "fixed in": self.fixed, "does not excuse": self.red}
        found = [f"{words} {len(ids)} case{'s' * (len(ids) > 1)}" for words, ids in counts.items() if ids]
        if self.listed.expires and self.listed.expires < datetime.now(UTC).date():
            return "expired"
        if not (self.has_run or found):
            return "holds from the next run"
        if self.fixed and not (self.covered or self.red):
            return "fixed"
        is_intermittent = any(entry.intermittent for entry in self.listed.entries)
        return ", ".join(found) or "unused" + ", but intermittent" * is_intermittent


def patterns_of(listed: Listed) -> list[str]:
    return list(dict.fromkeys(pattern for entry in listed.entries for pattern in entry.cases))


def title_of(listed: Listed) -> str:
    first, *others = patterns_of(listed)
    return and_more(first, len(others))


def own_known_failures(store: Store, settings: Settings) -> list[Listed]:
    return in_force(settings.known_failures, known_log.read_marked(store).listed)


def with_entries_of_last_run(store: Store, settings: Settings) -> Settings:
    """For a person who has the store, and no settings file."""
    plans = (_plan_of(store, SummaryKey.parse(key).run) for key in summary_keys(store))
    last = next((plan for plan in plans if plan is None or not (plan.settings.overrides or plan.problem)), None)
    return settings.model_copy(update={"known_failures": last.settings.known_failures}) if last else settings


def uses(store: Store, settings: Settings, night: Brief | None) -> list[Use]:
    """In that night and in the latest hunt. A shipped entry is listed only if it met a case."""
    hunt = next((each.run for each in read_other_runs(store) if not (each.bump or each.experiment)), None)
    revisions = [night and night.report, hunt and RunFolder(store, hunt).latest_report()]
    met: defaultdict[str, list[CaseVerdict]] = defaultdict(list)
    for report in filter(None, (read_if_sound(store, f"{each}/report.json", Report) for each in revisions if each)):
        for _, case in report.cases():
            if case.known:
                met[case.known.scope].append(case)
    plan = _plan_of(store, night.run) if night else None
    ran = {entry.scope for entry in plan.known_failures} if plan else set()
    shipped = [Listed(entries=[entry]) for entry in settings.shipped_known_failures() if entry.scope in met]

    def use_of(listed: Listed) -> Use:
        cases = [case for entry in listed.entries for case in met[entry.scope]]
        covered = _ids([case for case in cases if case.status is Status.KNOWN])
        fixed = [name for name in _ids([case for case in cases if case.fixed]) if name not in covered]
        red = _ids([case for case in cases if case.status.is_regression])
        return Use(listed, covered, fixed, red, listed.entries[0].scope in ran)

    return [use_of(each) for each in (*own_known_failures(store, settings), *shipped)]


def _ids(cases: Sequence[CaseVerdict]) -> list[str]:
    return list(dict.fromkeys(case.id for case in cases))


def _plan_of(store: Store, run: str) -> Plan | None:
    return read_if_sound(store, f"{RunFolder(store, run).key}/plan.json", Plan)


def valid_expiry(day: date) -> date:
    """A slip in the year would excuse a bug for good."""
    if not (today := datetime.now(UTC).date()) <= day <= today + _LONGEST_TERM:
        raise UsageError(f"the expiry must be between today and {today + _LONGEST_TERM}, and not {day}")
    return day


def renew(store: Store, settings: Settings, name: str, until: date, by: str) -> str:
    before = known_log.read_marked(store)
    old = _named(settings, before, name)
    renews = old.renews if old.by else old.expires
    new = Listed(entries=old.until(valid_expiry(until)), by=by, at=datetime.now(UTC), renews=renews)
    known_log.replace(store, before, name, new, what := f"renewed {title_of(old)} until {until}", by)
    return what


def remove(store: Store, settings: Settings, name: str, by: str) -> str:
    before = known_log.read_marked(store)
    if not (old := _named(settings, before, name)).by:
        raise UsageError(f"{name} is in the settings, so delete it there")
    what = f"took back the {'renewal' if old.renews else 'known failure'} of {title_of(old)}"
    known_log.replace(store, before, name, None, what, by)
    return what


def _named(settings: Settings, marked: known_log.Marked, name: str) -> Listed:
    for each in reversed(in_force(settings.known_failures, marked.listed)):
        if each.name == name:
            return each
    raise UsageError(f"no known failure of yours is named {name!r}; `kernelwatch known` lists them")
