"""Checks a function from a reference and an example, which by default are those of a small product."""

import torch

import kernelwatch


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype).requires_grad_()


def product(x, w):
    return x.sin() * w


def checked(function, *cases, **keywords):
    keywords = {"reference": product, "example": {"x": normal(8, 64), "w": normal(64)}} | keywords
    return kernelwatch.check(function, cases=[f"*.forward/{each}" for each in cases] or None, **keywords)


def red(report):
    return {case.id.partition("/")[2]: case for _, case in report.cases() if case.status.is_red}
