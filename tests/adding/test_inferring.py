"""What is worked out from a reference and an example."""

import sys
from typing import Literal

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch import UsageError
from kernelwatch.adding.declaring import declare
from kernelwatch.adding.kinds import kind_of
from kernelwatch.ops import Case, Tensor
from kernelwatch.worker.holding import draw_held
from kernelwatch.worker.values import Draw

NAMES = {"function": "mine:f", "reference": "mine:reference", "example": "mine:example"}
R = torch.randn


def declared(reference, example, tmp_path):
    text, remarks = declare("k", NAMES, None, reference, example, tmp_path)
    exec(text, found := {})
    return found["KERNEL"].ops[0], " ".join(remarks)


def attention(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def packed(x, bounds, longest):
    return torch.cat([part.softmax(0) for part in x.split(bounds.diff().tolist())])


def rotated(x, cos):
    return x * cos


def table(tokens=32):
    return {"x": R(tokens, 64), "cos": (torch.arange(tokens)[:, None] * 0.9 ** torch.arange(32)).cos().repeat(1, 2)}


@pytest.mark.parametrize(
    ("reference", "example", "shapes"),
    [
        (lambda a, b: a @ b, lambda: {"a": R(64, 64), "b": R(64, 64)}, ["rows, width", "width, b_width"]),
        (lambda x, w: x * w, lambda: {"x": R(64, 64), "w": R(64)}, ["rows, width", "width"]),
        (attention, lambda: {name: R(2, 2, 64, 64) for name in "qkv"}, ["batch, heads, rows, width"] * 3),
        (attention, lambda: {"q": R(8, 32), "k": R(16, 32), "v": R(16, 32)}, ["q_rows, width", *["rows, width"] * 2]),
        (lambda x, w: x.chunk(2, -1)[0] * w, lambda: {"x": R(8, 64), "w": R(32)}, ["rows, 2 * width", "width"]),
        (lambda x: x.softmax(-1), lambda: {"x": R(1, 8, 64)}, ["batch, rows, width"]),
        (rotated, table, ["tokens, 64"] * 2),
    ],
)
def test_axes(reference, example, shapes, tmp_path):
    op, _ = declared(reference, example, tmp_path)
    assert [each.shape for each in op.tensors.values()] == shapes


def test_indices_point_into_the_right_side_of_a_square(tmp_path):
    example = {"input": R(16, 16), "target": torch.randint(16, (16,))}
    op, _ = declared(lambda input, target: F.cross_entropy(input, target), lambda: example, tmp_path)
    assert (op.tensors["target"].shape, op.tensors["target"].limit) == ("rows", "width")


def test_bounds_end_at_the_rows_and_the_longest_span_follows(tmp_path):
    op, _ = declared(packed, lambda: {"x": R(64, 16), "bounds": torch.tensor([0, 24, 64]), "longest": 40}, tmp_path)
    bounds = op.tensors["bounds"]
    assert (bounds.shape, bounds.holds, bounds.limit) == ("sequences + 1", "bounds", "tokens")
    assert op.values["longest"].expression == "tokens"


def test_counts_that_only_a_kernel_needs_follow_their_axes(tmp_path):
    op, _ = declared(lambda x, n, total: x * 2, lambda: {"x": R(8, 64), "n": 64, "total": 512}, tmp_path)
    assert [each.expression for each in op.values.values()] == ["width", "rows * width"]


def test_a_table_keeps_its_values_and_that_is_said(tmp_path):
    op, remarks = declared(rotated, lambda: table(), tmp_path)
    assert op.tensors["cos"].holds == "example"
    assert [list(axis.searched) for axis in op.axes.values()] == [[32], [64]]
    assert "What must hold of cos is not known" in remarks


def test_unknown_integers_keep_what_they_may_point_into_from_shrinking(tmp_path):
    def reference(x, lengths):
        return x * (torch.arange(x.shape[1]) < lengths[:, None])

    op, _ = declared(reference, lambda: {"x": R(2, 64), "lengths": torch.tensor([50, 20])}, tmp_path)
    assert min(op.axes["width"].searched) == 64 == min(64, *op.axes["width"].listed)


def test_only_what_changes_the_answer_is_an_option(tmp_path):
    def reference(x, scale, bias, mode: Literal["a", "b"] = "a", inplace=False, p=0.0, negate=False):
        y = F.dropout(x * scale + (0 if bias is None else bias), p)
        return (-y if negate else y) * (2 if mode == "b" else 1)

    op, _ = declared(reference, lambda: {"x": R(8, 64), "scale": torch.tensor(2.0), "bias": R(64)}, tmp_path)
    assert op.options.keys() == {"mode-b", "with-negate", "no-bias", "scale-in-bfloat16"}


def test_an_argument_with_a_small_effect_is_varied_and_one_with_none_is_named(tmp_path):
    def reference(p, g, decay=0.0, step=1, verbose=False):
        return p - 1e-4 * (g + decay * p) / (1 - 0.9**step)

    op, remarks = declared(reference, lambda: {"p": R(64), "g": R(64)}, tmp_path)
    assert (op.options.keys(), "Not varied: verbose." in remarks) == ({"other-decay", "other-step"}, True)


def test_the_indices_of_a_scatter_are_distinct_and_those_of_a_sum_are_not(tmp_path):
    def holds(method):
        example = {"cache": R(100, 16), "at": torch.tensor([3, 50, 7, 99]), "new": R(4, 16)}
        return (
            declared(lambda cache, at, new: method(cache, 0, at, new), lambda: example, tmp_path)[0].tensors["at"].holds
        )

    assert (holds(torch.index_copy), holds(torch.index_add)) == ("distinct-indices", "indices")


def test_a_mask_gets_its_other_form_only_if_the_reference_reads_it_alike(tmp_path):
    def example():
        return {"q": R(2, 4, 32, 16), "mask": torch.rand(1, 1, 32, 32) > 0.2}

    both, _ = declared(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), example, tmp_path)
    assert {"additive-mask", "mask-for-each"} <= both.options.keys()
    assert "additive-mask" not in declared(lambda q, mask: (q @ q.mT) * mask, example, tmp_path)[0].options


