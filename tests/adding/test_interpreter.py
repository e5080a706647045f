"""Triton's interpreter, as kernelwatch mends it, gives what a card would."""

import sys
from pathlib import Path

import pytest
import torch

from services import process

KERNEL = """
from kernelwatch.calls.making.interpreter import interpret_without_a_gpu
interpret_without_a_gpu()
import torch, triton, triton.language as tl
from triton.language.extra.libdevice import tanh

@triton.autotune([triton.Config({"N": 16}), triton.Config({"N": 8})], key=[])
@triton.jit
def kernel(x_at, y_at, out, total, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    x, y = tl.load(x_at + at), tl.load(y_at + at)
    tl.store(out + at, x * y + x)
    tl.store(out + at + 256, tl.where(x > y, x, -y))
    tl.store(out + at + 512, tl.dot(x, y))
    tl.store(out + at + 768, tanh(x.to(tl.float32)))
    tl.store(total, tl.sum(tl.load(x_at + tl.arange(0, 2))))

x, y = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
out, total = x.new_empty(4, 16, 16), x.new_empty(())
assert x.is_cuda
kernel[(1,)](x, y, out, total)
wanted = [x * y + x, torch.where(x > y, x, -y), (x.double() @ y.double()).bfloat16(), x.tanh()]
print([torch.equal(*pair) for pair in zip([*out, total], [*wanted, x[0, :2].sum()])])
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="A card needs no interpreter.")
def test_bfloat16_libdevice_and_the_autotuner():
    Path("kernel.py").write_text(KERNEL)
    done = process(sys.executable, "kernel.py")
    assert done.stdout.strip() == str([True] * 5), done.output


SCALARS = """
from kernelwatch.calls.making.interpreter import interpret_without_a_gpu
from kernelwatch.calls.making.witness import NeedsGpuError
interpret_without_a_gpu()
import torch, triton, triton.language as tl

@triton.jit
def kernel(out, scale, negate, steps):
    value = tl.where(negate, -scale, scale.to(tl.float32))
    for step in range(steps):
        value += step.to(tl.float32)
    tl.store(out, value)

out = torch.zeros(1)
for negate in (False, True):
    kernel[(1,)](out, 0.5, negate, 0)
    print(out.item())
try:
    kernel[(1,)](out, 0.5, False, 2)
except NeedsGpuError:
    print("not run")
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="A card needs no interpreter.")
def test_a_number_that_is_a_tensor_on_a_card_is_not_blamed_on_the_kernel():
    Path("kernel.py").write_text(SCALARS)
    done = process(sys.executable, "kernel.py")
    assert done.stdout.splitlines() == ["0.5", "-0.5", "not run"], done.output


@pytest.mark.skipif(torch.cuda.is_available(), reason="A card needs no interpreter.")
def test_an_interpreter_whose_functions_take_other_arguments_is_our_error():
    change = "import triton.runtime.interpreter as it\nit._implicit_cvt = lambda value, more: value\n"
    Path("kernel.py").write_text(change + SCALARS)
    done = process(sys.executable, "kernel.py", env={"TRITON_INTERPRET": "1"})
    assert "InternalsError: kernelwatch relies on Triton's interpreter" in done.stderr.splitlines()[-1], done.output
