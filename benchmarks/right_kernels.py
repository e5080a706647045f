"""Right kernels that others wrote, each checked from its reference and one example. A red is a false alarm, or a bug.

    python benchmarks/right_kernels.py [--dtype TYPE]... [--case GLOB]... [--bare] [--output FOLDER] [NAME...]

torch's own functions have their gradients checked. comfy-kitchen's are held to their eager twins, and need a GPU to
differ from them. Some have real bugs on a GPU, which are guarded against unless --bare is given.
The exit status is 1 if one is not green.
"""

import argparse
import logging
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernelwatch

# By default, cuDNN convolves float32 in TF32, and cuBLAS may add up partial sums in bfloat16.
LOSES = {("conv1d", "float32"): 0.0005, ("linear", "bfloat16"): 0.02}
BUGGY = ("attention", "grouped-attention", "masked-attention", "kitchen-quantize-fp8", "kitchen-dequantize-fp8")


def guarded(function):
    """With contiguous, aligned copies of its tensors, and without cuDNN's attention."""

    def copied(x):
        return x.clone(memory_format=torch.contiguous_format) if isinstance(x, torch.Tensor) else x

    def call(**keywords):
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return function(**{name: copied(x) for name, x in keywords.items()})

    return call


def attention(q, k, v, attn_mask=None, is_causal=False):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -torch.inf) if attn_mask.dtype is torch.bool else scores + attn_mask
    return scores.softmax(-1) @ v


def fused_attention(q, k, v, attn_mask=None, is_causal=False):
    return F.scaled_dot_product_attention(q, k, v, attn_mask, is_causal=is_causal, enable_gqa=q.shape[1] > k.shape[1])


def normalized(x, dimensions, eps=1e-5):
    return (x - x.mean(dimensions, keepdim=True)) * (x.var(dimensions, keepdim=True, correction=0) + eps).rsqrt()


def cross_entropy(logits, target, reduction="mean"):
    losses = logits.logsumexp(-1) - logits.gather(1, target[:, None])[:, 0]
    return {"none": losses, "mean": losses.mean(), "sum": losses.sum()}[reduction]


def kitchen(name, is_eager, **keywords):
    import comfy_kitchen

    return getattr(comfy_kitchen.backends.eager if is_eager else comfy_kitchen, name)(**keywords)


