"""What a call costs the thread that makes it: its time on new tensors, and whether it waits for the device."""

import cProfile
import pstats
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch

from kernelwatch.calls.making.internals import hold_stream
from kernelwatch.calls.making.stage import Stage
from kernelwatch.results import Host
from kernelwatch.results.case import LEAST_SHARE_OF_DEVICE
from kernelwatch.support.records import six_digits
from kernelwatch.worker.clock import Span, clocked
from kernelwatch.worker.memory import moved
from kernelwatch.worker.timing import CYCLES_PER_MS, Stopwatch

_FEWEST_CALLS, _MOST_CALLS = 3, 25
_HOLDS_MS = (1, 8, 64)
_MOST_NAMED, _LEAST_SHARE = 3, 0.1
_NATIVE = "~"  # The profiler's file for a function that is not Python.


class _Call(NamedTuple):
    span: Span
    yardstick_ms: float
    is_ahead: bool
    """It returned while the device was still held."""


def measure_host(stage: Stage, watch: Stopwatch, device_ms: float, captures: bool | None, seconds: float) -> Host:
    """The caller has warmed the function up. A long call costs its whole time, so it is made only once if it can be."""
    deadline, on_gpu = time.perf_counter() + seconds, stage.trial.on_gpu
    ahead = _behind_holds(stage, watch.host_ms) if on_gpu else None
    if ahead and ahead.span.ms <= LEAST_SHARE_OF_DEVICE * device_ms:
        calls, spent = [ahead], {}
    else:
        calls, spent = _calls_until(stage, deadline), _spent(moved(stage).launch)
    spins = on_gpu and not ahead  # The device works on while such a thread has no core.
    ms = statistics.median(each.span.ms if spins else each.span.own_ms for each in calls)
    return Host(
        ms=six_digits(max(ms, watch.stalled_ms)),
        seen_ms=six_digits(watch.stalled_ms or watch.host_ms),
        yardstick_ms=six_digits(statistics.median(each.yardstick_ms for each in calls)),
        waits=not ahead,
        captures=captures,
        spent=spent,
    )


def _calls_until(stage: Stage, deadline: float) -> list[_Call]:
    calls: list[_Call] = []
    while len(calls) < (_MOST_CALLS if time.perf_counter() < deadline else _FEWEST_CALLS):
        calls.append(_call(stage))
    return calls


def _behind_holds(stage: Stage, expected_ms: float) -> _Call | None:
    """None if it waits, from C++ too. A thread that lost its core looks alike, but not behind ever longer holds."""
    for hold_ms in _HOLDS_MS:
        call = _call(stage, 2 * expected_ms + hold_ms)
        if call.is_ahead:
            return call
        expected_ms = max(call.span.ms - hold_ms - 2 * expected_ms, expected_ms)
    return None


def _call(stage: Stage, hold_ms: float = 0) -> _Call:
    """Behind a hold on an idle device, or else right behind another call, as in a model."""
    call, device = moved(stage).launch, stage.trial.device
    _yardstick(device)  # A thread that has just waited is slow at first.
    yardstick_ms = clocked(partial(_yardstick, device)).own_ms
    if held := torch.cuda.Event() if hold_ms else None:
        hold_stream(int(hold_ms * CYCLES_PER_MS))
        held.record()
    else:
        stage.launch()  # This puts its code in the CPU's caches. To wait for the device would let them go cold again.
    span = clocked(call)
    is_ahead = held is not None and not held.query()
    stage.trial.synchronize()
    return _Call(span, yardstick_ms, is_ahead)


@cache
def _trifle(device: torch.device) -> torch.Tensor:
    return torch.zeros(4, 4, device=device)


def _yardstick(device: torch.device) -> None:
    """Python, the dispatcher and launches, as a kernel's wrapper has them. History holds it, so it must not change."""
    trifle = _trifle(device)
    for _ in range(8):
        torch.empty_like(trifle).copy_(trifle.view(-1).view(trifle.shape))


def _spent(call: Callable[[], object]) -> dict[str, float]:
    with cProfile.Profile() as profile:
        call()
    own = {}
    for place, (_, _, seconds, _, callers) in pstats.Stats(profile).stats.items():  # type: ignore[attr-defined]
        caller = max(callers, key=lambda each: callers[each][2], default=None) if place[0] == _NATIVE else None
        if "_lsprof" not in place[2]:  # The profiler's own.
            own[_named(*place) + (f" in {_named(*caller)}" if caller else "")] = seconds
    total, largest = sum(own.values()), sorted(own, key=own.__getitem__, reverse=True)[:_MOST_NAMED]
    return {name: round(own[name] / total, 2) for name in largest if own[name] > _LEAST_SHARE * total}


def _named(file: str, line: int, function: str) -> str:
    if file == _NATIVE:
        return function.strip("<>").removeprefix("built-in method ")
    return f"{function} ({Path(file).name}:{line})"
