"""Functions that are checked from a reference and an example: right ones are green, and wrong ones red."""

import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kernelwatch
from impls.scripts import status_of


@pytest.fixture(autouse=True)
def _own_folders(own_example_kernel, tmp_path, monkeypatch):
    (tmp_path / "kept").mkdir()
    make = tempfile.mkdtemp
    monkeypatch.setattr("kernelwatch.api.mkdtemp", lambda prefix: make(prefix=prefix, dir=tmp_path / "kept"))


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype).requires_grad_()


def product(x, w):
    return x.sin() * w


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


def checked(function, *cases, **keywords):
    keywords = {"reference": product, "example": {"x": normal(8, 64), "w": normal(64)}} | keywords
    return kernelwatch.check(function, cases=[f"*.forward/{each}" for each in cases] or None, **keywords)


def red(report):
    return {case.id.partition("/")[2]: case for _, case in report.cases() if case.status.is_red}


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


def test_only_the_examples_call_must_be_answered():
    def round_only(x, w):
        assert len(w) % 64 == 0
        return product(x, w)

    report = checked(round_only, "example", "counts/width-65")
    assert (bool(report), "Refused: my_round_only.forward/counts/width-65" in str(report)) == (True, True)
    assert checked(round_only, "example", example={"x": normal(8, 32), "w": normal(32)}).exit_status == 1


def test_a_wrong_shape_is_no_refusal():
    assert checked(lambda x, w: product(x, w)[:64], "example", "counts/rows-65").exit_status == 1


def test_a_loss_by_design_is_suggested_and_then_bounded():
    def lossy(step):
        return lambda x: (x / step).round() * step

    keywords = {"reference": lambda x: x + 0, "example": {"x": normal(8, 64).detach()}}
    assert "give it loses=0.05" in str(checked(lossy(0.1), "example", **keywords))
    assert checked(lossy(0.1), "example", "counts/*-129", loses=0.05, **keywords)
    assert not checked(lossy(0.4), "example", loses=0.05, **keywords)
    assert not checked(lambda x: lossy(0.1)(x) * 1.04, "counts/rows-129", loses=0.05, **keywords)


def test_an_overwritten_input_is_suggested_and_then_allowed():
    keywords = {"reference": lambda x: x * 2, "example": {"x": normal(8, 64).detach()}}
    assert "give it overwrites=['x']" in str(checked(lambda x: x.mul_(2).clone(), "example", **keywords))
    assert checked(lambda x: x.mul_(2).clone(), "example", "execution/repeat", overwrites=["x"], **keywords)


def test_work_in_place_is_judged():
    keywords = {
        "reference": lambda x, y: x.add_(y) is None or None,
        "example": {"x": torch.randn(8, 64), "y": torch.randn(64)},
    }
    assert checked(lambda x, y: x.sub_(-y), "example", "execution/repeat", **keywords)
    said = str(checked(lambda x, y: x + y, "example", **keywords))
    assert ("x.after" in said, "The reference changes x in place" in said) == (True, True)


def test_a_zero_probability_is_tried():
    def divergence(p, q):
        return (p * (p.log() - q.log())).sum(-1)

    example = {name: torch.randn(8, 64).softmax(-1) for name in "pq"}
    report = checked(
        divergence, "example", "values/p-*", reference=lambda p, q: (p.xlogy(p) - p * q.log()).sum(-1), example=example
    )
    assert list(red(report)) == ["values/p-zero-channel"]


def test_an_index_that_is_read_past_the_last_is_harmless():
    def overreading(table, ids):
        return (
            table[ids.as_strided((len(ids) + 1,), (1,))].clone()[:-1]
            + 0 * table.index_select(0, ids.as_strided((len(ids) + 1,), (1,)))[-1]
        )

    example = {"table": torch.randn(64, 16), "ids": torch.randint(64, (8,))}
    assert checked(overreading, "counts/rows-17", reference=lambda table, ids: table[ids], example=example)


def test_a_function_that_asks_for_a_gpu_could_not_tell_without_one():
    def on_gpu(x, w):
        assert x.is_cuda
        return product(x, w)

    assert checked(on_gpu, "example").exit_status == (0 if torch.cuda.is_available() else 3)


def test_a_script_sees_the_fix_in_a_module(tmp_path, monkeypatch):
    (module := tmp_path / "to_be_fixed.py").write_text("def f(x, w): return x.sin() * w.detach()")
    monkeypatch.syspath_prepend(tmp_path)
    (case,) = red(checked(__import__("to_be_fixed").f, "example")).values()
    assert status_of(script := Path(case.result.saved, "repro.py")) == 1
    module.write_text("def f(x, w): return x.sin() * w")
    assert status_of(script) == 0
    shutil.rmtree(tmp_path / "kept")


