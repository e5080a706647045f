"""Runs a build's cases, several at once where they can share the device. A small case is mostly the host's work."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue
from threading import Event

from kernelwatch.measuring.profiling import add_launches
from kernelwatch.measuring.suite import left_out, run_cases
from kernelwatch.measuring.worker import TICK_SECONDS, Worker
from kernelwatch.ops import Case, Mode
from kernelwatch.ops.turns import Turn, turn_of
from kernelwatch.results import CaseResult, Running
from kernelwatch.support.gpu import read_gpu

_BATCH_CASES, _MOST_BATCHES = 150, 4  # To start a process on a GPU costs as much as a hundred cases.
_MOST_WORKERS, _MIB_A_WORKER = 6, 4096
_NO_ROOM = ("out of memory", "_ALLOC_FAILED")


def run_all(
    worker: Worker, cases: Sequence[Case], timed: bool, on_result: Callable[[CaseResult], None] = lambda result: None
) -> list[CaseResult]:
    """In the order of `cases`, though `on_result` gets each as soon as it is there."""
    results: dict[str, CaseResult] = {}

    def finish(result: CaseResult) -> None:
        results[result.id] = result
        on_result(result)

    def run_alone(some: Sequence[Case]) -> list[tuple[Case, CaseResult]]:
        for _, result in run_cases(worker, some, timed):
            finish(result)
        return [(case, results[case.id]) for case in some]

    run_alone([case for case in cases if left_out(worker.job, case)])
    to_run = [case for case in cases if case.id not in results]
    batches = list(_batches(to_run))
    at_once = _at_once(worker) if len(batches) > 1 else 1
    with ExitStack() as stack:
        crew = _Crew(worker, batches if at_once > 1 else [], finish, stack)
        first = run_alone([case for case in to_run if turn_of(case) is Turn.TIMED])
        # Here, since this process has compiled and tuned what was timed.
        add_launches(worker, [pair for pair in first if pair[1].timing], worker.on_output)
        crew.run(at_once)
    run_alone([case for case in cases if case.id not in results])
    return [results[case.id] for case in cases]


def _batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """Each gets a fresh process, so what comes before a case depends neither on the machine nor on luck."""
    for turn, group in groupby(sorted(cases, key=turn_of), turn_of):
        alike = list(group)
        count = {
            Turn.SHARED: min(-(-len(alike) // _BATCH_CASES), _MOST_BATCHES),
            Turn.SANITIZED: 1,
            Turn.COMPILED: 1,
        }.get(turn, 0)
        yield from (alike[part * len(alike) // count : (part + 1) * len(alike) // count] for part in range(count))


def _at_once(worker: Worker) -> int:
    if (card := read_gpu()) and card.takes_one_process:
        return 1
    mib = int(worker.describe().facts.get("gpu memory MiB", _MOST_WORKERS * _MIB_A_WORKER))
    return worker.job.settings.workers or min(len(os.sched_getaffinity(0)), mib // _MIB_A_WORKER, _MOST_WORKERS)


def _lacked_room(result: CaseResult) -> bool:
    """Native code may raise that as any other error, so it can look like the kernel's failure."""
    return result.status.is_red and any(words in result.message + result.log for words in _NO_ROOM)


class _Crew:
    """A thread drives each worker. Whatever they have to tell is passed on by the caller's thread."""

    def __init__(
        self, lead: Worker, batches: Sequence[list[Case]], finish: Callable[[CaseResult], None], stack: ExitStack
    ) -> None:
        self._lead, self._batches, self._finish = lead, batches, finish
        self._news: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._is_over = Event()
        self._workers = [stack.enter_context(lead.beside(self._say, self._stop_if_over)) for _ in batches]
        for worker, batch in zip(self._workers, batches, strict=True):
            if batch[0].mode is Mode.SANITIZER:
                worker.expect_sanitizer()

    def run(self, at_once: int) -> None:
        """A batch that finds no room on the device is left to be run alone."""
        if not self._batches:
            return
        pool = ThreadPoolExecutor(at_once)
        try:
            left = [pool.submit(self._work, *pair) for pair in zip(self._workers, self._batches, strict=True)]
            for each in left:
                each.add_done_callback(lambda done: self._news.put(done.result))
            while not (all(each.done() for each in left) and self._news.empty()):
                with suppress(Empty):
                    self._news.get(timeout=TICK_SECONDS)()
                self._lead.on_running(self._longest_running())
            for each in left:
                each.result()
        finally:
            self._is_over.set()
            pool.shutdown(cancel_futures=True)
            self._lead.on_running(self._longest_running())

    def _work(self, worker: Worker, batch: Sequence[Case]) -> None:
        try:
            for _, result in run_cases(worker, batch, timed=False):
                self._news.put(partial(self._take, worker, result))
                if _lacked_room(result):
                    break
        finally:
            worker.stop()

    def _take(self, worker: Worker, result: CaseResult) -> None:
        if worker.environment:
            self._lead.note(worker.environment)
        if not _lacked_room(result):
            self._finish(result)

    def _say(self, text: str) -> None:
        self._news.put(partial(self._lead.on_output, text))

    def _stop_if_over(self, current: Running | None) -> None:
        if self._is_over.is_set():
            raise SystemExit

    def _longest_running(self) -> Running | None:
        """Only a case that has taken a while has a stack."""
        return max(filter(None, (each.current for each in self._workers)), key=lambda x: bool(x.stack), default=None)
