"""How often `compare` cries wolf, and how often it finds a slowdown of 1%, beside the rule of release 0.1.

    python benchmarks/false_alarms.py [--trials 15 4] [--output FILE]

Needs a GPU and FlashKDA on the import path. A trial compares all of FlashKDA's fourteen timed cases. Both rules judge
the same rounds. A slowed case counts by the slowdown that it really has, which is its mean over all trials.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.running.race import Heat, first_call, run_races
from kernelwatch.running.suite import run_cases
from kernelwatch.running.worker import Worker
from kernelwatch.settings import Settings
from kernelwatch.stats.ratios import Change

SAME, SLOWED = "flash_kda:fwd", "slowed:fwd"
AIM = 0.012  # The spin is not exact, and this puts most cases just over 1%.
BANDS = {"Under 1%": (-1, 0.01), "1% to 1.5%": (0.01, 0.015), "Over 1.5%": (0.015, 100)}
RULES = {"Now": Settings(), "Release 0.1": Settings(bump={"min_slowdown": 0.01})}
CASES = [case for case in all_cases(Settings(), "flashkda") if case.timed]


def stage_of(case, function):
    import torch

    from kernelwatch.harness.stage import Stage
    from kernelwatch.harness.trial import Trial
    from kernelwatch.harness.values import Draw

    subject = resolve_name(case.subject)(Trial(case, torch.device("cuda")), function)
    return Stage(subject, subject.inputs(Draw(case, subject.trial.device)))


def calibrate():
    """Spin cycles that add AIM to each case. Launching the spin costs time of its own."""
    import flash_kda
    import slowed
    import torch

    from kernelwatch.harness.timing import Stopwatch

    def spinning(cycles, *arguments, **keywords):
        flash_kda.fwd(*arguments, **keywords)
        if cycles:
            torch.cuda._sleep(cycles)

    table = {}
    for case in CASES:
        stage, watches = stage_of(case, flash_kda.fwd), []
        for cycles in (0, 1, 100_001):
            stage.subject.function = partial(spinning, cycles)
            watches.append(Stopwatch(stage.launch, stage.trial.device))
            watches[-1].replay_instead(stage.capture()[0])
        for watch in watches * 6:
            watch.burst()
        plain, shortest, longest = (statistics.median(watch.samples_ms) for watch in watches)
        missing = plain * (1 + AIM) - shortest
        table[slowed.shape_key(**stage.inputs)] = max(round(100_000 * missing / (longest - shortest)), 1)
    return table


def trial(head_function, hashes):
    settings = Settings()
    jobs = [
        Job("flashkda", Profile.NIGHTLY, settings.with_impl("flashkda.fwd", name)) for name in (SAME, head_function)
    ]
    with Worker(jobs[0]) as base, Worker(jobs[1]) as head:
        heats = [Heat(case, (hashes[case.id],) * 2) for case in CASES]
        return run_races((base, head), heats, settings, lambda text: None)


def print_table(races):
    ratios = defaultdict(list)
    for race in races[SLOWED]:
        ratios[race.id].append(race.speed.value)
    rows = {"None": races[SAME]}
    for name, (low, high) in BANDS.items():
        rows[name] = [race for race in races[SLOWED] if low <= statistics.fmean(ratios[race.id]) - 1 < high]
    print(
        "| Real slowdown | Comparisons | Mean rounds | "
        + " | ".join(f"{name}: slower, faster, too noisy" for name in RULES)
        + " |"
    )
    print("|---" * (3 + len(RULES)) + "|")
    for name, row in ((name, row) for name, row in rows.items() if row):
        calls = [
            [first_call(race.base_ms, race.head_ms, len(CASES), settings) for race in row]
            for settings in RULES.values()
        ]
        counts = [
            ", ".join(str(each.count(c)) for c in (Change.SLOWER, Change.FASTER, Change.TOO_NOISY)) for each in calls
        ]
        rounds = statistics.fmean(len(race.base_ms) for race in row)
        print(f"| {name} | {len(row)} | {rounds:.1f} | {' | '.join(counts)} |")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, nargs=2, default=[15, 4], help="of identical builds, and of a slowed one")
    parser.add_argument("--output", type=Path, help="keep every round's timings here")
    arguments = parser.parse_args()

    if arguments.trials[1]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            os.environ["KERNELWATCH_BENCHMARK_CYCLES"] = json.dumps(pool.submit(calibrate).result())
    with Worker(Job("flashkda", Profile.NIGHTLY, Settings())) as worker:
        hashes = {case.id: result.output_hash for case, result in run_cases(worker, CASES, timed=False)}
        print(worker.environment.device)

    races = {SLOWED: [], SAME: []}
    for function in [SLOWED] * arguments.trials[1] + [SAME] * arguments.trials[0]:
        started = time.monotonic()
        races[function] += trial(function, hashes)
        print(
            f"{function}: {len(races[function])} comparisons, this trial in {time.monotonic() - started:.0f} s",
            flush=True,
        )
        if arguments.output:
            arguments.output.write_text(
                json.dumps({name: [race.model_dump() for race in each] for name, each in races.items()})
            )
    print_table(races)


if __name__ == "__main__":
    main()
