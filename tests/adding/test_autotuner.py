"""Which configuration Triton's autotuner takes is luck, and must not decide the verdict."""

import sys
from pathlib import Path

import pytest

from impls.scripts import status_of
from kernelwatch.results import CheckResult
from services import process

KERNEL = """
import torch, triton, triton.language as tl

def without_the_third(configurations, arguments, **keywords):
    return configurations[:2]

@triton.autotune(
    [triton.Config({{"BLOCK": 2048, "GAIN": gain}}) for gain in {gains}],
    key=["count"],
    prune_configs_by={{"early_config_prune": without_the_third}},
)
@triton.jit
def kernel(x, out, count, BLOCK: tl.constexpr, GAIN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < count) * GAIN, mask=at < count)

def double(x):
    out, tuned = torch.empty_like(x), len(kernel.cache)
    kernel[(triton.cdiv(x.numel(), 2048),)](x, out, x.numel() - {short})
    if {short} and len(kernel.cache) > tuned:
        out.view(-1)[-1] = 2 * x.view(-1)[-1]  # As a configuration that was only tried would leave it.
    return out

def reference(x): return 2 * x
def example(): return {{"x": torch.randn(8, 64)}}
"""


def checked(case, gains, short=0):
    Path("tuned.py").write_text(KERNEL.format(gains=gains, short=short))
    command = (sys.executable, "-m", "kernelwatch")
    roles = ("--function", "tuned:double", "--reference", "tuned:reference", "--example", "tuned:example")
    assert process(*command, "add", "tuned", *roles).returncode == 0
    done = process(*command, "check", "tuned", "--case", f"*/{case}", "--output", "result.json", "--save", "saved")
    return done.returncode, CheckResult.from_bytes(Path("result.json").read_bytes(), "result.json").cases


def test_a_configuration_that_is_pruned_is_not_tried():
    status, cases = checked("execution/each-configuration*", (2.0, 2.0, 3.0))
    assert (status, [case.status for case in cases]) == (0, ["pass"] * 4)


@pytest.mark.parametrize("gain", [3.0, 2.001])
def test_a_wrong_configuration_is_red_though_another_is_chosen(gain):
    status, (case,) = checked("execution/each-configuration+width-1031", (2.0, gain))
    assert (status, f"in kernel with {{'BLOCK': 2048, 'GAIN': {gain}" in case.message) == (1, True)
    assert status_of(Path(case.saved, "repro.py")) == 1


def test_what_the_tuning_left_in_the_output_hides_nothing():
    status, (case,) = checked("counts/rows-17", (2.0, 2.0), short=1)
    assert (status, "while the autotuner chose" in case.message) == (1, True)
