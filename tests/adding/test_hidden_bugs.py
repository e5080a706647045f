"""A bug that the example does not show is found all the same."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from added import checked, red

pytestmark = pytest.mark.usefixtures("own_folders")


def test_a_zero_probability_is_tried():
    def divergence(p, q):
        return (p * (p.log() - q.log())).sum(-1)

    example = {name: torch.randn(8, 64).softmax(-1) for name in "pq"}
    report = checked(
        divergence, "example", "values/p-*", reference=lambda p, q: (p.xlogy(p) - p * q.log()).sum(-1), example=example
    )
    assert list(red(report)) == ["values/p-zero-channel"]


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
