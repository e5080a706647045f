"""Builds that share Triton's cache, as the sides of a comparison do, each get their own kernel."""

import sys
from pathlib import Path

from services import kernelwatch, process

KERNELS = """
import re
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
import config
from config import NAMED, TABLE
from impls.attention import exact

@triton.jit
def helper(value: tl.constexpr = NAMED):
    return value + 7000

@triton.constexpr_function
def looked_up():
    return TABLE["value"]

@triton.jit
def named(out):
    tl.store(out, NAMED + 7000)

@triton.jit
def attribute(out):
    tl.store(out, config.NAMED + 7000)

@triton.jit
def default(out):
    tl.store(out, helper())

@triton.jit
def table(out):
    tl.store(out, looked_up() + 7000)

@triton.jit
def fetched(out):
    tl.store(out, getattr(config, "NAMED") + 7000)

def stored(kernel):
    built = triton.compile(triton.compiler.ASTSource(kernel, {"out": "*i32"}), target=GPUTarget("cuda", 90, 32))
    return int(re.search(r"\\b700(\\d) : i32", built.asm["ttir"])[1])

def prepare_v(v):
    print("stored:", *map(stored, (named, attribute, default, table, fetched)), "key:", named.cache_key)
    raise SystemError

def attention(q, k, v, tensor_layout, is_causal=False):
    return exact(q, k, v * stored(attribute), tensor_layout, is_causal)
"""


def configure(value):
    Path("config.py").write_text(
        f"import triton.language as tl\nNAMED, TABLE = tl.constexpr({value}), {{'value': {value}}}"
    )


def test_a_value_that_a_kernel_reads_from_elsewhere_is_never_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    Path("mine.py").write_text(KERNELS)
    for value in (1, 2):
        configure(value)
        done = kernelwatch(
            "check", "sage2", "-v", "--case", "sage2.prepare_v/length/33", "--impl", "sage2.prepare_v=mine:prepare_v"
        )
        assert f"stored: {value} {value} {value} {value} {value}" in done.output
    own_key = process(sys.executable, "-B", "-c", "import mine; print(mine.named.cache_key)").stdout
    assert f"key: {own_key.strip()}\n" in done.output  # So a cache that an image has filled still serves.


def test_a_saved_script_runs_the_kernel_as_it_now_is(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    Path("mine.py").write_text(KERNELS)
    configure(2)
    slot = "sage2.attention"
    kernelwatch("check", "sage2", "--case", f"{slot}/length/2", "--impl", f"{slot}=mine:attention", "--save", "saved")
    script = next(tmp_path.glob("saved/*/repro.py"))
    configure(1)
    assert process(sys.executable, script, "--here").returncode == 0
    configure(2)
    assert process(sys.executable, script, "--here").returncode == 1
