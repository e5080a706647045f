"""Tells each channel of a head once, and again only if the verdict changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.alerts.channels import Courier, Message, send
from kernelwatch.judging.model import Report
from kernelwatch.plan import Bump
from kernelwatch.settings.model import Alert
from kernelwatch.store import Store
from kernelwatch.support.turns import turn_at
from kernelwatch.watch.outcomes import outcome_of
from kernelwatch.watch.records import HeadFolder, Heard, Outcome, Request, Trial

NOT_ALLOWED = "not allowed"


class WatchMessage(Message):
    event: str = "watch"
    verdict: str
    kernel: str
    head: str


@dataclass(frozen=True)
class Audience:
    alerts: Sequence[Alert]
    courier: Courier
    link_to: Callable[[str], str | None]
    warn: Callable[[str], None]

    def tell_outcome(self, folder: HeadFolder, request: Request, outcome: Outcome) -> None:
        message = WatchMessage(
            kernel=request.kernel,
            head=request.head,
            run=outcome.run,
            verdict=outcome.verdict.value,
            headline=outcome.headline,
            new=outcome.reasons,
            scope=outcome.scope,
            url=self.link_to(outcome.run) if outcome.run else None,
        )
        self.tell(folder, message)

    def tell(self, folder: HeadFolder, message: WatchMessage) -> None:
        """What is not delivered is not recorded, so the next look sends it."""
        with turn_at(folder.store.locate(folder.key)):  # Or a look and a bump that end together would both tell.
            for alert in self.alerts:
                if (heard := folder.heard(alert.channel)) and heard.verdict == message.verdict:
                    continue
                if trouble := send(folder.store, alert, message, self.courier):
                    self.warn(trouble)
                else:
                    folder.add_heard(alert.channel, Heard(verdict=message.verdict))


def conclude(store: Store, run_id: str, report: Report, audience: Audience) -> None:
    """For any bump that publishes. It does nothing unless the watch asked for this very run."""
    trial = Trial.of_run(store, run_id)
    if trial is None or (request := trial.request()) is None or not _answers(report, request):
        return
    trial.add_outcome(outcome := outcome_of(request, report))
    if trial == trial.head.latest_trial():  # An old run that was cleared is no news.
        audience.tell_outcome(trial.head, request, outcome)


def _answers(report: Report, request: Request) -> bool:
    """Anyone who may trigger a run may choose its id. A run that could not be planned is never green."""
    return bool(report.problem) or (
        report.bump == Bump(base=request.pin, head=request.head)
        and (report.profile, report.case_filter) == (request.profile, None)
        and {check.kernel for check in report.checks} == {request.kernel}
    )
