"""The rules that need nothing but a case's result, and those that nights and comparisons share."""

import math
from collections.abc import Iterator, Mapping

from kernelwatch.history.summaries import BITS, FELL_BACK, error_metric
from kernelwatch.judging.findings import Context, Finding, Rule
from kernelwatch.results import Fault, Skip, Status

_NOISES, _FALLING_BACK_GROWTH = 2, 1.25


def _as_measured(case: Context) -> Iterator[Finding]:
    result = case.result
    if result.status is Status.ERROR:
        yield Finding(None, result.message)
    elif result.status is Status.FAIL:
        faults = result.faults or [Fault.MISMATCH]
        unproven = [Fault.MISMATCH] if case.moved_references else []
        yield from (Finding(fault, result.message) for fault in faults if fault not in unproven)


def _over_budget(case: Context) -> Iterator[Finding]:
    """Only for the functions that the user chose. A head answers for no loss that its base has too."""
    result, settings = case.result, case.plan.settings
    if result.loss is None or result.status is not Status.PASS:
        return
    budget = settings.kernels.get(result.id.partition(".")[0], {}).get("loss_budget") or math.inf
    if result.loss > budget >= ((case.base.loss or 0) if case.base else 0):
        named = settings.named_implementation(result.id.partition("/")[0])
        if named is None or not named.is_shipped:
            loser = "the model's output" if result.model else "its method"
            message = f"the kernel is right, but {loser} loses {result.loss:.3g} here (loss_budget {budget:g})"
            if result.model and result.loss <= budget + _NOISES * result.model.noise:
                yield Finding(None, f"{message}, and two exact passes differ by {result.model.noise:.3g}")
            else:
                yield Finding(Fault.OVER_BUDGET, message, result.loss / budget)


def lost_answer(case: Context) -> Finding:
    what = (
        "it now refuses a call that was answered rightly" if case.result.skip is Skip.REFUSED else "an option was lost"
    )
    return Finding(Fault.LOST_OPTION, f"{what}: {case.result.message}")


def more_fall_back(case: Context, share: float | None, against: str) -> Iterator[Finding]:
    """The loss would then only seem to improve. A generation's length can move the share a little."""
    run = case.result.model if case.result.status is Status.PASS else None
    if run and share is not None and run.share_fallen_back > _FALLING_BACK_GROWTH * share:
        shares = f"{run.share_fallen_back:.1%} of the model's calls now fall back, and {share:.1%} did {against}"
        yield Finding(
            None, f"{shares}, as when {max(run.fell_back, key=run.fell_back.__getitem__)}", None, FELL_BACK, share
        )


def drifted(case: Context) -> Iterator[Finding]:
    if case.drift and case.plan.settings.drift_is_red:
        yield Finding(Fault.DRIFT, f"the output's bits differ from {case.drift.against}", metric=BITS)


def grown_errors(case: Context, levels: Mapping[str, float], against: str) -> Iterator[Finding]:
    """An error is red inside its tolerance too, once it has grown by more than another rounding could explain."""
    for output, error in case.result.errors.items() if case.result.status is Status.PASS else ():
        if (level := levels.get(output)) is None:
            continue
        limit = error.limit_over(level, case.plan.settings.slowdown.max_error_growth)
        if error.value > limit:
            message = (
                f"{output}: whole error grew to {error.value:.3g} from {against} of {level:.3g} (limit {limit:.3g})"
            )
            ratio = error.value / max(level, error.floor, 1e-30)
            yield Finding(Fault.LESS_ACCURATE, message, ratio, error_metric(output), level)


ANSWER_RULES: tuple[Rule, ...] = (_as_measured, _over_budget)
