import dataclasses
import itertools
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Profile, Status
from kernelwatch.settings import Settings
from kernelwatch.settings.model import SlowdownSettings, TimingSettings
from kernelwatch.worker.host import measure_host
from kernelwatch.worker.timing import Stopwatch, measure

CPU = torch.device("cpu")


def scripted(samples):
    """A stopwatch whose clock reads what it is told to."""
    watch, readings = Stopwatch(lambda: None, CPU, warmup=0), itertools.cycle(samples)
    watch._call = lambda: SimpleNamespace(done_ms=next(readings))
    watch._seconds_each = 0.005
    return watch


def test_steady_samples_stop_on_precision():
    timing = measure({"": scripted([1.0, 1.001, 0.999])}, TimingSettings(max_seconds=3600))[""]
    assert timing.converged
    assert len(timing.samples_ms) == 8
    assert timing.median_ms == pytest.approx(1.0, rel=1e-3)


def test_wild_samples_stop_on_the_time_cap_and_say_so():
    timing = measure({"": scripted([1.0, 2.0, 3.0])}, TimingSettings(max_seconds=1e-9))[""]
    assert not timing.converged
    assert (timing.min_ms, timing.median_ms, timing.max_ms) == (1, 2, 3)


def test_fixed_iterations_are_taken_in_random_turns():
    calls = []
    watches = {name: Stopwatch(partial(calls.append, name), CPU, warmup=3) for name in "ab"}
    assert calls.count("a") == 4  # One to compile, then the warm-up.
    calls.clear()
    timings = measure(watches, TimingSettings(), iterations=60)
    assert [len(timing.samples_ms) for timing in timings.values()] == [60, 60]
    assert {"".join(calls[index : index + 2]) for index in range(0, 120, 2)} == {"ab", "ba"}


def test_a_function_that_has_run_needs_no_call_to_compile_it():
    calls = []
    Stopwatch(partial(calls.append, "a"), CPU, warmup=3, has_run=True)
    assert len(calls) == 3


@pytest.mark.parametrize("stall", [partial(time.sleep, 0.05), partial(sum, range(3_000_000))], ids=["waits", "works"])
@pytest.mark.parametrize(("calls", "is_counted"), [({3}, False), (range(3, 1000, 10), True)], ids=["once", "often"])
def test_a_stall_counts_only_if_it_comes_again(stall, calls, is_counted):
    count = itertools.count()
    watch = Stopwatch(lambda: stall() if next(count) in calls else None, CPU, warmup=12)
    assert (watch.stalled_ms > 1) == is_counted


@pytest.mark.parametrize("phase", range(3))
def test_a_stall_is_seen_wherever_the_warm_up_begins(phase):
    count = itertools.count(phase)
    assert Stopwatch(lambda: time.sleep(0.05) if next(count) % 6 == 0 else None, CPU, has_run=True).stalled_ms > 1


@contextmanager
def on_a_busy_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores)
        for _ in range(3):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def test_a_thread_that_shares_its_core_has_not_stalled():
    with on_a_busy_core():
        watches = [Stopwatch(partial(sum, range(2000)), CPU) for _ in range(20)]
    assert sum(bool(each.stalled_ms) for each in watches) < 5


def test_the_host_is_charged_for_its_work_and_its_sleep_but_not_for_a_busy_core():
    def host_and_wall_ms(launch):
        trial = SimpleNamespace(on_gpu=False, device=CPU, synchronize=lambda: None)
        watch = Stopwatch(launch, CPU, warmup=3)
        host = measure_host(SimpleNamespace(launch=launch, tensors={}, trial=trial), watch, watch.host_ms, None, 0)
        return host.ms, watch.host_ms

    with on_a_busy_core():
        working, wall = host_and_wall_ms(partial(sum, range(2_000_000)))
        sleeping, _ = host_and_wall_ms(partial(time.sleep, 0.02))
    assert 1 < working < wall / 2
    assert sleeping >= 20