def test_only_axes_along_which_nothing_flows_are_independent(tmp_path):
    assert declared(lambda x: x.cumsum(1), lambda: {"x": R(2, 8, 16)}, tmp_path)[0].independent == ["batch"]


def test_buffers_and_work_in_place(tmp_path):
    def reference(x, total, out):
        total += x
        out.copy_(x * 2)

    op, _ = declared(reference, lambda: {name: R(8, 64) for name in ("x", "total", "out")}, tmp_path)
    assert (op.updates, [name for name, each in op.tensors.items() if each.written]) == (["total"], ["out"])


@pytest.mark.parametrize(
    ("reference", "example", "words"),
    [
        (lambda x: x, lambda: 1 / 0, "the example raised ZeroDivisionError"),
        (lambda x: x, lambda: (R(4),), "the example gave tuple"),
        (lambda x: x, lambda: {"x": 3}, "the example gives no tensor"),
        (lambda x: x, lambda: {"y": R(4)}, "on the example, the reference raised TypeError"),
        (lambda x, t: x, lambda: {"x": R(4), "t": torch.half}, "the example's t is dtype"),
        (lambda x: x, lambda: {"x": R(4).double()}, "the example is float64"),
        (lambda x: x, lambda: {"x": torch.empty(2**24)}, "the example has 16,777,216 values"),
        (lambda x: x.log(), lambda: {"x": R(64)}, "the reference's answer to the example holds NaN"),
        (lambda x: x + R(4), lambda: {"x": R(4)}, "the reference gives other answers"),
        (lambda x: sys.exit(0), lambda: {"x": R(4)}, "the reference raised SystemExit"),
        (lambda x: None, lambda: {"x": R(4)}, "the reference returns nothing"),
        (lambda x: {"y": x}, lambda: {"x": R(4)}, "the reference returned dict"),
        (lambda x: x.detach(), lambda: {"x": R(4, requires_grad=True)}, "the reference's output has no gradient"),
    ],
)
def test_a_bad_reference_or_example_is_named(reference, example, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        declared(reference, example, tmp_path)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(["reals", "negatives", "fractions", "probabilities", "log-probabilities", "unit-rows", "mask"]),
    st.sampled_from([torch.bfloat16, torch.float32]),
    st.tuples(st.integers(4, 40), st.integers(32, 200)),
    st.integers(0, 999),
)
def test_what_is_drawn_as_a_kind_is_seen_as_that_kind(holds, dtype, shape, seed):
    draw = Draw(Case("", "", "", None, seed), torch.device("cpu"))
    assert kind_of(draw_held(draw, "x", Tensor("", holds=holds), (shape, dtype)), ()).holds == holds
