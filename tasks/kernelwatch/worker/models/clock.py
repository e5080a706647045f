"""Times a model at its calls. A whole pass often waits on the host, whose speed can double from night to night."""

import time
from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.results.model_run import IN_A_MODEL
from kernelwatch.support.gpu import read_clocks
from kernelwatch.worker.timing import HOST, Holder, Stopwatch

Around = Callable[[Callable[[], Any]], Any]
"""Makes a call, and returns its result."""

_HOLD_MS, _WHOLE_PASSES = 1, 3


def untimed(call: Callable[[], Any]) -> Any:
    return call()


class CallClock:
    """Adds up what the calls of one pass take on the device."""

    def __init__(self, device: torch.device) -> None:
        self._holder = Holder(evicts=False) if device.type == "cuda" else None
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        self._on_cpu_ms = 0.0

    def __call__(self, call: Callable[[], Any]) -> Any:
        results, started = [], time.perf_counter()
        if self._holder:
            self._events.append(self._holder.queue(lambda: results.append(call()), _HOLD_MS))
        else:
            results.append(call())
            self._on_cpu_ms += 1000 * (time.perf_counter() - started)
        return results[-1]

    def total_ms(self) -> float:
        if self._events:
            torch.cuda.synchronize()
        return self._on_cpu_ms + sum(start.elapsed_time(end) for start, end in self._events)


class PassWatch(Stopwatch):
    """Its samples are of the calls. Its time on the host and its memory are of the whole pass, which has run before."""

    def __init__(self, run: Callable[[Around], object], device: torch.device) -> None:
        def whole_pass() -> None:
            run(untimed)
            if device.type == "cuda":
                torch.cuda.synchronize()

        super().__init__(whole_pass, device, _WHOLE_PASSES, has_run=True)
        self._run, self._device, self.method = run, device, IN_A_MODEL if self._on_gpu else HOST

    def _take(self, count: int) -> list[float]:
        samples = []
        for _ in range(count):
            self._run(clock := CallClock(self._device))
            samples.append(clock.total_ms())
        self._clocks += [read_clocks()] if self._on_gpu else []
        return samples
