"""How often `compare` cries wolf, and how often it finds a slowdown of 1%.

    python benchmarks/false_alarms.py [--trials 3 2 3] [--output FILE]

Needs a GPU and FlashKDA on the import path. A trial of identical builds is a whole `compare` of the timed cases, with
its search, and its exit status is printed. Under load, a busy process runs on every core. A trial of a slowed build is
only the races of the cases that are not drawn, and each counts by its real slowdown, which is its mean over all trials.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import kernelwatch
from kernelwatch.measuring.race import Heat, run_races
from kernelwatch.measuring.suite import run_cases
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops.findings import is_drawn
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.stats.ratios import Change, rules_out_gross

SAME, LOADED, SLOWED = "flash_kda:fwd", "under load", "slowed:fwd"
AIM = 0.012  # The spin is not exact, and this puts most cases just over 1%.
BANDS = {"Under 1%": (-1, 0.01), "1% to 1.5%": (0.01, 0.015), "Over 1.5%": (0.015, 100)}
CASES = [case for case in all_cases(Settings(), "flashkda") if case.timed]
SLOWED_CASES = [case for case in CASES if not is_drawn(case.id)]


def stage_of(case, function):
    import torch

    from kernelwatch.calls.making.stage import Stage
    from kernelwatch.worker.trial import Trial
    from kernelwatch.worker.values import Draw

    subject = resolve_name(case.subject)(Trial(case, torch.device("cuda")), function)
    return Stage(subject, subject.inputs(Draw(case, subject.trial.device)))


def calibrate():
    """Spin cycles that add AIM to each case. Launching the spin costs time of its own."""
    import flash_kda
    import slowed
    import torch

    from kernelwatch.worker.timing import Stopwatch

    def spinning(cycles, *arguments, **keywords):
        flash_kda.fwd(*arguments, **keywords)
        if cycles:
            torch.cuda._sleep(cycles)

    table = {}
    for case in SLOWED_CASES:
        stage, watches = stage_of(case, flash_kda.fwd), []
        for cycles in (0, 1, 100_001):
            stage.caller.function = partial(spinning, cycles)
            watches.append(Stopwatch(stage.launch, stage.trial.device))
            watches[-1].replay_instead(stage.capture()[0])
        for watch in watches * 6:
            watch.burst()
        plain, shortest, longest = (statistics.median(watch.samples_ms) for watch in watches)
        missing = plain * (1 + AIM) - shortest
        table[slowed.shape_key(**stage.tensors)] = max(round(100_000 * missing / (longest - shortest)), 1)
    return table


def slowed_trial(hashes):
    settings = Settings()
    jobs = [Job("flashkda", Profile.NIGHTLY, settings.with_impl("flashkda.fwd", name)) for name in (SAME, SLOWED)]
    with Worker(jobs[0]) as base, Worker(jobs[1]) as head:
        heats = [Heat(case, (hashes[case.id],) * 2) for case in SLOWED_CASES]
        return run_races((base, head), heats, settings, lambda text: None)


def null_trial(is_loaded):
    build, ids = Path(find_spec("flash_kda").origin).parents[1], [case.id for case in CASES]
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0) if is_loaded else ():
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        report = kernelwatch.compare("flashkda", base=build, head=build, profile="nightly", cases=ids)
    for _, case in report.cases():
        if case.status.is_red:
            print(f"  {case.id}: {case.message}")
    glances = report.checks[0].glances
    print(f"The search suspected {sum(bool(each.faults) for each in glances)} of {len(glances)} calls.")
    print(f"{report.checks[0].environment.device}: exit {report.exit_status:d}, {report.headline}")
    return [case.race for _, case in report.cases() if case.race]


def print_table(races):
    ratios = defaultdict(list)
    for race in races[SLOWED]:
        ratios[race.id].append(race.speed.value)
    rows = {"None": races[SAME], "None, under load": races[LOADED]}
    for name, (low, high) in BANDS.items():
        rows[name] = [race for race in races[SLOWED] if low <= statistics.fmean(ratios[race.id]) - 1 < high]
    print("| Real slowdown | Comparisons | Mean rounds | Slower | Faster | Too noisy | Could not tell |")
    print("|---" * 7 + "|")
    for name, row in ((name, row) for name, row in rows.items() if row):
        calls = [race.speed.change for race in row]
        noisy = [race for race in row if race.speed.change is Change.TOO_NOISY]
        untold = sum(not rules_out_gross(race.base_ms, race.head_ms, Settings().bump.min_slowdown) for race in noisy)
        rounds = statistics.fmean(len(race.base_ms) for race in row)
        counts = [calls.count(Change.SLOWER), calls.count(Change.FASTER), len(noisy), untold]
        print(f"| {name} | {len(row)} | {rounds:.1f} | {' | '.join(map(str, counts))} |")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, nargs=3, default=[3, 2, 3], help="identical, under load, and slowed")
    parser.add_argument("--output", type=Path, help="keep every round's timings here")
    arguments = parser.parse_args()

    if arguments.trials[2]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            os.environ["KERNELWATCH_BENCHMARK_CYCLES"] = json.dumps(pool.submit(calibrate).result())
        with Worker(Job("flashkda", Profile.NIGHTLY, Settings())) as worker:
            hashes = {case.id: result.output_hash for case, result in run_cases(worker, SLOWED_CASES, timed=False)}

    races = {SAME: [], LOADED: [], SLOWED: []}
    for function in [name for name, count in zip(races, arguments.trials, strict=True) for _ in range(count)]:
        started = time.monotonic()
        races[function] += slowed_trial(hashes) if function == SLOWED else null_trial(function == LOADED)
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
