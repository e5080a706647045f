"""Scores `find_changes` on real timing series, beside Apache Otava if it is installed.

    python benchmarks/changes.py TIMINGS.csv [--half tuning]

The file has the columns series, run and nanoseconds. Each of 1000 windows of 40 runs has its last 3 slowed
by a step; a hit is a slowdown reported as starting in the last 4. The series are split in two by name order:
`find_changes` was tuned on one half, and the other is scored by default.
"""

import argparse
import csv
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kernelwatch.stats import find_changes

WINDOWS, LENGTH, SLOWED, RECENT = 1000, 40, 3, 4
STEPS = (0, 0.02, 0.05, 0.10)


def read_series(path):
    runs = defaultdict(dict)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            runs[row["series"]][int(row["run"])] = float(row["nanoseconds"])
    return [np.array([value for _, value in sorted(runs[name].items())]) for name in sorted(runs)]


def draw_windows(series, seed):
    random = np.random.default_rng(seed)
    for index in random.integers(len(series), size=WINDOWS):
        start = random.integers(len(series[index]) - LENGTH + 1)
        yield series[index][start : start + LENGTH]


def ours(values):
    return [step.index for step in find_changes(values) if step.ratio > 1]


def otava(values):
    from otava.analysis import compute_change_points
    from otava.series import AnalysisOptions

    options = AnalysisOptions()
    found, _ = compute_change_points(list(values), options.window_len, options.max_pvalue, options.min_magnitude)
    return [point.index for point in found if point.stats.mean_2 > point.stats.mean_1]


def hit_rates(detect, windows):
    for step in STEPS:
        slowing = np.where(np.arange(LENGTH) >= LENGTH - SLOWED, 1 + step, 1)
        yield np.mean([any(index >= LENGTH - RECENT for index in detect(window * slowing)) for window in windows])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("timings", type=Path)
    parser.add_argument("--half", choices=("tuning", "held-out", "both"), default="held-out")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    halves = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "both": slice(None)}
    windows = list(draw_windows(read_series(arguments.timings)[halves[arguments.half]], arguments.seed))
    print("| Method | Alarms with no step | 2% step | 5% step | 10% step |\n|---|---|---|---|---|")
    for name, detect in (("`find_changes`", ours), ("Apache Otava", otava)):
        if detect is ours or find_spec("otava"):
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in hit_rates(detect, windows))} |", flush=True)
        else:
            print(f"| {name} | not run | | | |")


if __name__ == "__main__":
    main()
