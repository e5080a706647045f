"""However a command ends, the files that it names are whole, and say how far it got."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.judging.past import Past
from kernelwatch.judging.verdict import judge_run
from kernelwatch.plan import make_plan
from kernelwatch.report import render_all
from kernelwatch.results import Cause, CheckResult, Ending, Problem
from kernelwatch.run.steps import judge_stored
from kernelwatch.settings import Settings
from services import end_group, kernelwatch, wait_for

WRONG, STUCK = "sage2.prepare_v/length/32", "sage2.prepare_v/length/33"
FUNCTION = """
import ctypes, pathlib, time
from kernelwatch.kernels.sage2.portable import prepare_v

def waits_for_ever():
    print("about to wait")
    pathlib.Path("waiting").touch()
    {}

def f(v):
    return waits_for_ever() if v.shape[1] == 33 else prepare_v(v * 2)
"""
SLEEP, HOLD_THE_GIL = "time.sleep(600)", "while True: ctypes.PyDLL(None).sleep(600)"
FILES = {"--junit": "junit.xml", "--markdown": "summary.md", "--html": "report.html", "--output": "result.json"}
NAMING = [word for pair in FILES.items() for word in pair]
CHECK = ["check", "sage2", "--impl", "sage2.prepare_v=mine:f"]


@pytest.fixture
def start():
    started = []

    def begin(*arguments, **options):
        command = [sys.executable, "-m", "kernelwatch", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes, **options))
        return started[-1]

    for name in FILES.values():
        Path(name).write_text("GREEN, from an earlier run")
    yield begin
    for process in started:
        end_group(process)
        process.stdout.close()


def assert_tells_where(text):
    assert all(words in text for words in (STUCK, "waits_for_ever", "about to wait")), text
    assert "GREEN" not in text


def test_sigterm_in_native_code_leaves_the_case_its_stack_and_its_log(start):
    Path("mine.py").write_text(FUNCTION.format(HOLD_THE_GIL))
    process = start(*CHECK, "--case", STUCK, *NAMING)
    wait_for(Path("waiting").exists, "the call")
    process.terminate()
    printed = process.communicate()[0]
    assert (process.returncode, "could not tell" in printed) == (3, True)
    for text in (printed, *(Path(name).read_text() for name in FILES.values())):
        assert_tells_where(text)
    assert kernelwatch("report", "result.json").returncode == 3


def test_sigkill_leaves_as_much_and_the_findings_before_it(start):
    Path("mine.py").write_text(FUNCTION.format(SLEEP))
    process = start(*CHECK, "--case", WRONG, "--case", STUCK, *NAMING)
    wait_for(lambda: "waits_for_ever" in Path("report.html").read_text(), "the stack")
    end_group(process)
    for name in FILES.values():
        assert_tells_where(Path(name).read_text())
    junit = ElementTree.parse("junit.xml")
    assert [each.get("name") for each in junit.findall(".//testcase[failure]")] == [WRONG]
    assert [case.status for case in CheckResult.from_bytes(Path("result.json").read_bytes(), "").cases] == ["fail"]


def test_a_comparison_that_is_killed_keeps_what_the_head_got_wrong(start):
    for side, code in {
        "base": "from kernelwatch.kernels.sage2.portable import prepare_v as f",
        "head": FUNCTION,
    }.items():
        Path(side, "mine").mkdir(parents=True)
        Path(side, "mine", "__init__.py").write_text(code.format(SLEEP))
    process = start("compare", *CHECK[1:], "--base", "./base", "--head", "./head", "--case", "*/length/3[23]", *NAMING)
    wait_for(Path("waiting").exists, "the call")
    process.terminate()
    assert process.wait() == 1
    (check,) = json.loads(Path("result.json").read_text())["checks"]
    assert [case["id"] for case in check["cases"] if case["status"] == "fail"] == [WRONG]
    assert_tells_where(Path("report.html").read_text())


def test_a_stored_attempt_that_passes_its_deadline_tells_where(start, tmp_path):
    Path("mine.py").write_text(FUNCTION.format(SLEEP))
    settings = Settings(store=str(tmp_path / "store")).with_impl("sage2.prepare_v", "mine:f")
    plan = make_plan(settings, kernels=["sage2"], case_filter=STUCK)
    folder, (planned,) = RunFolder(settings.open_store(), plan.run), plan.checks
    folder.write_plan(plan)
    attempt = folder.new_attempt("sage2", planned.target)
    process = start("check", "sage2", "--store", settings.store, "--attempt", f"{plan.run}/{planned.target}/1")
    wait_for(lambda: any(each.running and "waits" in each.running.stack for each in attempt.read_progress()), "it")
    end_group(process)
    attempt.write_ending(Ending(problem=Problem(cause=Cause.DEADLINE)))
    report = judge_run(plan, [judge_stored(folder, plan, planned, Past())])
    assert report.verdict == "could not tell"
    for text in render_all(report, Past()).values():
        assert_tells_where(text)


@pytest.mark.parametrize("command", [["check", "sage2"], ["compare", "sage2", "--head", "x"]])
@pytest.mark.usefixtures("start")
def test_a_refused_command_leaves_whole_files_that_could_not_tell(command):
    assert kernelwatch(*command, "--case", "no such case", *NAMING).returncode == 2
    assert all("before its first case" in Path(name).read_text() for name in FILES.values())
    assert ElementTree.parse("junit.xml").getroot().get("errors") == "1"


def test_a_link_and_a_files_mode_are_kept():
    Path("real.md").touch(0o600)
    Path("link.md").symlink_to("real.md")
    kernelwatch("check", "sage2", "--case", "no such case", "--markdown", "link.md")
    assert "could not tell" in Path("real.md").read_text()
    assert (Path("link.md").is_symlink(), Path("real.md").stat().st_mode & 0o777) == (True, 0o600)


def test_a_full_device_could_not_tell_and_says_why():
    done = kernelwatch("check", "sage2", "--case", WRONG, "--junit", "/dev/full")
    assert (done.returncode, "No space left" in done.stderr, "Traceback" in done.stderr) == (3, True, False)


def test_with_no_room_for_a_report_no_earlier_green_stays(start):
    def leave_no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    process = start(
        "check", "sage2", *NAMING, preexec_fn=leave_no_room, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert process.communicate()[0] == "kernelwatch: cannot write result.json: File too large\n"
    assert (process.returncode, list(Path().iterdir())) == (3, [])


def test_a_disk_that_fills_during_the_call_is_not_the_kernels_fault():
    Path("mine.py").write_text("def f(v):\n    with open('/dev/full', 'w') as cache:\n        cache.write('built')")
    done = kernelwatch(*CHECK, "--case", WRONG)
    assert (done.returncode, "the disk is full" in done.stdout) == (3, True)