def mean_loss(logits, target, ignore_index=-100):
    return F.cross_entropy(logits, target, ignore_index=ignore_index)


def first_block_only(x):
    assert x.shape[1].bit_count() == 1
    return x[:, :64].sum(1)


def needs_an_early_key(x, mask):
    x = x.masked_fill(~mask, -torch.inf)
    return x.softmax(-1) + 0 * x[:, :32].softmax(-1)[:, :1]


def one_pass_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + 1e-5).rsqrt()


def with_an_early_maximum(x):
    return x.softmax(-1) + 0 * x[:, :128].softmax(-1)[:, :1]


def with_the_maximum_of_all(x, mask):
    weights = (x - x.amax(-1, keepdim=True)).exp() * mask
    return weights / weights.sum(-1, keepdim=True)


def masked_softmax(x, mask):
    return x.masked_fill(~mask, -torch.inf).softmax(-1)


MASKED = {"x": torch.randn(8, 64), "mask": torch.rand(8, 64) > 0.2}


def sums(x, bounds, least=0):
    return torch.stack([x[start : max(end, start + least)].sum(0) for start, end in pairwise(bounds.tolist())])


@pytest.mark.parametrize(
    ("function", "reference", "example", "case"),
    [
        (
            lambda logits, target: F.cross_entropy(logits, target, reduction="none").mean(),
            mean_loss,
            {"logits": torch.randn(8, 64), "target": torch.randint(64, (8,))},
            "counts/rows-17",
        ),
        (
            lambda logits, target: F.cross_entropy(logits, target, reduction="none").mean(),
            lambda logits, target: F.cross_entropy(logits, target),
            {"logits": torch.randn(8, 64), "target": torch.randint(64, (8,))},
            "options/ignored-target",
        ),
        (
            lambda table, ids: table[ids.short().long()],
            lambda table, ids: table[ids],
            {"table": torch.randn(128, 64), "ids": torch.randint(128, (32,))},
            "counts/rows-70001",
        ),
        (first_block_only, lambda x: x.sum(1), {"x": torch.randn(8, 64)}, "counts/width-256"),
        (lambda x: x[:, :8].sum(1), lambda x: x.sum(1), {"x": torch.randn(2, 4, 32, 64)}, "counts/heads-32"),
        (needs_an_early_key, masked_softmax, MASKED, "range/mask-largest-negative"),
        (with_the_maximum_of_all, masked_softmax, MASKED, "values/mask-last-only"),
        (
            lambda x, mask: with_an_early_maximum(x.masked_fill(~mask, -torch.inf)),
            masked_softmax,
            MASKED,
            "counts/width-32768+mask-last-only",
        ),
        (with_an_early_maximum, lambda x: x.softmax(-1), {"x": MASKED["x"]}, "counts/width-32768+x-minus-infinity"),
        (one_pass_norm, lambda x: F.layer_norm(x, x.shape[1:]), {"x": MASKED["x"]}, "values/x-large-mean"),
        (
            lambda x, bounds: sums(x, bounds, least=1),
            sums,
            {"x": torch.randn(64, 16), "bounds": torch.tensor([0, 10, 40, 64])},
            "options/empty-in-bounds",
        ),
    ],
)
def test_a_bug_that_the_example_does_not_show_is_red(function, reference, example, case):
    assert list(red(checked(function, "example", case, reference=reference, example=example))) == [case]


def test_a_quantizer_may_round_a_tie_either_way_and_nothing_else():
    def quantizer(rounded):
        return lambda x: rounded(x.float() * 4).to(torch.int8)

    keywords = {"reference": quantizer(torch.round), "example": {"x": normal(8, 64).detach()}}
    assert checked(quantizer(lambda x: (x + 0.5).floor()), "example", "counts/width-1031", **keywords)
    assert not checked(quantizer(lambda x: (x + 0.49).floor()), "counts/width-1031", **keywords)


def test_it_is_said_when_every_other_size_is_refused():
    def one_size(x, w):
        assert len(w) == 64
        return product(x, w)

    assert "answered for no width but 64" in str(checked(one_size, "example", "counts/width-*[0-9]"))


def test_a_function_that_does_not_take_the_examples_keywords_is_not_called_wrong():
    with pytest.raises(kernelwatch.UsageError, match="does not take the example's keywords"):
        checked(lambda y, w: product(y, w))


def test_only_a_loss_may_come_in_a_wider_type_than_the_references():
    example = {"x": normal(8, 64)}
    assert checked(
        lambda x: x.float().square().mean(), "example", reference=lambda x: x.square().mean(), example=example
    )
    assert not checked(lambda x: x.float().square(), "example", reference=lambda x: x.square(), example=example)


