"""Nights whose store is really out, for about 10 minutes: pytest -o addopts=--import-mode=importlib tests/soak"""

from pathlib import Path

from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from s3_servers import Outage, proxy
from services import BIN, airflow_states, process

SETTINGS = """
store = "{store}"
targets.local.deadline_seconds = 150
kernels.sage2.impl.prepare_v = "impls.trouble:{function}"
"""


def night(minio, function, outage):
    store = minio.new_store()
    Path("kernelwatch.toml").write_text(SETTINGS.format(store=store.locate(), function=function))
    with proxy(minio, outage) as url:
        done = process(BIN / "kernelwatch", "run", "--case", "sage2.prepare_v/length/3?", env={"AWS_ENDPOINT_URL": url})
    print(done.output, f"{outage.refused} requests were refused")
    assert outage.awaited == []
    (run,) = store.names("runs")
    assert store.names(f"runs/{run}/reports") == ["001"]
    (check,) = read_report(store, RunFolder(store, run).latest_report()).checks
    assert [attempt.problem.cause for attempt in check.attempts] == ["completed"]
    return done


def test_a_green_night_outlasts_three_minutes_from_the_write_of_its_result_and_so_its_deadline(minio):
    done = night(minio, "prepare_v", Outage(180, "result.json"))
    assert (done.returncode, airflow_states()["run"]) == (0, "success")
    assert "Waiting up to 10 minutes, because the store" in done.stderr


def test_a_red_night_outlasts_an_outage_at_each_step(minio):
    steps = (
        "runs/.store",
        "plan.json",
        "claimed",
        "started",
        "000000.json",
        "ending.json",
        "report.json",
        "report.html",
    )
    done = night(minio, "raises_markup", Outage(30, *steps))
    assert (done.returncode, "sage2.prepare_v/length/33" in done.stdout) == (1, True)
