"""Simulates years of whole nights on a pool of unequal cards, and counts false and missed regressions.

    python benchmarks/nights.py [--seeds 20] [--nights 100]

Each case's time and noise come from h200-nights.csv: six real nights of FlashKDA and NVFP4 on one H200. The noise is
drawn with heavy tails (Student's t, 4 degrees), and later timings share half of the first one's variance. Each
card's memory and cores are up to 8% slow, independently; each case has its own mix of the two, and its own quirk on
each card. Harmless new software comes one night in ten. From the sixth night on, the same past also judges a night
on which new software makes one steady case over 1 ms 3% slower.
"""

import argparse
import csv
import statistics
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Build, CaseResult, CheckResult, Environment, Timing
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings

POOLS = {"One card": (1, 0), "Eight cards, and a pod tends to stay": (8, 0.8), "Eight cards, at random": (8, 0)}
POOLS["A new card every night"] = (None, 0)
SLOWEST_CARD, SLOWDOWN, STEADY, NEW_SOFTWARE = 0.08, 1.03, 0.005, 0.1
QUIRK, THROTTLED_QUIRK = 0.002, 0.015
SETTINGS = Settings(kernels={name: {"enabled": False} for name in ("sage2", "sol")})


def read_real_nights():
    """By kernel and case: its time, its relative noise, and whether it reached the power cap."""
    series = defaultdict(list)
    with Path(__file__).with_name("h200-nights.csv").open() as file:
        for row in csv.DictReader(file):
            series[row["kernel"], row["case"]].append((float(row["median_ms"]), row["throttled"] == "1"))
    described = {}
    for key, nights in series.items():
        times, throttled = zip(*nights, strict=True)
        described[key] = (statistics.median(times), statistics.stdev(np.log(times)), any(throttled))
    return described


REAL = read_real_nights()
KERNELS = sorted({kernel for kernel, _ in REAL})
STEADY_CASES = [key for key, (ms, noise, _) in REAL.items() if ms > 1 and noise < STEADY]


class Pool:
    def __init__(self, size, stays, random):
        self.size, self.stays, self.random, self.cards, self.card = size, stays, random, {}, 0
        (self.later,) = random.spawn(1)
        self.memory_share = {key: random.uniform() for key in REAL}
        for kernel in KERNELS:
            self.memory_share |= {(kernel, "yardstick copy"): 1, (kernel, "yardstick matmul"): 0}

    def next_night(self):
        """Four timings of everything, on tonight's card."""
        if self.size is None:
            self.card += 1
        elif self.random.uniform() >= self.stays:
            self.card = int(self.random.integers(self.size))
        if self.card not in self.cards:
            self.cards[self.card] = self._new_card()
        timings = {}
        for key, (ms, noise, _) in REAL.items():
            common, *own = self.random.standard_t(4, 3) * noise / 2  # The variance of this t is 2.
            own += list(self.later.standard_t(4, 2) * noise / 2)
            timings[key] = [ms * self.cards[self.card][key] * float(np.exp(common + each)) for each in own]
        return timings

    def _new_card(self):
        memory, cores = self.random.uniform(0, SLOWEST_CARD, 2)
        return {
            key: 1
            + share * memory
            + (1 - share) * cores
            + self.random.normal(0, THROTTLED_QUIRK if REAL[key][2] else QUIRK)
            for key, share in self.memory_share.items()
        }


def timing(ms, throttled):
    figures = dict.fromkeys(("median_ms", "mean_ms", "min_ms", "p95_ms", "max_ms"), ms)
    return Timing(
        method="graph-1",
        samples_ms=[ms],
        converged=True,
        host_ms=0.1,
        throttle_reasons=["power cap"] * throttled,
        **figures,
    )


def judge(night, card, version, timings, past):
    """As in a real check, only a suspect is measured again."""
    again = Counter()
    while True:
        report = judge_once(night, card, version, timings, past, again)
        if not (suspects := [case.id for _, case in report.cases() if case.speed.needs_timing]):
            return report
        again.update(suspects)


def judge_once(night, card, version, timings, past, again):
    results = []
    for kernel in KERNELS:
        own = {case: pair for (owner, case), pair in timings.items() if owner == kernel}
        copy, matmul = own.pop("yardstick copy"), own.pop("yardstick matmul")
        first, second = ({"copy_ms": a, "matmul_ms": b} for a, b in zip(copy[:2], matmul[:2], strict=True))
        builds = {kernel: Build(version=str(version), code_sha256="0" * 64, path="")}
        results.append(
            CheckResult(
                kernel=kernel,
                target="h200",
                profile="nightly",
                started=datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night),
                planned=list(own),
                environment=Environment(device="NVIDIA H200", facts={"card": str(card)}, builds=builds),
                yardstick=first,
                second_yardstick=second,
                cases=[
                    CaseResult(
                        id=case,
                        status="pass",
                        output_hash="h",
                        timing=timing(a, REAL[kernel, case][2]),
                        second_timing=timing(b, REAL[kernel, case][2]) if again[case] else None,
                        later_timings=[timing(ms, REAL[kernel, case][2]) for ms in later[: max(again[case] - 1, 0)]],
                    )
                    for case, (a, b, *later) in own.items()
                ],
            )
        )
    return judge_results(plan_for_results(results, SETTINGS), results, past)


def simulate(size, stays, seed, nights):
    random = np.random.default_rng(seed)
    pool, past, version, counts = Pool(size, stays, random), Past(), 0, Counter()
    for night in range(nights):
        timings = pool.next_night()
        version += random.uniform() < NEW_SOFTWARE
        if night >= 5:
            victim = STEADY_CASES[random.integers(len(STEADY_CASES))]
            slowed = judge(
                night, pool.card, "slow", timings | {victim: [ms * SLOWDOWN for ms in timings[victim]]}, past
            )
            counts.update(
                tried=1, found=any(case.id == victim[1] and case.status == "slower" for _, case in slowed.cases())
            )
        report = judge(night, pool.card, version, timings, past)
        counts.update(nights=1, red=report.verdict == "regression", unsure=report.verdict == "could not tell")
        past = Past([summarize(report, "reports/1")], ledger=past.ledger)
    return counts


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=400, help="the rules were tuned on seeds under 400")
    parser.add_argument("--nights", type=int, default=100)
    arguments = parser.parse_args()
    print("| Pool | Nights | Red with no cause | Could not tell | 3% found on its first night |\n|---|---|---|---|---|")
    for name, pool in POOLS.items():
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        counts = sum((simulate(*pool, seed, arguments.nights) for seed in seeds), Counter())
        cells = [name, counts["nights"], counts["red"], counts["unsure"], f"{counts['found'] / counts['tried']:.1%}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