def kernels(dtype):
    """The function, its reference and its example."""

    def normal(*shape, gradient=True):
        return torch.randn(*shape, dtype=dtype, requires_grad=gradient)

    def qkv(key_heads=4):
        return {"q": normal(2, 4, 64, 64), "k": normal(2, key_heads, 64, 64), "v": normal(2, key_heads, 64, 64)}

    def twins(name, **example):
        return partial(kitchen, name, False), partial(kitchen, name, True), example

    x, fixed, plain = {"x": normal(8, 64)}, partial(normal, gradient=False), partial(torch.randn)
    weighted = x | {"w": normal(64), "b": normal(64)}
    return {
        "attention": (fused_attention, attention, qkv()),
        "grouped-attention": (fused_attention, attention, qkv(key_heads=2)),
        "masked-attention": (
            lambda q, k, v, mask: fused_attention(q, k, v, mask),
            lambda q, k, v, mask: attention(q, k, v, mask),
            qkv() | {"mask": torch.rand(1, 1, 64, 64) > 0.3},
        ),
        "layer-norm": (
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            lambda x, w, b: normalized(x, -1) * w + b,
            weighted,
        ),
        "rms-norm": (
            lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
            lambda x, w, eps: x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * w,
            x | {"w": normal(64), "eps": 1e-6},
        ),
        "group-norm": (
            lambda x: F.group_norm(x, 4),
            lambda x: normalized(x.unflatten(1, (4, -1)), (2, 3)).flatten(1, 2),
            {"x": normal(2, 16, 32)},
        ),
        "cross-entropy": (
            lambda logits, target, reduction="mean": F.cross_entropy(logits, target, reduction=reduction),
            cross_entropy,
            {"logits": normal(8, 128), "target": torch.randint(128, (8,))},
        ),
        "binary-cross-entropy": (
            lambda x, y: F.binary_cross_entropy_with_logits(x, y),
            lambda x, y: (-y * F.logsigmoid(x) - (1 - y) * F.logsigmoid(-x)).mean(),
            x | {"y": torch.rand(8, 64, dtype=dtype)},
        ),
        "softmax": (lambda x: x.softmax(-1), lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(), x),
        "log-softmax": (lambda x: x.log_softmax(-1), lambda x: x - x.logsumexp(-1, keepdim=True), x),
        "gelu": (lambda x: F.gelu(x), lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2, x),
        "silu": (lambda x: F.silu(x), lambda x: x * x.sigmoid(), x),
        "glu": (lambda x: F.glu(x), lambda x: x.unflatten(1, (2, -1))[:, 0] * x.chunk(2, 1)[1].sigmoid(), x),
        "linear": (
            lambda x, w, b: F.linear(x, w, b),
            lambda x, w, b: torch.einsum("ri,oi->ro", x, w) + b,
            x | {"w": normal(32, 64), "b": normal(32)},
        ),
        "embedding": (
            lambda table, ids: F.embedding(ids, table),
            lambda table, ids: table[ids],
            {"table": normal(128, 64), "ids": torch.randint(128, (32,))},
        ),
        "conv1d": (
            lambda x, w: F.conv1d(x, w),
            lambda x, w: torch.einsum("bitk,oik->bot", x.unfold(2, w.shape[2], 1), w),
            {"x": normal(2, 16, 64), "w": normal(32, 16, 3)},
        ),
        "cosine": (
            lambda x, y: F.cosine_similarity(x, y, eps=0),
            lambda x, y: (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1)),
            x | {"y": normal(8, 64)},
        ),
        "batch-norm": (
            lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
            lambda x, w, b: normalized(x, 0) * w + b,
            weighted,
        ),
        "softplus": (lambda x: F.softplus(x), lambda x: torch.logaddexp(x, torch.zeros_like(x)), x),
        "mish": (lambda x: F.mish(x), lambda x: x * F.softplus(x).tanh(), x),
        "huber": (
            lambda x, y: F.huber_loss(x, y),
            lambda x, y: torch.where((x - y).abs() < 1, (x - y).square() / 2, (x - y).abs() - 0.5).mean(),
            x | {"y": normal(8, 64)},
        ),
        "average-pool": (
            lambda x: F.avg_pool1d(x, 3, 1),
            lambda x: x.unfold(2, 3, 1).mean(-1),
            {"x": normal(2, 16, 64)},
        ),
        "deviation": (
            lambda x: x.std(-1),
            lambda x: ((x - x.mean(-1, keepdim=True)).square().sum(-1) / (x.shape[-1] - 1)).sqrt(),
            x,
        ),
        "kitchen-rope": twins(
            "apply_rope", xq=fixed(2, 4, 32, 64), xk=fixed(2, 4, 32, 64), freqs_cis=plain(1, 1, 32, 32, 2, 2)
        ),
        "kitchen-rope1": twins("apply_rope1", x=fixed(2, 4, 32, 64), freqs_cis=plain(1, 1, 32, 32, 2, 2)),
        "kitchen-adaln": twins("adaln", x=fixed(2, 32, 64), scale=fixed(2, 1, 64), shift=fixed(2, 1, 64)),
        "kitchen-quantize-fp8": twins("quantize_per_tensor_fp8", x=fixed(32, 64), scale=torch.tensor(0.02)),
        "kitchen-dequantize-fp8": twins(
            "dequantize_per_tensor_fp8", x=plain(32, 64).to(torch.float8_e4m3fn), scale=torch.tensor(0.02)
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--dtype", action="append")
    parser.add_argument("--case", action="append")
    parser.add_argument("--bare", action="store_true")
    parser.add_argument("--output", type=Path, help="keep each report here")
    arguments, greens = parser.parse_args(), []
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    for dtype in arguments.dtype or ("bfloat16", "float32"):
        torch.manual_seed(0)
        listed = kernels(getattr(torch, dtype))
        for name in arguments.names or listed:
            (function, reference, example), started = listed[name], time.monotonic()
            function = guarded(function) if name in BUGGY and not arguments.bare else function
            loses = LOSES.get((name, dtype), 0) if torch.cuda.is_available() and not arguments.bare else 0
            report = kernelwatch.check(
                function, reference=reference, example=example, loses=loses, cases=arguments.case
            )
            greens.append(bool(report))
            if arguments.output:
                (arguments.output / f"{name}-{dtype}.json").write_bytes(report.to_bytes())
            said = str(report).partition("\n")[0]
            print(f"== {name} in {dtype}, {time.monotonic() - started:.0f} s: {said}", flush=True)
    return not all(greens)


if __name__ == "__main__":
    sys.exit(main())
