"""Whether all is well, for an outside monitor."""

from collections.abc import Iterator
from datetime import timedelta

from kernelwatch.history.ledger import Brief, Ledger
from kernelwatch.history.series import OFFICIAL, STAND_IN, Series
from kernelwatch.results import Profile
from kernelwatch.settings import Settings

_TARGET_IS_RETIRED_AFTER = timedelta(days=7)


def weight(device: str, stand_in: bool) -> int:
    """A red is cleared only by evidence as good as its own: a GPU's, then a CPU's, then a stand-in's."""
    return 0 if stand_in else 1 if device == "cpu" else 2


def latest_complete(ledger: Ledger, profile: Profile | None) -> Brief | None:
    """A filtered or quick run made by hand must not hide a red night."""
    complete = ledger.counting.complete
    return complete.get(profile) if profile else complete.get(Profile.NIGHTLY) or complete.get(Profile.QUICK)


def regressions_it_does_not_clear(ledger: Ledger, run: Brief, settings: Settings) -> Iterator[str]:
    """Official regressions that came after a run, or that it ran only on less, or not on their target."""
    for case_id, listed in ledger.series.items():
        official = [each for each in listed if each.key.lineage in (OFFICIAL, STAND_IN)]
        for red in (each for each in official if each.trail.answer and each.trail.answer.is_regression):
            if _stands(red, [each for each in official if each.key.target == red.key.target], run, settings):
                yield f"{case_id} on {red.key.target}"


def _stands(red: Series, alike: list[Series], run: Brief, settings: Settings) -> bool:
    def weight_of(series: Series) -> int:
        return weight(series.key.device, series.key.lineage == STAND_IN)

    seen = red.trail.seen
    assert seen
    later = [each for each in alike if each.trail.seen and each.trail.seen > seen]
    if any(weight_of(each) >= weight_of(red) for each in later):
        return False
    if run.profile is Profile.NIGHTLY and weight_of(red) < weight("a GPU", False):
        return False
    if seen > run.created or later:
        return True
    is_retired = red.key.target not in settings.targets and run.created - seen > _TARGET_IS_RETIRED_AFTER
    return red.key.target not in run.targets and not is_retired
