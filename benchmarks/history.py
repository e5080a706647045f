"""How long the history's pages take to load from Airflow, with a year of nights on S3.

    python benchmarks/history.py [--nights 365] [--cases 1000] [--no-index]

It needs `minio` and `chromium` on the PATH. Every case is timed, and has a launch profile. The last five runs are in no
ledger, which is the most that a page ever finds.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from kernelwatch import history
from kernelwatch.archive.index import update_index
from kernelwatch.archive.past import with_past
from kernelwatch.history.timeline import tag_of
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.plan.model import run_name
from kernelwatch.results import GpuLaunch, WholeError, Yardstick
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import QUIET, log_in
from made_up import case, days_ago, result
from services import BIN, AirflowApi, Minio, free_port

RANDOM, NOT_IN_THE_LEDGER = np.random.default_rng(0), 5


def fill(store, nights, cases):
    launches = [GpuLaunch(name=name, microseconds=500, grid=[9, 9, 1], block=[128, 1, 1]) for name in ("a", "b")]
    errors = {"output": WholeError(value=0.03, rows=1000)}
    made = [case(f"sage2.attention/some/case-{i}", ms=1, errors=errors, launches=launches) for i in range(cases)]
    results = [result(*made, started=days_ago(0), facts={"card": "0"}, yardstick=Yardstick(copy_ms=1, matmul_ms=1))]
    plan = plan_for_results(results, Settings())
    summary = summarize(judge_results(plan, results, Past()), "r/1")
    (check,) = summary.checks
    for age in range(nights, 0, -1):
        when = {"run": run_name(days_ago(age), ""), "created": days_ago(age), "place": days_ago(age)}
        seen = {
            name: each._replace(median_ms=round(RANDOM.normal(1, 0.003), 5), level_ms=1)
            for name, each in check.cases.items()
        }
        changes = when | {"cases": seen, "environment": check.environment | {"card": str(age % 8)}}
        history.add_to_history(store, summary.model_copy(update=when | {"checks": [check.model_copy(update=changes)]}))
        if age == NOT_IN_THE_LEDGER + 1:
            with_past(plan, store, keep_ledger=True)


def load_times(api, pages):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        log_in(page, api)
        for name, paths in pages.items():
            seconds = []
            for path in paths:
                started = time.perf_counter()
                assert page.goto(f"{api.url}/kernelwatch/{path}").ok
                seconds.append(time.perf_counter() - started)
            print(
                f"{name}: first {seconds[0]:.2f} s, median {statistics.median(seconds):.2f}, worst {max(seconds):.2f}"
            )


def main(nights, cases, no_index):
    os.environ |= {
        "AWS_ACCESS_KEY_ID": Minio.USER,
        "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with tempfile.TemporaryDirectory() as scratch, Minio("minio", f"{scratch}/minio") as minio:
        fill(store := minio.new_store(), nights, cases)
        if not no_index:
            update_index(store, Settings())
        Path(scratch, "kernelwatch.toml").write_text(f'store = "{store.locate()}"\nstore_endpoint_url = "{minio.url}"')
        port = free_port()
        with subprocess.Popen([BIN / "kernelwatch", "ui", "--port", str(port)], cwd=scratch) as ui:
            try:
                api = AirflowApi(f"http://127.0.0.1:{port}", Path(scratch, ".kernelwatch/airflow"))
                time.sleep(30)  # Its other processes are still starting.
                tags = [tag_of(f"sage2.attention/some/case-{index}") for index in range(7)]
                case_pages = [f"case-{tag}.html" for tag in tags]
                load_times(api, {"overview": [""] * 7, "a case": case_pages, "search": ["cases.html?q=case-1"] * 7})
            finally:
                ui.terminate()
        for flags in (["--format", "csv"], ["--html", "site"]):
            started = time.perf_counter()
            subprocess.run([BIN / "kernelwatch", "history", *flags], cwd=scratch, check=True, capture_output=True)
            print(f"history {' '.join(flags)}: {time.perf_counter() - started:.0f} s")
        print(f"The site has {sum(each.stat().st_size for each in Path(scratch, 'site').rglob('*')) / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--no-index", action="store_true", help="read every summary, to see what the index saves")
    main(**vars(parser.parse_args()))
