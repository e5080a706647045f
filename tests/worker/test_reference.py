"""The limits that a plain reference sets: wide enough for any right function, and never wide enough for a wrong one."""

import json
from pathlib import Path

import pytest

from kernelwatch.ops import registry
from services import kernelwatch

OP = """
from kernelwatch.ops import Axis, Kernel, Op, Tensor
X = Tensor("rows, width", exponents=(-10, 3, 12))
axes = dict(rows=Axis(70), width=Axis(256))
KERNEL = Kernel("k", [Op("k.f", "plain.code:f", "plain.code:reference", axes=axes, {})])
"""
SAME = 'arguments={"x": X}, outputs={"y": X}, dtypes=["%s"]'
NORM = "x * (x.square().mean(-1, True) + 1e-6).rsqrt()"


@pytest.fixture
def check(monkeypatch, own_example_kernel):
    monkeypatch.setattr(registry, "_from_folders", {})

    def run(declared, reference, function, case):
        Path("plain").mkdir(exist_ok=True)
        Path("plain/op.py").write_text(OP.format(declared))
        Path("plain/code.py").write_text(f"import torch\nreference = lambda {reference}\nf = lambda {function}\n")
        Path("kernelwatch.toml").write_text('kernels.k.folder = "plain"')
        return kernelwatch("check", "k", "--case", f"k.f/{case}", "--output", "result.json")

    return run


@pytest.mark.parametrize(
    ("declared", "reference", "right", "wrong", "case"),
    [
        pytest.param(
            SAME % "float16",
            NORM,
            "reference(x.float()).half()",
            NORM,
            "range/x-largest-positive",
            id="it overflows",
        ),
        pytest.param(
            SAME % "bfloat16",
            "x * torch.arange(len(x), dtype=x.dtype)[:, None].cos()",
            "reference(x.float()).bfloat16()",
            "reference(x)",
            "timed",
            id="it rounds positions",
        ),
        pytest.param(
            'arguments={"x": X}, outputs={"y": Tensor("rows, rows", "float32")}',
            "x @ x.T",
            "x.float() @ x.float().T",
            "(x @ x.T).float()",
            "timed",
            id="its output is wider",
        ),
    ],
)
def test_a_reference_that_is_bad_in_the_calls_types_excuses_nothing(check, declared, reference, right, wrong, case):
    assert [check(declared, f"x: {reference}", f"x: {each}", case).returncode for each in (right, wrong)] == [0, 1]


def test_float32_sums_may_take_any_order(check):
    in_order = "x: torch.stack(list(__import__('itertools').accumulate(x.unbind(1))), 1)"
    done = check(SAME % "float32", "x: x.cumsum(-1)", in_order, "hunt/x=collinear+rows=64+width=193+seed=837")
    assert done.returncode == 0, done.output


@pytest.mark.parametrize("reference", ["out.add_(x)", "out[1:].copy_(x[1:])", "x + 0"])
def test_a_written_tensor_that_the_reference_reads_or_leaves_is_refused(check, reference):
    declared = 'arguments={"x": X, "out": Tensor("rows, width", written=True)}'
    done = check(declared, f"x, out: {reference}", "x, out: out.copy_(x)", "timed")
    assert (done.returncode, "does not write all of it" in done.output) == (2, True), done.output


@pytest.mark.parametrize("value", ["9", "torch.nan"])
def test_a_wrong_place_is_named_by_the_ops_axes(check, value):
    spoilt = f"x: x.index_put((torch.tensor(5), torch.tensor(7)), x.new_tensor({value}))"
    check(SAME % "bfloat16", "x: x + 0", spoilt, "timed")
    (case,) = json.loads(Path("result.json").read_text())["cases"]
    assert "rows 5, width 7" in [gate["where"] for gate in case["gates"] if gate["value"] > gate["limit"]]
