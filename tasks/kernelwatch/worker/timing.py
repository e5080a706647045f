"""The one way in which every kernel is timed."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from kernelwatch.calls.making.internals import hold_stream
from kernelwatch.results import Timing
from kernelwatch.results.case import LEAST_HOST_MS
from kernelwatch.settings.model import TimingSettings
from kernelwatch.support.gpu import Clocks, read_clocks
from kernelwatch.support.records import six_digits
from kernelwatch.worker.clock import Span, clocked

# These names are stored, so that a series can tell when its method has changed.
GRAPH, QUEUED, HOST = "graph-1", "queued-1", "host-1"

_WARM_UP_MS = 20
_BURST_SECONDS = 0.01
_REST_SECONDS = 1  # As long as NVML averages a card's power over.
_TIMER_MS = 32e-6  # The step between the times that CUDA events give on Hopper.
LONG_CALL_MS = 5
"""Such a call heats the card, and scatters so little that one profile tells as much as three."""
CYCLES_PER_MS = 2_000_000
_SHORTEST_HOLD_MS, _LONGEST_HOLD_MS = 0.05, 50
_SAMPLES_BETWEEN_LOOKS, _STALLED = 20, 1.5
_FEWEST_SAMPLES, _FEWEST_TO_CONVERGE, _FEWEST_BURSTS = 5, 8, 4


@cache
def _cache_filler() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.zeros(3 * l2_bytes // 4, dtype=torch.int32, device="cuda")


def evict_cache() -> None:
    _cache_filler().zero_()


def rest(device: torch.device) -> None:
    """After half a second at its power cap, an H100 runs up to 15% slower for a while, whatever it is then given."""
    if device.type == "cuda":
        time.sleep(_REST_SECONDS)


class _Call(NamedTuple):
    host: Span
    done_ms: float


def _stalled_ms(calls: Sequence[_Call]) -> float:
    mean_ms = statistics.fmean(each.host.own_ms for each in calls)
    usual_ms = statistics.median(each.host.ms for each in calls)
    return mean_ms if mean_ms > max(_STALLED * usual_ms, usual_ms + LEAST_HOST_MS) else 0


class Holder:
    """Queues a launch between two events, behind a hold that lasts until the host has queued all of it."""

    def __init__(self, evicts: bool) -> None:
        self._evicts, self._can_get_ahead = evicts, True

    def queue(self, launch: Callable[[], object], hold_ms: float) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        if self._evicts:
            evict_cache()
        hold_stream(int(hold_ms * CYCLES_PER_MS))
        start.record()
        launch()
        end.record()
        if self._can_get_ahead and start.query():
            # The GPU was let go before the host had finished, so the host's gaps are in this sample.
            self._can_get_ahead = hold_ms < _LONGEST_HOLD_MS  # Never, if the function itself waits for the GPU.
            return self.queue(launch, min(4 * hold_ms, _LONGEST_HOLD_MS))
        return start, end


class Stopwatch:
    """Times one launch, with the GPU held back until the host has queued all of it. L2 is cold, unless `warm`."""

    def __init__(
        self,
        launch: Callable[[], object],
        device: torch.device,
        warmup: int | None = None,
        warm: bool = False,
        has_run: bool = False,
    ) -> None:
        self._launch, self._warm = launch, warm
        self._on_gpu = device.type == "cuda"
        self.method = QUEUED if self._on_gpu else HOST
        self.samples_ms: list[float] = []
        self._clocks: list[Clocks] = []
        self._holder = Holder(evicts=not warm)
        if not has_run:
            self._call()  # Compiles and autotunes.
        self.peak_bytes, first = self._first_warm_up()
        calls = self._calls(warmup, first)
        self.host_ms = statistics.median(each.host.ms for each in calls)
        self.stalled_ms = _stalled_ms(calls)
        """The mean on the host, if a few calls take most of the time."""
        if self.stalled_ms:  # One stall may be a late compile. The next calls begin after it, so they span a period.
            self.stalled_ms = _stalled_ms(self._calls(warmup, self._call()))
        self._hold_ms = min(_SHORTEST_HOLD_MS + 1.5 * self.host_ms, _LONGEST_HOLD_MS)
        self._seconds_each = statistics.median(each.done_ms for each in calls) / 1000

    def launch_instead(self, launch: Callable[[], object]) -> None:
        self._launch = launch

    def replay_instead(self, graph: torch.cuda.CUDAGraph) -> None:
        """The caller has seen this graph give the right output on inputs that it was not captured with."""
        self._launch, self.method, self._hold_ms = graph.replay, GRAPH, _SHORTEST_HOLD_MS

    def burst(self, seconds: float = _BURST_SECONDS, most: int = 200) -> list[float]:
        count = max(1, min(round(seconds / (self._seconds_each + 1e-4)), most))
        samples = self._take(count)
        self.samples_ms += samples
        return samples

    def converged(self, precision: float) -> bool:
        """Whether the median's standard error is within `precision` of it, or as fine as the device's timer."""
        samples = np.array(self.samples_ms)
        if len(samples) < _FEWEST_TO_CONVERGE:
            return False
        median = np.median(samples)
        error = 1.858 * np.median(abs(samples - median)) / len(samples) ** 0.5
        return bool(error <= max(precision * median, _TIMER_MS * self._on_gpu))

    def timing(self, precision: float) -> Timing:
        samples = self.samples_ms
        sm_clocks = [clocks.sm_mhz for clocks in self._clocks if clocks.sm_mhz]
        return Timing(
            method=self.method + "-warm" * self._warm,
            samples_ms=[six_digits(sample) for sample in samples],
            median_ms=statistics.median(samples),
            mean_ms=statistics.fmean(samples),
            min_ms=min(samples),
            p95_ms=float(np.percentile(samples, 95)),
            max_ms=max(samples),
            converged=self.converged(precision),
            host_ms=self.host_ms,
            peak_bytes=self.peak_bytes,
            sm_clock_mhz=statistics.median_low(sm_clocks) if sm_clocks else None,
            memory_clock_mhz=self._clocks[-1].memory_mhz if self._clocks else None,
            throttle_reasons=sorted({reason for c in self._clocks for reason in c.throttle_reasons}),
        )

    def _call(self) -> _Call:
        host, returned = clocked(self._launch), time.perf_counter()
        if self._on_gpu:
            torch.cuda.synchronize()
        return _Call(host, host.ms + 1000 * (time.perf_counter() - returned))

    def _calls(self, count: int | None, first: _Call) -> list[_Call]:
        calls, ms = [first], first.done_ms - first.host.ms  # A stall in the first must not end them.
        while ms < _WARM_UP_MS if count is None else len(calls) < count:
            calls.append(call := self._call())
            ms += call.done_ms
        return calls

    def _first_warm_up(self) -> tuple[int | None, _Call]:
        """With its peak of requested bytes. Allocated ones would depend on what earlier cases left cached."""
        if not self._on_gpu:
            return None, self._call()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call = self._call()
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before), call

    def _take(self, count: int) -> list[float]:
        if not self._on_gpu:
            return [self._call().done_ms for _ in range(count)]
        if self._warm:
            self._launch()  # A peer may have had the cache since.
        events = [self._holder.queue(self._launch, self._hold_ms) for _ in range(count)]
        torch.cuda.synchronize()
        self._clocks.append(read_clocks())
        return [start.elapsed_time(end) for start, end in events]


def measure(
    watches: Mapping[str, Stopwatch], settings: TimingSettings, iterations: int | None = None
) -> dict[str, Timing]:
    """Take bursts from each in random order, until all are precise or the time is up."""
    order = list(watches.values())
    deadline = time.perf_counter() + settings.max_seconds * len(order)

    def enough(bursts: int) -> bool:
        fewest = min(len(watch.samples_ms) for watch in order)
        if iterations:
            return fewest >= iterations
        if bursts >= _FEWEST_BURSTS and all(watch.converged(settings.precision) for watch in order):
            return True
        return fewest >= _FEWEST_SAMPLES and time.perf_counter() > deadline

    bursts = 0
    while not enough(bursts):
        for watch in random.sample(order, len(order)):
            watch.burst(most=1 if iterations else _SAMPLES_BETWEEN_LOOKS)
        bursts += 1
    return {name: watch.timing(settings.precision) for name, watch in watches.items()}
