"""All that the summaries add up to, so that judging a night costs the same however many came before it."""

from copy import deepcopy
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import Field

from kernelwatch.history.accepted import Accepted, lineage
from kernelwatch.history.cards import Machine, card_effects, digest
from kernelwatch.history.flips import Moment, flips_after
from kernelwatch.history.learning import keep_profile, learn, note_clearing
from kernelwatch.history.series import OFFICIAL, STAND_IN, Series, SeriesKey
from kernelwatch.history.summaries import KNOWN_ERROR, TIME, CaseSummary, CheckSummary, RunSummary, Verdict
from kernelwatch.ops.kernel import package_of
from kernelwatch.results import Profile, Status
from kernelwatch.support.order import by_its_date
from kernelwatch.support.records import Document, Record

_BEQUEST = "bequest of "
_JUST_BEFORE, _LATELY = timedelta(microseconds=1), timedelta(days=7)


class Brief(Record):
    run: str
    created: datetime
    place: datetime = Field(default_factory=by_its_date)
    profile: Profile
    verdict: Verdict
    headline: str
    report: str
    targets: list[str]
    timed_cases: int

    @classmethod
    def of(cls, summary: RunSummary) -> Self:
        return cls(
            **summary.model_dump(include=set(cls.model_fields)),
            targets=sorted({check.target for check in summary.checks}),
            timed_cases=sum(bool(case.median_ms) for check in summary.checks for case in check.cases.values()),
        )


def is_as_thorough(profile: Profile, other: Profile) -> bool:
    return profile is Profile.NIGHTLY or other is Profile.QUICK


class Runs(Record):
    """The latest of the official runs, or of the experiments."""

    latest: Brief | None = None
    complete: dict[Profile, Brief] = {}
    checks: dict[str, Status] = {}
    """By kernel and target."""
    dates: dict[str, datetime] = {}
    """When each of those checks was last made."""
    unanswered: dict[str, Brief] = {}
    """The runs that could not tell, by what they asked, until another run answers that."""

    def add(self, summary: RunSummary) -> None:
        brief = Brief.of(summary)
        self.latest = self.latest if summary.misdated else brief
        if summary.complete:
            self.complete[summary.profile] = brief
            self.unanswered = {
                asked: run for asked, run in self.unanswered.items() if not is_as_thorough(summary.profile, run.profile)
            }
        checks = sorted(_check_key(check.kernel, check.target) for check in summary.checks)
        asked = digest({"profile": summary.profile, "cases": summary.case_filter or "", "checks": ",".join(checks)})
        self.unanswered.pop(asked, None)
        if summary.verdict is Verdict.COULD_NOT_TELL:
            self.unanswered[asked] = brief

    def last_status(self, kernel: str, target: str) -> Status | None:
        return self.checks.get(_check_key(kernel, target))

    def last_date(self, kernel: str, target: str) -> datetime | None:
        return self.dates.get(_check_key(kernel, target))


class LedgerHead(Document):
    format_version: Literal[1] = 1
    seen: list[str] = []
    """The keys of the newest summaries that it has taken in."""


