"""The shell steps of the workflow that users copy, on a made-up repository."""

import os
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from services import BIN, REPOSITORY, kernelwatch

WORKFLOW = yaml.safe_load((REPOSITORY / "examples/github/kernelwatch.yml").read_text())
RIGHT, WRONG = "from impls.kda import stepwise as fwd", "from impls.kda import decay_after_prediction as fwd"
PROJECT = {
    "pyproject.toml": "project = { name = 'made-up', version = '1' }\ntool.setuptools.py-modules = ['flash_kda']",
    "kernelwatch.toml": "kernels.flashkda.source = './pin'",
    "pin/flash_kda.py": RIGHT,
    "flash_kda.py": RIGHT,
}
# Under either of these two, the wrong build would be green.
LOOSENED = {
    "pin/flash_kda.py": WRONG,
    "kernelwatch.toml": "kernels.flashkda.source = './pin'\nskip = [{ cases = ['*/length/33'], reason = 'no' }]",
}


def git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)
    git("-C", folder, "add", ".")
    git("-C", folder, "commit", "-m", "A change")


def check_out(change):
    """As the two checkout steps leave them."""
    git("init", "base")
    commit("base", PROJECT)
    git("clone", "base", "head")
    commit("head", change)
    commit("base", {"notes": "a later commit"})
    git("-C", "head", "fetch")


def runner_environment():
    """Its kernelwatch hands the command to `run_step`, which saves importing torch again for each one."""
    scripts = {"python": f'exec "{BIN}/python" "$@"', "kernelwatch": 'echo "CALL ${*@Q}"; read -r code; exit "$code"'}
    Path("venv/bin").mkdir(parents=True)
    for name, script in scripts.items():
        Path("venv/bin", name).write_text(f"#!/bin/bash\n{script}")
        Path("venv/bin", name).chmod(0o755)
    return str(Path("venv").absolute())


def run_step(step, env):
    assert "${{" not in step["run"]
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    with (
        chdir(step.get("working-directory", ".")),
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell,
    ):
        for line in (line for line in shell.stdout if line.startswith("CALL ")):
            assert "'--profile' 'nightly'" in line  # It is what fails a runner with no GPU, and so it would this one.
            done = kernelwatch(*shlex.split(line)[1:], "--profile", "quick", "--case", "*/length/33,*/length/1")
            print(done.returncode, file=shell.stdin, flush=True)
    return shell.returncode


def run_job(name, **variables):
    """Its first failed step's status, and its summary. As on GitHub, only an always() step runs after a failure."""
    summary, status = Path("step-summary").absolute(), 0
    summary.write_text("")
    env = os.environ | WORKFLOW["env"] | {"RUNNER_TEMP": Path("temp").absolute(), "GITHUB_STEP_SUMMARY": summary}
    for step in WORKFLOW["jobs"][name]["steps"]:
        if "run" in step and (not status or step.get("if") == "always()"):
            ended = run_step(step, env | variables)
            status = status or ended
    return status, summary.read_text()


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"flash_kda.py": f"{RIGHT}\n"}, 0, "**GREEN: 2 passed."),
        ({"flash_kda.py": WRONG} | LOOSENED, 1, "**wrong, new** `flashkda.fwd/length/33"),
        ({"notes": "another"}, 1, "nothing was compared"),
    ],
    ids=["good", "wrong and loosening its gate", "conflict"],
)
def test_the_comparison(change, status, words):
    check_out(change)
    ended, summary = run_job("compare", VENV=runner_environment())
    assert (ended, words in summary) == (status, True), summary


def test_only_a_comparison_that_passed_opens_the_gate():
    results = ("success", "failure", "cancelled", "skipped")
    assert [result for result in results if run_job("gate", RESULT=result)[0] == 0] == ["success"]
