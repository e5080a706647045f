"""What earlier runs and the baselines say about a case."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain

from kernelwatch.history import CaseSummary, CheckSummary, RunSummary
from kernelwatch.history.accepted import Accepted
from kernelwatch.history.baselines import Baseline
from kernelwatch.history.ledger import Ledger, Runs, key_of
from kernelwatch.history.series import OFFICIAL, Series
from kernelwatch.history.summaries import GPU, REAL_BUILD


class Past:
    def __init__(
        self,
        runs: Iterable[RunSummary] = (),
        baselines: Iterable[Baseline] = (),
        *,
        ledger: Ledger | None = None,
        torn_baselines: Collection[str] = (),
        afresh: datetime | None = None,
        warnings: Sequence[str] = (),
        read_nights: Callable[[], Sequence[RunSummary]] | None = None,
        for_judging: bool = True,
    ) -> None:
        """`runs` are those that the ledger has not taken in yet. Unless `for_judging`, they move no level."""
        self.ledger, self.accepted, self.warnings = (
            ledger or Ledger(),
            Accepted(baselines, torn_baselines),
            list(warnings),
        )
        in_order = sorted(runs, key=lambda run: run.place)
        for run in in_order:
            self.ledger.add(run, self.accepted if for_judging else None)
        self._read_nights = read_nights or (lambda: in_order)
        self._afresh = afresh

    @property
    def loss(self) -> str | None:
        """Set while runs that the verdict would rest on are gone, and nobody has given them up."""
        last = self.ledger.last_lost
        if last is None or (self._afresh and last <= self._afresh):
            return None
        return (
            f"the store has lost runs of its past, up to {last:%Y-%m-%d %H:%M} UTC. "
            "Restore them, or go on without them by `kernelwatch baseline afresh --why ...`."
        )

    @cached_property
    def nights(self) -> list[CheckSummary]:
        """Recent checks, oldest first. They are for drawing: no verdict rests on a window."""
        return [check for run in sorted(self._read_nights(), key=lambda run: run.place) for check in run.checks]

    def runs(self, experiment: bool) -> Runs:
        return self.ledger.counting if experiment else self.ledger.official

    def series(self, check: CheckSummary, case_id: str, case: CaseSummary, any_target: bool) -> tuple[Series, bool]:
        """The series to judge a case by, and whether that is its own.

        An official case has only its own. An experiment that has none yet is held to the series that it would
        continue if the settings named it, and so is another build of the official function.
        """
        # A target with a history of its own is never held to another's.
        any_target = any_target and self.ledger.counting.last_status(check.kernel, check.target) is None
        own = self.accepted.over(case_id, self.ledger.own_series(check, case_id, case))
        if not (check.experiment or any_target) or own.accepted:
            return own, True
        lender = self._lender(check, case_id, case, any_target)
        if lender is None or (own.own and not (self.ledger.has_official and lender.function == case.function)):
            return own, True
        return self.accepted.over(case_id, lender), lender is self.ledger.find(own.key, case_id, case.data)

    def relied_on(
        self, check: CheckSummary, case_id: str, own: Series, function: str | None, by_card: bool
    ) -> set[str]:
        """What earlier nights have shown of a case on this target. `function` is what the settings name for its op.

        With `by_card`, other models say nothing: some cases cannot run on every card.
        """

        def counts(series: Series) -> bool:
            is_its_experiment = check.experiment and not self.ledger.has_official and series.function == function
            return (
                (series.key.lineage == OFFICIAL or is_its_experiment)
                and series.key.target in (check.target, check.formerly, own.key.target)
                and (series.key.device == check.device or not by_card)
                and not self.accepted.has_given_up(case_id, series, check.experiment)
            )

        earlier = filter(counts, self.ledger.series.get(case_id, ()))
        anywhere = {each for series in earlier for each in series.shown() & {REAL_BUILD, GPU}}
        return anywhere | (own.shown() if counts(own) else set())

    def _lender(self, check: CheckSummary, case_id: str, case: CaseSummary, any_target: bool) -> Series | None:
        wanted = key_of(check, case, experiment=False)
        alike = [
            series
            for series in reversed(self.ledger.series.get(case_id, ()))
            if (series.key.kernel, series.key.device, series.key.definition)
            == (wanted.kernel, wanted.device, wanted.definition)
            and (
                series.key.lineage == wanted.lineage
                or (check.experiment and not self.ledger.has_official and not case.stand_in)
            )
            and (None in (series.data, case.data) or series.data == case.data)
        ]
        on_target = (series for series in alike if series.key.target == check.target)
        formerly = (series for series in alike if series.key.target == check.formerly)
        return next(chain(formerly, on_target), None) or next(iter(alike if any_target else ()), None)