class Ledger(LedgerHead):
    official: Runs = Runs()
    experiments: Runs = Runs()
    foreign: Brief | None = None
    """The latest run of another installation. Nothing else is kept of those."""
    has_official: bool = False
    last_lost: datetime | None = None
    """The place of the newest run that could not be read."""
    series: dict[str, list[Series]] = {}
    """By case id, with the one that ran last at the end."""
    environments: dict[str, dict[str, str]] = {}

    @property
    def counting(self) -> Runs:
        """Where nobody makes official runs, experiments take their place."""
        return self.official if self.has_official else self.experiments

    def find(self, key: SeriesKey, case_id: str, data: str | None) -> Series | None:
        """A night or a series with no hash of the data, as when the case died, goes with any."""
        alike = [series for series in self.series.get(case_id, ()) if series.key == key]
        exact = (series for series in reversed(alike) if data in (None, series.data))
        return next(exact, None) or next((series for series in alike if series.data is None), None)

    def own_series(self, check: CheckSummary, case_id: str, case: CaseSummary) -> Series:
        """A new one, which is not kept, if the case has not run so before."""
        key = key_of(check, case, check.experiment)
        if check.formerly and (former := self.find(key._replace(target=check.formerly), case_id, case.data)):
            return former.renamed(check.target, check.place)
        if found := self.find(key, case_id, case.data):
            return found
        if not check.experiment and (inherited := self._inheritance(key, case_id, case)):
            return inherited
        is_first = not any(series.key == key for series in self.series.get(case_id, ()))
        package = package_of(case.function or "")
        return Series(key, case.data, case.function, package if is_first else None)

    def add(self, summary: RunSummary, accepted: Accepted | None) -> None:
        """Summaries must come oldest first. Without `accepted` no level is learnt, which is fit only to show."""
        if summary.foreign:
            self.foreign = Brief.of(summary)
            return
        runs = self.experiments if summary.experiment else self.official
        if summary.checks and not (summary.experiment or self.has_official):
            self._end_experiments_rule()
        for check in map(_only_red, summary.checks) if summary.misdated else summary.checks:
            name = _check_key(check.kernel, check.target)
            if not summary.misdated:
                runs.checks[name], runs.dates[name] = check.status, min(check.created, check.place)
            if check.device:
                self._add_check(check, accepted, bool(summary.case_filter))
        if summary.misdated and summary.verdict is Verdict.GREEN:
            return
        runs.add(summary)

    def drop_unused_environments(self) -> None:
        trails = (series.trail for listed in self.series.values() for series in listed)
        used = {moment.environment for trail in trails for moment in trail.moments}
        self.environments = {name: self.environments[name] for name in sorted(used)}

    def _inheritance(self, key: SeriesKey, case_id: str, case: CaseSummary) -> Series | None:
        """A function that moves from --impl into the settings brings along the nights on which it counted."""
        as_experiment = lineage(case, experiment=True)
        found = self.find(key._replace(lineage=_BEQUEST * self.has_official + as_experiment), case_id, case.data)
        if found and found.counted_until:
            return replace(deepcopy(found), key=key, inherited_from=as_experiment)
        return None

    def _end_experiments_rule(self) -> None:
        """What they knew is set aside now, so that no later experiment changes what is inherited."""
        self.has_official = True
        for listed in self.series.values():
            counted = [series for series in listed if series.counted_until]
            listed += [
                replace(deepcopy(each), key=each.key._replace(lineage=_BEQUEST + each.key.lineage)) for each in counted
            ]

    def _lately_wrong(self, check: CheckSummary) -> set[str | None]:
        """The functions that are wrong in cases which a filter left out."""
        return {
            series.function
            for case_id, listed in self.series.items()
            for series in listed
            if case_id not in check.cases and series.trail.answer is Status.FAIL
            if series.key[1:4] == (check.kernel, check.target, check.device)
            if (series.key.lineage in (OFFICIAL, STAND_IN)) != check.experiment
            if series.trail.seen and check.place - series.trail.seen < _LATELY
        }

    def _rename(self, check: CheckSummary) -> None:
        old = (check.kernel, check.formerly)
        for listed in self.series.values():
            for series in [each for each in listed if (each.key.kernel, each.key.target) == old]:
                heir = series.renamed(check.target, check.place)
                listed[:] = [*(each for each in listed if (each.key, each.data) != (heir.key, heir.data)), heir]
                series.is_renamed = True

    def _add_check(self, check: CheckSummary, accepted: Accepted | None, is_filtered: bool) -> None:
        if check.formerly and not (check.experiment and self.has_official):
            self._rename(check)
        moment = Moment(check.run, digest(check.environment), at=check.created)
        self.environments[moment.environment] = check.environment
        found = {case_id: self.own_series(check, case_id, case) for case_id, case in check.cases.items()}
        wrong = {case.function for case in check.cases.values() if case.status is Status.FAIL}
        wrong |= self._lately_wrong(check) if is_filtered else set()
        for case_id, series in (_learnt(check, found, accepted, wrong) if accepted else found).items():
            case = check.cases[case_id]
            series.data, series.function = case.data or series.data, case.function or series.function
            series.is_renamed = False
            if not self.has_official:
                series.counted_until = None if check.other_build else check.place
            trail, now = series.trail, moment._replace(function=case.function)
            trail.add(check, case_id, now)
            trail.flips = flips_after(trail.flips, case, now, check.environment, self.environments)
            same = (series.key, series.data)
            listed = self.series.get(case_id, ())
            others = [each for each in listed if each is not found[case_id] and (each.key, each.data) != same]
            self.series[case_id] = [*others, series]


def _learnt(
    check: CheckSummary, found: dict[str, Series], accepted: Accepted, wrong: set[str | None]
) -> dict[str, Series]:
    """`wrong` are the functions that failed, and each condemns its whole package. None is any."""
    packages = {package_of(function) for function in wrong if function}
    machine, before = Machine.of(check), check.place - _JUST_BEFORE
    standing = {case_id: accepted.over(case_id, series, before) for case_id, series in found.items()}
    effects = card_effects({name: (standing[name], case) for name, case in check.cases.items()}, machine)
    for case_id, case in check.cases.items():
        series, effect = standing[case_id], effects[case_id]
        series.data = case.data or series.data  # What was accepted tonight is of tonight's data.
        if case.output_hash and not check.listed.get(case_id):  # While it is listed, it may come back.
            series.own.pop(KNOWN_ERROR, None)
        learn(series, case, machine, effect, None not in wrong and package_of(case.function or "") not in packages)
        if case.median_ms:
            note_clearing(series.pace, check.cleared.get(case_id, 0))
        standing[case_id] = series = accepted.over(case_id, series, check.place)
        if case.median_ms and (level := series.accepted.get(TIME)) and level.origin == check.run:
            level.nights = [case.median_ms / effect.factor]  # With the card's part as it is known now.
        keep_profile(series, case, check.run, effect)
    return standing


def _only_red(check: CheckSummary) -> CheckSummary:
    return check.model_copy(update={"cases": {id: case for id, case in check.cases.items() if case.status.is_red}})


def _check_key(kernel: str, target: str) -> str:
    return f"{kernel} {target}"


def key_of(check: CheckSummary, case: CaseSummary, experiment: bool) -> SeriesKey:
    return SeriesKey(lineage(case, experiment), check.kernel, check.target, check.device or "", case.definition)
