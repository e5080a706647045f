"""Adds launch profiles to timed cases, once their timing is over."""

from collections.abc import Callable, Sequence

from kernelwatch.measuring.worker import Worker, WorkerLostError
from kernelwatch.ops import Case
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult


def add_launches(worker: Worker, timed: Sequence[tuple[Case, CaseResult]], say: Callable[[str], None]) -> None:
    """A profile only explains a verdict, so nothing that goes wrong here changes one.

    The profiler stays attached, so whatever is timed later needs a fresh process.
    """
    timed = [(case, result) for case, result in timed if not case.model]
    if not (timed and worker.environment and worker.environment.has_gpu):
        return
    try:
        for case, result in timed:
            profiled = worker.run(CaseRequest(case, profile=True, graph=not worker.breaks_capture(case)))
            result.launches = profiled.launches
            if not profiled.launches:
                say(f"{case.id} has no launch profile: {profiled.message or 'the profiler saw no launch'}\n")
                if profiled.status.is_red:
                    break
    except WorkerLostError as error:
        say(f"no launch profiles: {error}\n")
