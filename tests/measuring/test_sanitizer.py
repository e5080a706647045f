"""The sanitizer's cases count only where it catches a planted fault. The sanitizers here are made up."""

import dataclasses
import os
import sys

import pytest

from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Environment, Profile
from kernelwatch.settings import Settings
from services import REPOSITORY, process

UNCHECKED = 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"'
SANITIZERS = {
    "works": f'exec {sys.executable} {REPOSITORY}/tests/impls/sanitizer.py "$@"',
    "unsupported": f"echo '========= Error: Device not supported. Please refer to the documentation'; {UNCHECKED}",
    "silent": UNCHECKED,
    "refuses": "echo '========= Error: Target application terminated'; exit 255",
}
FUNCTION = """
import torch
from kernelwatch.kernels.sage2.portable import prepare_v

def f(v):
    if v.shape[1] == 33:
        v.sinc()
    if v.shape[1] == 63:
        stray = torch.ones(8)
        stray.untyped_storage().resize_(28)
        stray + 1
    return prepare_v(v)
"""


def install(tmp_path, monkeypatch, name):
    (program := tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{SANITIZERS[name]}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def sanitized(tmp_path, lengths):
    (tmp_path / "mine.py").write_text(FUNCTION)
    (tmp_path / "saved").mkdir()
    settings = Settings().with_impl("sage2.prepare_v", "mine:f")
    (usual,) = (case for case in all_cases(settings, "sage2") if case.id == "sage2.prepare_v/sanitizer/usual")
    with Worker(Job("sage2", Profile.NIGHTLY, settings)) as worker:
        for length in lengths:
            worker.environment = Environment(device="a card")
            case = dataclasses.replace(usual, spec=dataclasses.replace(usual.spec, tokens=length), needs_gpu=False)
            yield worker.run(CaseRequest(case, save=tmp_path / "saved" if length == 63 else None))


@pytest.mark.parametrize(
    ("name", "said"), [("unsupported", "Device not supported"), ("silent", "no output"), ("refuses", "terminated")]
)
def test_no_case_passes_under_a_sanitizer_that_misses_the_planted_fault(tmp_path, monkeypatch, name, said):
    install(tmp_path, monkeypatch, name)
    results = list(sanitized(tmp_path, [32, 63]))
    assert [(each.status, each.skip) for each in results] == [("not_run", "hardware")] * 2
    assert "missed a planted stray read" in results[0].message
    assert said in results[0].message


def test_a_sanitizer_that_works_judges_the_calls_that_it_tracked(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "works")
    right, untracked, stray = sanitized(tmp_path, [32, 33, 63])
    assert (right.status, stray.status, stray.faults) == ("pass", "fail", ["out_of_bounds"])
    assert (untracked.status, untracked.skip) == ("not_run", "hardware")
    assert "didn't track the launch" in untracked.message

    install(tmp_path, monkeypatch, "unsupported")
    script = process(sys.executable, tmp_path / "saved" / "repro.py")
    assert (script.returncode, "missed a planted stray read" in script.output) == (2, True)
