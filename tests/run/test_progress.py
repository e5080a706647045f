"""A check stores few objects, and one that dies still says how far it got."""

import subprocess
from pathlib import Path

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.judging.past import Past
from kernelwatch.plan import make_plan
from kernelwatch.plan.launch import TERMINATION_LOG_VARIABLE
from kernelwatch.report.view import stopped_in
from kernelwatch.results import Attempt, Progress
from kernelwatch.run.paced_progress import PacedProgress
from kernelwatch.run.steps import judge_stored
from kernelwatch.settings import Settings
from kernelwatch_airflow.operators.pod_fate import pod_ending
from made_up import case
from services import BIN, wait_for

# As the kernel's own killer of a pod that is out of memory does, it ends the check with no warning.
DIES = """import os, signal
from kernelwatch.kernels.sage2.portable import prepare_v
def f(v):
    if v.shape[1] == 127:
        os.kill(int(open("pid").read()), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGSTOP)
    fp8, scale = prepare_v(v)
    return fp8, scale * (2 if v.shape[1] == 65 else 1)
"""


def test_batches_lose_nothing_and_wait_neither_for_a_red_case_nor_for_the_next_one():
    written, attempt = [], Attempt(1)
    with PacedProgress(lambda index, batch: written.append(batch)) as paced:
        for index in range(500):
            paced.add(Progress(case=case(f"k.f/{index}", "fail" if index == 400 else "pass"), log="line\n"))
            paced.add(Progress(log="said\n"))
            assert index != 400 or written[-1].cases[-1].id == "k.f/400"
        wait_for(lambda: written[-1].cases[-1].id == "k.f/499", "the last batch")
    for batch in written:
        attempt.add(batch)
    assert [each.id for each in attempt.cases] == [f"k.f/{index}" for index in range(500)]
    assert (attempt.log, len(written) < 50) == ("line\nsaid\n" * 500, True)


def test_a_check_that_is_killed_between_batches_names_its_case_and_keeps_its_red(tmp_path, monkeypatch):
    Path("dies.py").write_text(DIES)
    settings = Settings(store=str(tmp_path / "store"), workers=1).with_impl("sage2.prepare_v", "dies.py:f")
    plan = make_plan(settings, kernels=["sage2"], case_filter="*prepare_v/length/*,*prepare_v/values/*")
    folder, (planned,) = RunFolder(settings.open_store(), plan.run), plan.checks
    folder.write_plan(plan)
    attempt = folder.new_attempt("sage2", planned.target)
    monkeypatch.setenv(TERMINATION_LOG_VARIABLE, "last")
    command = [BIN / "kernelwatch", "check", "sage2", "--store", settings.store, "--attempt", f"{plan.run}/local/1"]
    with subprocess.Popen(command) as check:
        Path("pid").write_text(str(check.pid))
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": Path("last").read_text()}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "base", "state": ended}]}
    attempt.write_ending(pod_ending({"metadata": {}, "spec": {}, "status": status}, [], has_result=False))
    verdict = judge_stored(folder, plan, planned, Past())
    assert (verdict.problem.cause, stopped_in(verdict).case) == ("out_of_memory", "sage2.prepare_v/length/127")
    assert [each.id for each in verdict.cases if each.status == "fail"] == ["sage2.prepare_v/length/65"]
