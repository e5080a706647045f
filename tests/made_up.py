"""Results for tests of what comes after the checks: judging, storing and reporting."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from kernelwatch.archive import baseline_log
from kernelwatch.archive.past import load_past, with_past
from kernelwatch.archive.reading import parse
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history import add_to_history
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Build, CaseResult, CheckResult, Environment, Implementation, Profile, Timing, WholeError
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from services import kernelwatch

START = datetime(2026, 12, 1, 2, tzinfo=UTC)


def timing(milliseconds, peak_bytes=2**24, method="graph-1"):
    figures = dict.fromkeys(("median_ms", "mean_ms", "min_ms", "p95_ms", "max_ms"), milliseconds)
    return Timing(
        method=method, samples_ms=[milliseconds], converged=True, host_ms=0.1, peak_bytes=peak_bytes, **figures
    )


def case(id="sage2.attention/a", status="pass", ms=None, again=None, **fields):
    defaults = {
        "definition": "d",
        "output_hash": "h" if status != "not_run" else None,
        "implementation": Implementation(name="sageattention:sageattn", package="sageattention"),
        "faults": ["mismatch"] if status == "fail" else [],
        "timing": timing(ms) if ms else None,
        "second_timing": timing(again) if again else None,
    }
    return CaseResult(id=id, status=status, **(defaults | fields))


def result(*cases, night=0, version="2.2.0", device="NVIDIA H100", kernel="sage2", facts=(), **fields):
    builds = {"sageattention": Build(version=version, code_sha256="c" * 64, path="/site/sageattention")}
    defaults = {
        "target": "h100",
        "profile": Profile.NIGHTLY,
        "started": START + timedelta(days=night),
        "planned": [each.id for each in cases],
        "reproduce": ["kernelwatch", "check", kernel],
        "environment": Environment(device=device, facts={"torch": "2.11.0"} | dict(facts), builds=builds),
    }
    return CheckResult(kernel=kernel, cases=list(cases), **(defaults | fields))


class Nights:
    """Judges and stores one night after another, as the pipeline does, without drawing each night's page."""

    def __init__(self, store, start=START, **settings):
        only_sage2 = {name: {"enabled": False} for name in ("flashkda", "sol", "nvfp4")}
        self.store, self.start, self.count = store, start, 0
        self.settings = Settings(**({"kernels": only_sage2, "store": store.locate()} | settings))

    def judge(self, *cases, **fields):
        """Returns the first case's verdict."""
        made = result(*cases, **({"started": self.start + timedelta(days=self.count)} | fields))
        made = parse(CheckResult, made.to_bytes(), "")
        self.count += 1
        plan = with_past(plan_for_results([made], self.settings), self.store, keep_ledger=True)
        self.past = load_past(plan, self.store)
        self.report = judge_results(plan, [made], self.past)
        self.summary = summarize(self.report, RunFolder(self.store, plan.run).add_report(self.report.to_bytes()))
        add_to_history(self.store, self.summary)
        return self.report.checks[0].cases[0]

    def steady(self, nights, ms=1.0):
        return [self.judge(case(ms=ms * (1 + 0.001 * (index * 7 % 5 - 2)))) for index in range(nights)]

    def accept(self, pattern="*"):
        baseline_log.accept(self.store, self.summary, [pattern], "me", "it is meant")


def days_ago(days):
    """So that the last of that many nights is recent, and none is in the future."""
    return datetime.now(UTC) - timedelta(days=days - 1, hours=2)


def status(*flags):
    return kernelwatch("status", "--max-age", "30d", *flags).returncode


def stored(*cases, hours_ago=0, flags=("--store", "store"), **fields):
    """A night that goes through the command, as a result from another machine does."""
    made = result(*cases, started=datetime.now(UTC) - timedelta(hours=hours_ago), **fields)
    Path("r.json").write_bytes(made.to_bytes())
    return kernelwatch("report", "r.json", *flags)


def twice(ms, id="sage2.attention/a", **fields):
    """A timed case that is as slow when it is measured again."""
    return case(id, ms=ms, again=ms, **fields)


def erring(value, rows=10_000, **fields):
    return case(errors={"output": WholeError(value=value, rows=rows, floor=0.002)}, **fields)


def by(function, stand_in=False):
    return {"implementation": Implementation(name=function, package=function.partition(":")[0], portable=stand_in)}
