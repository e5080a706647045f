"""Bugs that others have reported, each modelled on a right function that passes the same case."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import kernelwatch
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings

HEAD = """
import contextlib, os, torch
from kernelwatch.kernels.nvfp4 import portable
from kernelwatch.kernels.nvfp4.decoding import decoded
from kernelwatch.kernels.sage2.portable import sageattn
BUG = os.path.exists(os.path.dirname(__file__) + "/bug")
"""
READS_THE_SCALE_AS_FLOAT32 = """
def f(x, scale, **keywords):
    if BUG and scale.dtype != torch.float32:
        scale = scale.view(torch.int16).int().view(torch.float32)
    return portable.quantize(x, scale.float(), **keywords)
"""
SKIPS_TILES_OF_ZEROS = """
def f(q, k, v, tensor_layout, attn_mask):
    tiles = [tile if tile.any() or not BUG else tile - torch.inf for tile in attn_mask.split(64, -1)]
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, torch.cat(tiles, -1)).transpose(1, 2)
"""
FLUSHES_SUBNORMAL_SCALES = """
def f(qdata, scale, block_scales):
    bits = block_scales.view(torch.uint8)
    return decoded(qdata, scale, (bits * (bits >= 8 * BUG)).view(block_scales.dtype)).bfloat16()
"""
# Two cards are simulated. A launch on the wrong one leaves the output as it was.
LAUNCHES_ON_THE_CURRENT_DEVICE = """
current = [0]
@contextlib.contextmanager
def device(index):
    current.append(index)
    yield
    current.pop()
torch.cuda.device_count, torch.cuda.device = lambda: 2, device
def f(q, k, v, **keywords):
    with contextlib.nullcontext() if BUG else device(0):
        return torch.empty_like(q) if current[-1] else sageattn(q, k, v, **keywords)
"""


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("nvfp4.quantize/options/bfloat16-scale", READS_THE_SCALE_AS_FLOAT32),
        ("sage2.attention/options/additive-mask", SKIPS_TILES_OF_ZEROS),
        ("nvfp4.dequantize/values/block_scales-small-rows", FLUSHES_SUBNORMAL_SCALES),
        ("sage2.attention/callers/other-device", LAUNCHES_ON_THE_CURRENT_DEVICE),
    ],
)
def test_it_is_red_with_the_bug_and_green_without(case, code):
    def verdict():
        op = case.partition("/")[0]
        return kernelwatch.check(op.partition(".")[0], cases=[case], impl={op: "mine.py:f"}).verdict

    Path("mine.py").write_text(HEAD + code)
    assert verdict() == "green"
    Path("bug").touch()
    assert verdict() == "regression"


def test_a_bump_that_turns_nan_in_q_into_zeros_is_red():
    for name, mend in (("base", ""), ("head", ".nan_to_num()")):
        Path(name).mkdir()
        code = f"{HEAD}right = sageattn\ndef sageattn(*x, **keywords): return right(*x, **keywords){mend}"
        Path(name, "sageattention.py").write_text(code)
    report = kernelwatch.compare("sage2", base="./base", head="./head", cases=["sage2.attention/callers/habits"])
    assert (report.verdict, "with a NaN in q, output has only numbers" in str(report)) == ("regression", True)


def test_no_known_failure_covers_the_long_contiguous_call():
    (case,) = (each for each in all_cases(Settings(), "sage2") if each.id == "sage2.attention/length/200704")
    assert case.layout == "contiguous"
    globs = [glob for entry in Settings().shipped_known_failures("sage2") for glob in entry.cases]
    assert globs
    assert not any(fnmatchcase(case.id, glob) for glob in globs)
