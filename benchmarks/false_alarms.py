"""How often `compare` cries wolf, and how often it finds a small slowdown, beside a threshold on do_bench.

    python benchmarks/false_alarms.py [--trials 8 4 2] [--output FILE]

Needs a GPU and FlashKDA on the import path. A trial compares FlashKDA's thirteen timed cases, so it makes
thirteen comparisons. do_bench gets a fresh process a side too, and as much time to sample as `compare` took.
"""

import argparse
import json
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.running.race import BURST_SECONDS, BURSTS, Heat, run_races
from kernelwatch.running.suite import run_cases
from kernelwatch.running.worker import Worker
from kernelwatch.settings import Settings
from kernelwatch.stats.ratios import Change

FUNCTIONS = {0: "flash_kda:fwd", 1: "slowed:by_1_percent", 2: "slowed:by_2_percent"}
CASES = [case for case in all_cases(Settings(), "flashkda") if case.timed and case.full_size]


def stage_of(case, function):
    import torch

    from kernelwatch.harness.stage import Stage
    from kernelwatch.harness.trial import Trial
    from kernelwatch.harness.values import Draw

    subject = resolve_name(case.subject)(Trial(case, torch.device("cuda")), function)
    return Stage(subject, subject.inputs(Draw(case, subject.trial.device)))


def calibrate():
    """Spin cycles that add 1% and 2% to each case. Launching the spin costs time of its own."""
    import flash_kda
    import slowed
    import torch

    from kernelwatch.harness.timing import Stopwatch

    def spinning(cycles, *arguments, **keywords):
        flash_kda.fwd(*arguments, **keywords)
        if cycles:
            torch.cuda._sleep(cycles)

    table = {"1": {}, "2": {}}
    for case in CASES:
        stage, watches = stage_of(case, flash_kda.fwd), []
        for cycles in (0, 1, 100_001):
            stage.subject.function = partial(spinning, cycles)
            watches.append(Stopwatch(stage.launch, stage.trial.device))
            watches[-1].replay_instead(stage.capture()[0])
        for watch in watches * 6:
            watch.burst()
        plain, shortest, longest = (statistics.median(watch.samples_ms) for watch in watches)
        for percent, cycles in table.items():
            missing = plain * (1 + int(percent) / 100) - shortest
            cycles[slowed.shape_key(**stage.inputs)] = max(round(100_000 * missing / (longest - shortest)), 1)
    return table


def do_bench(cycles, function, milliseconds):
    os.environ["KERNELWATCH_BENCHMARK_CYCLES"] = cycles
    import triton.testing

    launches = (stage_of(case, resolve_name(function)).launch for case in CASES)
    return [triton.testing.do_bench(launch, rep=milliseconds, return_mode="median") for launch in launches]


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def our_trials(percent, trials, hashes):
    settings = Settings()
    jobs = [Job("flashkda", Profile.NIGHTLY, settings.with_impl("flashkda.fwd", FUNCTIONS[p])) for p in (0, percent)]
    for _ in range(trials):
        with Worker(jobs[0]) as base, Worker(jobs[1]) as head:
            heats = [Heat(case, (hashes[case.id],) * 2) for case in CASES]
            yield from run_races((base, head), heats, settings, lambda text: None)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, nargs=3, default=[8, 4, 2], help="at 0%%, 2%% and 1%% slower")
    parser.add_argument("--output", type=Path, help="keep every round's timings here")
    arguments = parser.parse_args()
    trials = dict(zip((0, 2, 1), arguments.trials, strict=True))

    # A process of its own, so that the workers' fork server starts with the variable set.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        cycles = os.environ["KERNELWATCH_BENCHMARK_CYCLES"] = json.dumps(pool.submit(calibrate).result())
    with Worker(Job("flashkda", Profile.NIGHTLY, Settings())) as worker:
        hashes = {case.id: result.output_hash for case, result in run_cases(worker, CASES, timed=False)}
        print(worker.environment.device)

    print("| Injected | Realised, median (range) | Comparisons | `compare` slower | faster | too noisy "
          "| do_bench over 1% | over 0.5% |\n" + "|---" * 8 + "|")  # fmt: skip
    record, plain, milliseconds = {}, [], None
    for percent, count in trials.items():
        races = list(our_trials(percent, count, hashes))
        record[percent] = {"races": [race.model_dump() for race in races]}
        if arguments.output:
            arguments.output.write_text(json.dumps(record))
        milliseconds = milliseconds or 1000 * BURSTS * BURST_SECONDS * statistics.fmean(len(r.base_ms) for r in races)
        bench = partial(in_fresh_process, do_bench, cycles)
        plain = plain or [bench(FUNCTIONS[0], milliseconds) for _ in range(max(trials.values()) + 1)]
        heads = [bench(FUNCTIONS[percent], milliseconds) for _ in range(count)] if percent else plain[1 : count + 1]
        ratios = [h / b for base, head in zip(plain, heads, strict=False) for b, h in zip(base, head, strict=True)]

        realised = [statistics.fmean(r.speed.value for r in races if r.id == case.id) - 1 for case in CASES]
        changes = [race.speed.change for race in races]
        counts = [changes.count(change) for change in (Change.SLOWER, Change.FASTER, Change.TOO_NOISY)]
        counts += [sum(ratio > limit for ratio in ratios) for limit in (1.01, 1.005)]
        spread = f"{statistics.median(realised):.2%} ({min(realised):.2%} to {max(realised):.2%})"
        print(f"| {percent}% | {spread} | {len(races)} | {' | '.join(map(str, counts))} |", flush=True)
        record[percent]["do_bench"] = ratios
        if arguments.output:
            arguments.output.write_text(json.dumps(record))


if __name__ == "__main__":
    main()