def test_a_kernel_need_not_round_where_its_reference_does():
    def reference(x, scale):
        return x.to(torch.bfloat16) * scale.to(torch.bfloat16)

    def scaling(gain):
        return lambda x, scale: (x.float() * scale * gain).bfloat16()

    example = {"x": torch.randn(64, 64).to(torch.float8_e4m3fn), "scale": torch.tensor(1.0035)}
    example = {name: x.repeat(8, 8) if x.dim() else x for name, x in example.items()}
    assert checked(scaling(1), "example", reference=reference, example=example)
    assert not checked(scaling(1.01), "example", reference=reference, example=example)


@pytest.mark.parametrize(("gain", "is_green"), [(1, True), (1.03, False)])
def test_a_few_values_are_not_held_to_the_luck_of_the_references_rounding(gain, is_green):
    def cosine(x, y):
        return (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1))

    def in_another_order(x, y):
        return (x / x.norm(dim=1, keepdim=True) * (y / y.norm(dim=1, keepdim=True))).sum(1) * gain

    example = {"x": normal(2, 64).detach(), "y": normal(3, 64).detach()[1:]}
    report = checked(in_another_order, "example", "counts/width-*", "values/*", reference=cosine, example=example)
    assert bool(report) == is_green


def test_a_function_may_hold_one_of_torchs_renamed_types():
    def function(x, w, backend=torch.nn.attention.SDPBackend.MATH):
        with torch.nn.attention.sdpa_kernel(backend):
            return product(x, w)

    kind = torch.nn.attention.SDPBackend
    assert checked(lambda x, w: function(x, w, kind.MATH), "example")


def test_a_flag_that_makes_it_another_op_is_left_to_a_second_example():
    def relu(x, inplace=False, with_signs=False):
        signs, out = x.sign(), F.relu(x, inplace)
        return (out, signs) if with_signs else out

    example = [{"x": torch.randn(8, 64)}, {"x": torch.randn(8, 64), "inplace": True}]
    report = kernelwatch.check(
        lambda x, **flags: relu(x, **flags), reference=relu, example=example, cases=["*/example", "*/counts/rows-65*"]
    )
    assert (bool(report), "Not varied: inplace, with_signs" in str(report)) == (True, True)


@pytest.mark.parametrize(
    ("half", "loses", "gain"), [(0x1000, 0.0005, 1), (0x1000, 0.0005, 1.003), (0, 0.002, 1), (0, 0.002, 0.995)]
)
def test_the_suggested_loss_covers_a_product_in_tf32_whether_it_rounds_or_truncates(half, loses, gain):
    def tf32(x):
        return (x.contiguous().view(torch.int32) + half & -0x2000).view(torch.float32)

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x := tf32(x), w := tf32(w))
            return x @ w

        @staticmethod
        def backward(context, d):
            x, w = context.saved_tensors
            return tf32(d) @ w.T * gain, x.T @ tf32(d)

    example = {"x": normal(32, 64, dtype=torch.float32), "w": normal(64, 16, dtype=torch.float32)}
    keywords = {"reference": lambda x, w: x @ w, "example": example}
    assert (f"loses={loses}." in str(checked(lambda x, w: Linear.apply(x, w), "example", **keywords))) == (gain == 1)
    cases = ("*backward-of-sum", "counts/rows-4099")
    assert bool(checked(lambda x, w: Linear.apply(x, w), *cases, loses=loses, **keywords)) == (gain == 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: F.rms_norm(x, x.shape[1:]),
        lambda x: ((y := x.float()) * (y.square().mean(-1, keepdim=True) + torch.finfo(y.dtype).eps).rsqrt()).to(
            x.dtype
        ),
    ],
)
def test_an_epsilon_that_hangs_on_the_type_is_not_float64s(reference, dtype):
    def norm(eps):
        return lambda x: F.rms_norm(x, x.shape[1:], eps=eps)

    keywords = {"reference": reference, "example": {"x": normal(8, 64, dtype=dtype)}}
    assert checked(norm(2.0**-23), "values/x-small-rows", **keywords)
    assert not checked(norm(1e-15), "values/x-small-rows", **keywords)


def test_a_tensor_that_is_multiplied_by_zero_is_still_read():
    def reference(x, y, beta):
        y.copy_(x + beta * y)

    example = {"x": torch.randn(8, 64), "y": torch.randn(8, 64), "beta": 0.0}
    assert checked(
        lambda x, y, beta: y.mul_(beta).add_(x), "example", "options/*", reference=reference, example=example
    )
