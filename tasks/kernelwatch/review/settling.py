"""What a person can do about each red of a stored run: accept it, or mark it as known."""

import glob
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from kernelwatch.archive import known_log
from kernelwatch.archive.past import past_of_now
from kernelwatch.archive.reports import read_report, revision_of
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.series import OFFICIAL, STAND_IN
from kernelwatch.judging.model import Report
from kernelwatch.plan import Kind
from kernelwatch.report.causes import Member, Trouble, causes
from kernelwatch.report.known_entry import entries_for, is_wrong
from kernelwatch.results import Fault
from kernelwatch.review.accepting import accept_report
from kernelwatch.review.known import title_of, valid_expiry
from kernelwatch.settings import Settings
from kernelwatch.settings.known import KnownFailure, Listed
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError

LONGEST_REASON = 500


class Red(NamedTuple):
    cause: Trouble
    members: list[Member]
    """Those that can still be settled."""
    why_not: str

    @property
    def can_be_accepted(self) -> bool:
        cases = [each.case for each in self.members]
        return all(case.exceeded and not (is_wrong(case) or Fault.OVER_BUDGET in case.faults) for case in cases)


class Settling:
    def __init__(self, store: Store, settings: Settings, run: str | None) -> None:
        self._store, self._settings = store, settings
        self.revision = revision_of(store, run)
        self.report = read_report(store, self.revision)
        self._past, self._marked = past_of_now(store, settings, for_judging=False), known_log.read_marked(store)
        self.reds = [self._red(cause) for cause in causes(self.report)]

    def settle(self, revision: str, number: int, until: date | None, by: str, why: str) -> None:
        """With no date, what was measured becomes the level."""
        if revision != self.revision or not 0 <= number < len(self.reds):
            raise UsageError("the run has a newer report; look at that, then try again")
        if not 0 < len(why := " ".join(why.split())) <= LONGEST_REASON:
            raise UsageError(f"give a reason, of at most {LONGEST_REASON} characters")
        if (red := self.reds[number]).why_not:
            raise UsageError(red.why_not)
        if until:
            self._mark(red.members, valid_expiry(until), by, why)
        elif red.can_be_accepted:
            only = _narrowed(self.report, red.members)
            accept_report(self._store, self._settings, self._past.ledger, only, self.revision, ["*"], by, why)
        else:
            raise UsageError("this can only be marked as known, with an expiry")

    def _mark(self, members: Sequence[Member], until: date, by: str, why: str) -> None:
        now = datetime.now(UTC)
        reason = f"{why} ({by}, {now:%Y-%m-%d %H:%M:%S} UTC)"  # Only a new reason excuses what has passed before.
        entries = [each.model_copy(update={"reason": reason, "expires": until}) for each in _entries(members)]
        listed = Listed(entries=entries, by=by, at=now)
        what = f"marked {title_of(listed)} as known until {until}, from run {self.report.run}: {why}"
        known_log.replace(self._store, self._marked, listed.name, listed, what, by)

    def _red(self, cause: Trouble) -> Red:
        report, ledger = self.report, self._past.ledger
        still_red = [each for each in cause.members if report.kind is Kind.HUNT or _stands(ledger, each, report.place)]
        members = [each for each in still_red if not self._is_settled(each)]
        objections = {
            "A bump is settled by taking it or leaving it.": report.bump,
            "This run is an experiment. Settle an official run.": not report.counts,
            "The run could not tell, so mend the cause and run it again.": not cause.status.is_regression,
            "A later run has judged this again, so go by its report.": not still_red,
            "This is settled, from the next run on.": not members,
            "A wrong call hides the model's later ones, so mend it or put its layer in keep_exact.": any(
                each.case.result and each.case.result.failed_at for each in members
            ),
            "The run does not say which build failed.": not entries_for(members),
        }
        return Red(cause, members, next((words for words, holds in objections.items() if holds), ""))

    def _is_settled(self, member: Member) -> bool:
        """Since this run was planned, so that a second click does not need a second undo."""
        check, case = member
        newer = (each for each in self._marked.listed if each.at and each.at > self.report.place and not each.renews)
        return self._past.accepted.covers(case.id, self.report.run, check.target) or any(
            glob.escape(case.id) in entry.cases and _device_of(member) in entry.devices and entry.faults == case.faults
            for each in newer
            for entry in each.entries
        )


def _device_of(member: Member) -> str:
    return glob.escape(member.check.environment.device if member.check.environment else "")


def _entries(members: Sequence[Member]) -> list[KnownFailure]:
    """Each GPU model is excused only what failed on it."""
    return [
        entry.model_copy(update={"devices": [device]})
        for device in sorted(set(map(_device_of, members)))
        for entry in entries_for(each for each in members if _device_of(each) == device)
    ]


def _stands(ledger: Ledger, member: Member, place: datetime) -> bool:
    """To accept an old report's figure, when later nights measured less, would let it come back unseen."""
    check, case = member
    trails = (
        series.trail
        for series in ledger.series.get(case.id, ())
        if check.environment and (series.key.target, series.key.device) == (check.target, check.environment.device)
        if series.key.lineage in (OFFICIAL, STAND_IN) or not ledger.has_official
    )
    red = (trail for trail in trails if trail.answer and trail.answer.is_regression)
    return any(is_wrong(case) or (trail.answered or place) <= place for trail in red)


def _narrowed(report: Report, members: Sequence[Member]) -> Report:
    checks = [
        check.model_copy(update={"cases": [each.case for each in members if each.check is check]})
        for check in report.checks
    ]
    return report.model_copy(update={"checks": checks})
