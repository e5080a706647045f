"""How judging and reporting grow with the history and the number of cases. Needs `minio` on the PATH, and 5 GB of disk.

python benchmarks/scale.py

The newest nights are made one by one, on eight cards, and fill the ledger. The years before them are copies of one
night. Five nights are left out of the ledger, which is the most that a run ever finds.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from kernelwatch import history
from kernelwatch.archive.past import load_past, with_past
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Gate, WholeError, Yardstick
from kernelwatch.run.result_files import import_results, judge_results, plan_for_results
from kernelwatch.settings import Settings
from kernelwatch.store import open_store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made_up import START, case, result
from services import Minio

RANDOM = np.random.default_rng(0)
IN_LEDGER, PENDING = 100, 5


def tonight(cases, slower, night=1):
    gates = [Gate(name=f"output: measure {index}", value=0.03, limit=0.05) for index in range(9)]
    errors = {"output": WholeError(value=0.03, rows=1000)}
    times = [1.2 if index < slower else 1.0 for index in range(cases)]
    made = (
        case(f"sage2.attention/some/case-{i}", ms=ms, again=ms, gates=gates, errors=errors)
        for i, ms in enumerate(times)
    )
    return [result(*made, night=night, facts={"card": "0"}, yardstick=Yardstick(copy_ms=1, matmul_ms=1))]


def plan_of(results):
    return plan_for_results(results, Settings())


def fill(store, cases, nights):
    results = tonight(cases, 0)
    summary = summarize(judge_results(plan_of(results), results, Past()), "r/1")
    (check,) = summary.checks

    def add(days_ago, seen):
        when = {"run": f"run-{days_ago}"} | dict.fromkeys(("created", "place"), START - timedelta(days=days_ago))
        changes = when | {"cases": seen, "environment": check.environment | {"card": str(days_ago % 8)}}
        history.add_to_history(store, summary.model_copy(update=when | {"checks": [check.model_copy(update=changes)]}))

    for days_ago in reversed(range(IN_LEDGER + PENDING)):
        add(
            days_ago,
            {id: seen._replace(median_ms=round(RANDOM.normal(1, 0.003), 5)) for id, seen in check.cases.items()},
        )
        if days_ago == PENDING:
            with_past(plan_of(results), store, keep_ledger=True)
    for days_ago in range(IN_LEDGER + PENDING, nights):
        add(days_ago, check.cases)


def seconds_to_judge(store, cases):
    results, started = tonight(cases, cases // 100), time.perf_counter()
    plan = with_past(plan_of(results), store)
    report = judge_results(plan, results, load_past(plan, store))
    assert report.checks[0].counts["slower"] == cases // 100
    return time.perf_counter() - started


def compare(stores, cases, where):
    for nights, store in stores.items():
        fill(store, cases, nights)
    rounds = [[seconds_to_judge(store, cases) for store in stores.values()] for _ in range(5)]
    short, long = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{cases} timed cases in {where}: judged in {short:.2f} s with 365 nights, {long:.2f} s with 3,650", flush=True
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        stores = {nights: open_store(f"{scratch}/{nights}") for nights in (365, 3650)}
        compare(stores, 5000, "a folder")
        results, started = tonight(5000, 50), time.perf_counter()
        revision = import_results(stores[365], plan_of(results), results)
        seconds, size = time.perf_counter() - started, len(stores[365].get(f"{revision}/report.html"))
        print(f"With a new ledger, the report's files and its plots: {seconds:.1f} s, page {size / 1e6:.1f} MB")
        shutil.rmtree(f"{scratch}/3650")

        os.environ |= {
            "AWS_ACCESS_KEY_ID": Minio.USER,
            "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with Minio("minio", f"{scratch}/minio") as minio:
            compare({nights: minio.new_store() for nights in (365, 3650)}, 100, "MinIO")


if __name__ == "__main__":
    main()
