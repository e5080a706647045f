"""Several implementations of a slot, and the ways to name a function."""

from pathlib import Path

import comfy_kitchen
import pytest
from torch.nn.functional import scaled_dot_product_attention as attend

import kernelwatch
import model_calls

OPERATOR = """
import torch
from impls.attention import exact

@torch.library.custom_op("mine::attend", mutates_args=())
def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, tensor_layout: str = "HND") -> torch.Tensor:
    return exact(q, k, v, tensor_layout)
"""
SETTINGS = """
workloads = ["saved"]

[kernels.sage2.implementations.attention]
module = "impls.attention:noisy"
file = "v1/kernel.py:f"
operator = "torch.ops.mine.attend"
keywords = { function = "impls.attention:noisy", keywords = { bug = "one_tile_ten_percent_off" } }
namesake = "v2/kernel.py:f"
"""


@pytest.fixture
def settings():
    with kernelwatch.capture("saved"):
        attend(*model_calls.qkv(333))
    Path("mine.py").write_text(OPERATOR)
    for folder, function in (("v1", "exact"), ("v2", "scale_two_percent_off")):
        Path(folder).mkdir()
        Path(folder, "kernel.py").write_text("from helpers import f")
        Path(folder, "helpers.py").write_text(f"from impls.attention import {function} as f")
    (path := Path("kernelwatch.toml")).write_text(SETTINGS)
    return path


def statuses(report):
    return {case.id.partition("/")[0].partition("@")[2]: case.status for _, case in report.cases()}


def test_each_named_implementation_has_its_own_verdict_and_known_failures(settings):
    known = (
        'cases = ["*@namesake/workload/*"], builds = ["*"], faults = ["mismatch"], reason = "old", expires = 2999-01-01'
    )
    settings.write_text(f"known_failures = [{{ {known} }}]\n{SETTINGS}")
    report = kernelwatch.check("sage2", cases=["*/workload/*"])
    right = dict.fromkeys(["", "module", "file", "operator"], "pass")
    assert statuses(report) == right | {"keywords": "fail", "namesake": "known"}
    variants = {each.name.partition("@")[2] or each.name: each for each in report.checks[0].workloads[0].variants}
    assert variants["module"].loss > 5 * variants["file"].loss > 0
    assert all(variants[name].model_ms for name in ("module", "file", "operator", "pytorch"))
    assert (variants["keywords"].model_ms, variants["namesake"].model_ms) == (
        None,
        None,
    )  # A wrong answer has no speed.


def test_a_named_implementation_meets_the_slots_other_cases_too(settings):
    assert statuses(kernelwatch.check("sage2", cases=["*@namesake/length/257"])) == {"namesake": "fail"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("v1/kernel.py:f", "v1/kernel.py:g", "does not exist"),
        ("v1/kernel.py:f", "v3/kernel.py:f", "v3/kernel.py"),
        ("v1/kernel.py:f", "v1/kernel.py", "module:function"),
        ('impls.attention:noisy"\nfile', 'nowhere:f"\nfile', "no module 'nowhere'"),
        ("implementations.attention", "implementations.atention", "attention"),
        ("namesake", "sm89", "ships with the op"),
    ],
)
def test_a_wrong_name_is_bad_usage(settings, old, new, cause):
    settings.write_text(SETTINGS.replace(old, new))
    with pytest.raises(kernelwatch.UsageError, match=cause):
        kernelwatch.check("sage2", cases=["*/workload/*"])


def test_sol_is_measured_against_what_the_user_chose():
    with kernelwatch.capture("saved"):
        list(model_calls.sol(comfy_kitchen.sol_attn))
    Path("kernelwatch.toml").write_text(
        'workloads = ["saved"]\n'
        'kernels.sage2.implementations.attention.mine = "impls.attention:noisy"\n'
        'kernels.sol.against = "sage2.attention@mine"\n'
        'kernels.sol.implementations.attention.dense = { function = "impls.sol:masked", keywords = { tau = -1e4 } }'
    )
    report = kernelwatch.check("sol", cases=["*/workload/*"])
    losses = {each.name: each.loss for each in report.checks[0].workloads[0].variants}
    assert report
    assert losses["sol.attention"] > losses["sage2.attention@mine"] > losses["sol.attention@dense"]


def test_a_warm_case_is_not_run_without_a_gpu(settings):
    settings.write_text('workloads = ["saved"]\ntiming.warm = true')
    report = kernelwatch.check("sage2", cases=["*/workload/*"])
    assert [(case.id.endswith("+warm"), case.status) for _, case in report.cases()] == [
        (False, "pass"),
        (True, "not_run"),
    ]
