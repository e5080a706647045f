"""Cases that share the device get the answers that they would get alone."""

import os
import time
from pathlib import Path

import pytest

from kernelwatch.measuring import sharing
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops.turns import Turn, turn_of
from kernelwatch.plan import all_cases, matches
from kernelwatch.plan.messages import Job
from kernelwatch.results import Build, Environment, Profile
from kernelwatch.settings import Settings
from kernelwatch.support.gpu import GpuState

HEAD = """
import os, time, torch
from pathlib import Path
from kernelwatch.kernels.sage2.portable import prepare_v as right
def prepare_v(v):
    with open("calls", "a") as calls:
        print(os.getpid(), v.shape[1], file=calls)
    {}
    return right(v)
"""
COUNTS = "*.prepare_v/counts/tokens-*"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sharing, "_BATCH_CASES", 3)


def run(body, *patterns, workers=2, on_result=lambda result: None):
    Path("calls").write_text("")
    Path("shared.py").write_text(HEAD.format(body))
    settings = Settings(workers=workers, timing={"max_seconds": 0.01}).with_impl("sage2.prepare_v", "shared:prepare_v")
    cases = [case for case in all_cases(settings, "sage2") if matches(case.id, patterns)]
    with Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        results = sharing.run_all(worker, cases, True, on_result)
    assert [result.id for result in results] == [case.id for case in cases]
    return results


def calls():
    return [tuple(map(int, line.split())) for line in Path("calls").read_text().splitlines()]


def test_answers_and_who_shares_a_process_do_not_depend_on_how_many_run_at_once():
    def outcome(workers):
        results = run("if v.shape[1] == 17: os.abort()", COUNTS, workers=workers)
        company = {tuple(tokens for other, tokens in calls() if other == pid) for pid, _ in calls()}
        return [(each.status, each.faults, each.output_hash) for each in results], company

    (alone, _), two, three = map(outcome, (1, 2, 3))
    assert two == three
    assert two[0] == alone
    assert sorted(status for status, _, _ in alone) == ["fail", *["pass"] * 6]


def test_batches_really_run_at_once():
    meet = "Path(f'here-{os.getpid()}').touch()\n    while len(list(Path().glob('here-*'))) < 2: time.sleep(0.01)"
    assert {result.status for result in run(meet, COUNTS)} == {"pass"}


def test_timed_cases_and_those_that_sharing_would_hide_have_the_device_to_themselves():
    beside = "[p for p in {line.split()[0] for line in open('calls')} if Path('/proc', p).exists()]"
    others = ("*.prepare_v/launch-bound", "*.prepare_v/in-a-row/after-nan-short")
    results = run(f"assert v.shape[1] not in (128, 9) or len({beside}) == 1", COUNTS, *others)
    assert {result.status for result in results} == {"pass"}
    assert (calls()[0][1], calls()[-1][1]) == (128, 9)


def test_a_setting_that_one_call_changed_in_another_process_is_red():
    results = run("if v.shape[1] == 17: torch.set_float32_matmul_precision('high')", COUNTS, "*_v/*/torch-state")
    assert {result.id: result.faults for result in results if result.faults} == {
        "sage2.prepare_v/in-a-row/torch-state": ["global_state"]
    }


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "raise RuntimeError('CUDA error: out of memory')"])
def test_a_case_that_found_no_room_is_run_alone_and_told_of_once(ending):
    once = f"if v.shape[1] == 7 and not Path('full').exists(): Path('full').touch(); {ending}"
    told = []
    results = run(once, COUNTS, on_result=lambda result: told.append(result.id))
    assert Path("full").exists()
    assert {result.status for result in results} == {"pass"}
    assert sorted(told) == sorted(result.id for result in results)


def test_a_card_in_exclusive_mode_gets_one_process(monkeypatch):
    monkeypatch.setattr(sharing, "read_gpu", lambda: GpuState("H100", "sm_90", "570", takes_one_process=True))
    run("pass", COUNTS, workers=4)
    assert len({pid for pid, _ in calls()}) == 1


def test_a_check_that_is_stopped_leaves_no_worker_behind():
    def stop(result):
        while not any(tokens == 17 for _, tokens in calls()):
            time.sleep(0.01)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("if v.shape[1] == 17: time.sleep(1000)", COUNTS, on_result=stop)
    for pid, _ in calls():
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize("kernel", ["sage2", "flashkda", "sol", "nvfp4"])
def test_no_large_case_shares_the_device(kernel):
    cases = all_cases(Settings(), kernel)
    large = [case for case in cases if matches(case.id, ["*/large/*", "*/views/past-*", "*/full/*", "*-past-grid"])]
    assert {turn_of(case) for case in large} - {Turn.TIMED, Turn.ALONE} == {Turn.LARGE}


def test_a_binary_that_only_one_process_loaded_stays_in_the_environment():
    def having(*binaries):
        build = Build(code_sha256="0", path="p", binaries=dict.fromkeys(binaries, "1"))
        return Environment(device="cpu", builds={"package": build})

    assert having("b").along_with(having("a")) == having("a").along_with(having("b")) == having("a", "b")