def test_a_time_that_nothing_will_judge_takes_five_samples():
    settings = Settings().with_impl("sage2.prepare_v", "impls.prepare_v:by_division")
    (case,) = (case for case in all_cases(settings, "sage2") if case.id == "sage2.prepare_v/launch-bound")
    judged = settings.model_copy(update={"slowdown": SlowdownSettings(judge_cpu=True)})
    counts = []
    for each in (settings, judged):
        with Worker(Job("sage2", Profile.QUICK, each)) as worker:
            counts.append(len(worker.run(CaseRequest(case, timed=True)).timing.samples_ms))
    assert counts[0] == 5 < counts[1]


def launch_bound(slot, function):
    kernel = slot.partition(".")[0]
    settings = Settings().with_impl(slot, f"impls.{function}").with_options(kernel, iterations=5)
    (case,) = (case for case in all_cases(settings, kernel) if case.id == f"{slot}/launch-bound")
    return Worker(Job(kernel, Profile.QUICK, settings)), case


def test_wrong_output_earns_no_timing():
    worker, case = launch_bound("sage2.prepare_v", "prepare_v:rounds_twice")
    with worker:
        result = worker.run(CaseRequest(case, timed=True))
    assert (result.status, result.timing) == (Status.FAIL, None)


@pytest.mark.parametrize(
    ("slot", "function"),
    [
        ("sage2.attention", "attention:exact"),
        ("sage2.prepare_v", "prepare_v:by_division"),
        ("flashkda.fwd", "kda:stepwise"),
        ("sol.attention", "sol:masked"),
        ("nvfp4.quantize", "nvfp4:quantize"),
        ("nvfp4.quantize_into", "nvfp4:quantize_into"),
    ],
)
def test_a_second_measurement_gives_the_same_figures_without_the_oracle(slot, function):
    worker, case = launch_bound(slot, function)
    with worker:
        first = worker.run(CaseRequest(case, timed=True))
        worker.stop()
        second = worker.run(CaseRequest(case, timed=True, trusted_hash=first.output_hash))
        distrusted = worker.run(CaseRequest(case, timed=True, trusted_hash="another"))
    assert [result.status for result in (first, second, distrusted)] == [Status.PASS] * 3
    assert len(second.timing.samples_ms) == 5
    assert len(second.gates) < len(first.gates) == len(distrusted.gates)


SHARING = """
from kernelwatch.worker import session
from kernelwatch.kernels.sage2.portable import prepare_v
from kernelwatch.kernels.sage2.prepare_v_subject import PrepareVSubject

EVENTS, SHARED = [], {}
session.rest = lambda device: EVENTS.append("rest")

def f(v):
    EVENTS.append("function")
    return prepare_v(v)

class Sharing(PrepareVSubject):
    def peers(self, inputs):
        return {"peer": lambda: EVENTS.append("peer")}
    def shared_peer_timings(self):
        return SHARED
    def note_speed(self, timing, peers):
        self.trial.figures["events"] = EVENTS.copy()
"""


def test_a_shared_peer_is_timed_once_and_the_card_rests_before_the_function_warms_up(tmp_path):
    (tmp_path / "sharing.py").write_text(SHARING)
    settings = Settings().with_impl("sage2.prepare_v", "sharing:f").with_options("sage2", warmup=2, iterations=3)
    case = next(case for case in all_cases(settings, "sage2") if case.id == "sage2.prepare_v/length/32")
    request = CaseRequest(dataclasses.replace(case, subject="sharing:Sharing"), timed=True)
    with Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        first, second = worker.run(request), worker.run(request)
    events = first.figures["events"]
    assert events[events.index("peer") :] == ["peer"] * 6 + ["rest"] + ["function"] * 5
    assert set(second.figures["events"][len(events) :]) == {"function"}
    assert list(first.peers) == ["peer"]
    assert second.peers == first.peers
