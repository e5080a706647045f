"""Gradients are outputs: right ones are green, and wrong ones red."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from added import checked, normal, product, red
from impls.scripts import status_of

pytestmark = pytest.mark.usefixtures("own_folders")


def with_backward(backward, forward=product):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            Product.latest = x
            return forward(x.float(), w.float()).to(x.dtype)

        @staticmethod
        def backward(context, d):
            x, w = (each.float() for each in context.saved_tensors)
            right = d * w * x.cos(), (d * x.sin()).sum(0)
            return backward(right, d=d, x=x, w=w, needs=context.needs_input_grad, latest=Product.latest)

    return lambda x, w: Product.apply(x, w)


def test_a_right_training_attention_is_green_and_leaves_nothing(tmp_path):
    def reference(q, k, v, is_causal=False):
        scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
        future = torch.ones_like(scores, dtype=torch.bool).triu(1) & is_causal
        return (scores.masked_fill(future, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)

    def fused(q, k, v, is_causal=False):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    example = {name: normal(2, 2, 32, 16).detach().roll(at, 2).requires_grad_() for at, name in enumerate("qkv")}
    cases = ("example", "options/*", "range/*", "values/*", "counts/*-1", "counts/*-65*", "isolation/*")
    assert checked(fused, *cases, reference=reference, example=example)
    assert [path.name for path in tmp_path.rglob("*")] == ["kept"]


@pytest.mark.parametrize(
    ("backward", "case", "output"),
    [
        (lambda right, **_: (right[0] * 1.02, right[1]), "counts/rows-17", "x.grad"),
        (lambda right, d, x, w, **_: (d[:1] * w * x.cos(), right[1]), "example", "x.grad"),
        (
            lambda right, d, x, w, **_: (d.as_strided(d.shape, (d.shape[1], 1)) * w * x.cos(), right[1]),
            "memory/only-upstream-out-transposed",
            "x.grad",
        ),
        (lambda right, d, **_: (right[0], right[1] * all(d.stride())), "options/backward-of-sum", "w.grad"),
        (lambda right, needs, **_: right if needs[0] else (None, None), "options/only-grad-w", "w.grad"),
        (lambda right, d, w, latest, **_: (d * w * latest.float().cos(), right[1]), "options/backward-late", "x.grad"),
    ],
)
def test_a_wrong_gradient_is_red_and_has_a_script(backward, case, output):
    found = red(checked(with_backward(backward), case, "options/no-gradients"))
    assert list(found) == [case]
    assert found[case].message.startswith(f"{output}: ")
    assert status_of(Path(found[case].result.saved, "repro.py")) == 1


def test_sums_in_a_new_order_on_each_call_are_green_unless_one_is_wrong():
    calls = []

    def shuffled(right, d, x, **_):
        calls.append(None)
        terms = (d * x.sin()).roll(len(calls), 0)
        return right[0], sum(terms.unbind(), start=0)

    def wrong_at_last(right, **_):
        calls.append(None)
        return right[0], right[1] * (1.001 if len(calls) == 4 else 1)

    example = {"x": normal(64, 64, dtype=torch.float32), "w": normal(64, dtype=torch.float32)}
    assert checked(with_backward(shuffled), "execution/repeat", example=example)
    assert checked(with_backward(wrong_at_last), "execution/repeat", example=example).exit_status == 1


def test_a_function_with_no_backward_pass_is_red():
    (case,) = red(checked(lambda x, w: product(x, w).detach(), "example")).values()
    assert "no backward pass" in case.message
