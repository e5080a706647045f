"""Measures again, in a fresh process, what looks slower."""

from collections.abc import Callable, Collection, Sequence

from kernelwatch.measuring.recorder import Recorder
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CheckResult

Suspects = Callable[[CheckResult], Collection[str]]
"""The cases that look slower, and so must be measured again. Each needs only a few timings."""


def measure_again(
    worker: Worker, cases: Sequence[Case], find_suspects: Suspects, recorder: Recorder, check: CheckResult
) -> None:
    """Only once all are timed is it known what they share, and so which are suspects."""
    while suspects := find_suspects(check):
        worker.stop()
        check.second_yardstick = check.second_yardstick or worker.yardstick()
        for index, (case, first) in enumerate(zip(cases, check.cases, strict=True)):
            if case.id not in suspects:
                continue
            recorder.output(f"{case.id} looks slower; measuring it again in a fresh process\n")
            again = worker.run(CaseRequest(case, timed=True, trusted_hash=first.output_hash))
            if again.timing is None:
                check.cases[index] = again
                recorder.finished(again, worker.environment)
            elif first.second_timing:
                first.later_timings.append(again.timing)
            else:
                first.second_timing = again.timing
