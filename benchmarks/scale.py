"""How judging and reporting grow with the history and the number of cases. Needs `minio` on the PATH.

python benchmarks/scale.py
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np

from kernelwatch import history, pipeline
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Gate
from kernelwatch.settings import Settings
from kernelwatch.store import open_store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made_up import START, case, result
from services import Minio

RANDOM = np.random.default_rng(0)


def tonight(cases, slower):
    gates = [Gate(name=f"output: measure {index}", value=0.03, limit=0.05) for index in range(9)]
    times = [1.2 if index < slower else 1.0 for index in range(cases)]
    return result(
        *(case(f"sage2.attention/some/case-{i}", ms=ms, again=ms, gates=gates) for i, ms in enumerate(times)), night=1
    )


def fill(store, cases, nights):
    results = [tonight(cases, 0)]
    summary = summarize(pipeline.judge_results(pipeline.plan_for_results(results, Settings()), results, Past()), "r/1")

    def add(night):
        when = {"run": f"run-{night}", "created": START - timedelta(days=night)}
        (check,) = summary.checks
        noisy = {id: seen._replace(median_ms=round(RANDOM.normal(1, 0.005), 5)) for id, seen in check.cases.items()}
        history.add_to_history(
            store, summary.model_copy(update=when | {"checks": [check.model_copy(update=when | {"cases": noisy})]})
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(nights)))


def seconds_to_judge(store):
    results, started = [tonight(100, 1)], time.perf_counter()
    plan = pipeline.with_past(pipeline.plan_for_results(results, Settings()), store)
    assert pipeline.judge_results(plan, results, pipeline.load_past(plan, store)).verdict == "regression"
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as scratch:
        store = open_store(f"{scratch}/store")
        fill(store, 5000, 90)
        results = [tonight(5000, 50)]
        started = time.perf_counter()
        revision = pipeline.import_results(store, pipeline.plan_for_results(results, Settings()), results)
        seconds, size = time.perf_counter() - started, len(store.get(f"{revision}/report.html"))
        print(f"5,000 timed cases, 50 slower, 90 nights: published in {seconds:.1f} s, page {size / 1e6:.1f} MB")

        os.environ |= {
            "AWS_ACCESS_KEY_ID": Minio.USER,
            "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with Minio("minio", f"{scratch}/minio") as minio:
            stores = {nights: minio.new_store() for nights in (365, 3650)}
            for nights, store in stores.items():
                fill(store, 100, nights)
            rounds = [[seconds_to_judge(store) for store in stores.values()] for _ in range(9)]
        short, long = map(statistics.median, zip(*rounds, strict=True))
        print(f"100 timed cases in MinIO: {short:.2f} s with 365 nights, {long:.2f} s with 3,650")


if __name__ == "__main__":
    main()
