"""The limits that come from a reference pass a right kernel, and no wrong one."""

import pytest
import torch
import torch.nn.functional as F

from added import checked, normal

pytestmark = pytest.mark.usefixtures("own_folders")


def test_a_loss_by_design_is_suggested_and_then_bounded():
    def lossy(step):
        return lambda x: (x / step).round() * step

    keywords = {"reference": lambda x: x + 0, "example": {"x": normal(8, 64).detach()}}
    assert "give it loses=0.05" in str(checked(lossy(0.1), "example", **keywords))
    assert checked(lossy(0.1), "example", "counts/*-129", loses=0.05, **keywords)
    assert not checked(lossy(0.4), "example", loses=0.05, **keywords)
    assert not checked(lambda x: lossy(0.1)(x) * 1.04, "counts/rows-129", loses=0.05, **keywords)


def test_a_quantizer_may_round_a_tie_either_way_and_nothing_else():
    def quantizer(rounded):
        return lambda x: rounded(x.float() * 4).to(torch.int8)

    keywords = {"reference": quantizer(torch.round), "example": {"x": normal(8, 64).detach()}}
    assert checked(quantizer(lambda x: (x + 0.5).floor()), "example", "counts/width-1031", **keywords)
    assert not checked(quantizer(lambda x: (x + 0.49).floor()), "counts/width-1031", **keywords)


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
