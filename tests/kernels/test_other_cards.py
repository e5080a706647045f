"""What differs on SM120 and GB10, played by the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernelwatch.kernels.sage2.fixture_files import INPUT_NAMES, read_fixtures
from kernelwatch.kernels.sage2.fixtures import Replay
from kernelwatch.kernels.sage2.specs import FixtureSpec
from kernelwatch.measuring.suite import run_cases
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case, Mode
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile, Status
from kernelwatch.settings import Settings
from kernelwatch.worker.trial import NotRunError, Trial
from services import REPOSITORY

H100 = REPOSITORY / "tests/data/sage2-fixtures-h100"


@pytest.mark.parametrize(
    ("function", "is_right"), [("rounding_to_nearest", True), ("truncating", True), ("with_hoppers_range_of_v", False)]
)
def test_sage2s_fixed_tolerance_holds_for_sm120s_float16_sums(function, is_right):
    settings = Settings().with_impl("sage2.attention", f"impls.sm120:{function}")
    cases = [
        case
        for case in all_cases(settings, "sage2")
        if case.callee == "sage2.attention"
        and case.mode is Mode.PLAIN
        and not (case.limits_from_input or case.timed)
        and case.promised
        and not case.full_size
    ]
    with Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        statuses = [result.status for _, result in run_cases(worker, cases if is_right else cases[:4], timed=False)]
    assert statuses.count(Status.PASS) > 40 if is_right else Status.FAIL in statuses
    assert not is_right or set(statuses) == {Status.PASS}


def last_bit(tensor):
    changed = tensor.clone()
    changed.view(torch.uint8).view(-1)[0] ^= 1
    return changed


@pytest.mark.parametrize(
    ("card", "name", "change", "outcome"),
    [
        ((9, 0), "public_output_bf16", torch.clone, "pass"),
        ((9, 0), "public_output_bf16", last_bit, "fail"),
        ((12, 0), "public_output_bf16", torch.clone, "pass"),
        ((12, 0), "public_output_bf16", last_bit, "not run"),
        ((12, 0), "k_mean_bf16", last_bit, "not run"),
        ((12, 0), "public_output_bf16", lambda output: output * 1.05, "fail"),
        ((12, 0), "k_int8", last_bit, "fail"),
    ],
)
def test_fixtures_hold_the_bits_of_sums_only_on_the_architecture_that_made_them(
    monkeypatch, card, name, change, outcome
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    stored = read_fixtures(H100)[0]
    made = {key: change(x) if key == name else x for key, x in stored.items() if key not in INPUT_NAMES}
    trial = Trial(Case("slot", "name", "", FixtureSpec(str(H100))), torch.device("cpu"))
    if outcome == "not run":
        with pytest.raises(NotRunError, match=r"from sm_90, .* this sm_120"):
            Replay(trial, print).judge(stored, made)
    else:
        Replay(trial, print).judge(stored, made)
    assert trial.passed == (outcome != "fail")


SOL = """
from impls.sol import masked
def _use_pointer_arch(arch):
    return arch == (12, 0)
def sol_attn(q, k, v, **keywords):
    return masked(q, k, v, **keywords) * (1.05 if _use_pointer_arch((9, 0)) else 1)
"""


@pytest.mark.parametrize(("choice", "on_path"), [("_use_pointer_arch", "fail"), ("renamed", "not_run")])
def test_a_bug_in_sols_kernels_for_sm120_is_found_on_hopper(choice, on_path):
    """The build lets the CPU pass for a card that can run the path."""
    Path("sol_kernel").mkdir()
    Path("sol_kernel/fwd.py").write_text(SOL.replace("_use_pointer_arch", choice))
    Path("sol_kernel/__init__.py").write_text(
        "from kernelwatch.worker import implementations\n"
        "implementations.too_old_for = lambda *arguments: None\n"
        "from .fwd import sol_attn\n"
    )
    settings = Settings()
    cases = {case.id: case for case in all_cases(settings, "sol")}
    plain, forced = cases["sol.attention/length/65"], cases["sol.attention@sm120/length/65"]
    with Worker(Job("sol", Profile.NIGHTLY, settings)) as worker:
        statuses = [result.status for _, result in run_cases(worker, [plain, forced, plain], timed=False)]
    assert statuses == ["pass", on_path, "pass"]


def test_without_the_sm120_extra_a_gemm_class_is_not_run_and_is_no_regression():
    Path("sitecustomize.py").write_text("import sys\nsys.modules['cutlass'] = None\n")
    command = [sys.executable, "-m", "kernelwatch", "check", "nvfp4", "--impl", "nvfp4.gemm=impls.gemm:BlockScaled"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
        done = subprocess.run([*command, "--case", "nvfp4.gemm/*", "--output", "x.json"], capture_output=True)
    first = next(each for each in json.loads(Path("x.json").read_text())["cases"] if "/compile" in each["id"])
    assert (done.returncode, first["status"], "[sm120] extra" in first["message"]) == (3, "not_run", True), done
