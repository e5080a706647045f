"""On a CPU, the cases that spend seconds in torch's compiler run in a second worker, beside the rest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import takewhile
from threading import Event

from kernelwatch.measuring.suite import run_cases
from kernelwatch.measuring.worker import TICK_SECONDS, Worker
from kernelwatch.ops import Case, Mode
from kernelwatch.results import CaseResult

_COMPILING = (Mode.COMPILE, Mode.COMPILE_FULLGRAPH)


def run_in_order(worker: Worker, cases: Sequence[Case]) -> Iterator[CaseResult]:
    """Never where timings are judged, since the second worker would disturb them."""
    may_share = not (worker.describe().has_gpu or worker.job.settings.slowdown.judge_cpu)
    loaded = {case.callee for case in cases if case.mode not in _COMPILING}  # The first worker says what was loaded.
    aside = [case for case in cases if may_share and case.mode in _COMPILING and case.callee in loaded]
    ids, is_over = {case.id for case in aside}, Event()
    own = run_cases(worker, [case for case in cases if case.id not in ids], timed=True)
    with Worker(worker.job) as second, ThreadPoolExecutor(1) as pool:
        results = takewhile(lambda _: not is_over.is_set(), run_cases(second, aside, timed=False))
        finished = pool.submit(lambda: {case.id: result for case, result in results})
        try:
            for case in cases:
                while case.id in ids and wait([finished], TICK_SECONDS).not_done:
                    worker.on_running(second.current)
                worker.on_running(None)
                yield finished.result()[case.id] if case.id in ids else next(own)[1]
        finally:
            is_over.set()
            second.stop()
