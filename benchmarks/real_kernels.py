"""Functions, references and examples for `added_kernels.py`, as a user who knows of no bug would write them.

Each kernel is `NAME`, `NAME_reference` and `NAME_example`. $DTYPE is the examples' type.
"""

import os

import torch
import torch.nn.functional as F

DTYPE = getattr(torch, os.environ.get("DTYPE", "float32"))


def normal(*shape, gradient=True):
    return torch.randn(*shape, dtype=DTYPE, device="cuda", requires_grad=gradient)


def kl(prediction, target, log_target=False):
    from liger_kernel.ops.kl_div import LigerKLDivLossFunction

    return LigerKLDivLossFunction.apply(prediction, target, "batchmean", log_target)


def kl_reference(prediction, target, log_target=False):
    return F.kl_div(prediction, target, reduction="batchmean", log_target=log_target)


def kl_example():
    logits, others = normal(2, 8, 64, gradient=False)
    return {"prediction": logits.log_softmax(-1), "target": others.softmax(-1)}


def layer_norm(x, weight, bias, eps):
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    return LigerLayerNormFunction.apply(x, weight, bias, eps)


def layer_norm_reference(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def layer_norm_example():
    return {"x": normal(8, 64), "weight": normal(64), "bias": normal(64), "eps": 1e-5}


def cross_entropy(logits, target, reduction):
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

    return LigerCrossEntropyFunction.apply(logits, target, None, -100, 0.0, 0.0, reduction, None, False)[0]


def cross_entropy_reference(logits, target, reduction):
    return F.cross_entropy(logits, target, reduction=reduction)


def cross_entropy_example():
    return {"logits": normal(8, 128), "target": torch.randint(128, (8,), device="cuda"), "reduction": "mean"}


def conv(x, weight, bias):
    from fla.modules.convolution import causal_conv1d

    return causal_conv1d(x, weight, bias)[0]


def conv_reference(x, weight, bias):
    return F.conv1d(F.pad(x.mT, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight)).mT


def conv_example():
    return {"x": normal(2, 32, 64), "weight": normal(64, 4), "bias": normal(64)}


def decode(q, k, v, cu_seqlens):
    from fla.ops.attn.decoding import attn_decoding_one_step

    return attn_decoding_one_step(q, k, v, cu_seqlens=cu_seqlens)


def decode_reference(q, k, v, cu_seqlens):
    lengths, outputs = cu_seqlens.diff().tolist(), []
    for query, keys, values in zip(q[0], k[0].split(lengths), v[0].split(lengths), strict=True):
        weights = (torch.einsum("hd,thd->ht", query, keys) / q.shape[-1] ** 0.5).softmax(-1)
        outputs.append(torch.einsum("ht,thd->hd", weights, values))
    return torch.stack(outputs)[None]


def decode_example():
    q, k, v = (normal(1, tokens, 2, 64, gradient=False) for tokens in (2, 64, 64))
    return {"q": q, "k": k, "v": v, "cu_seqlens": torch.tensor([0, 32, 64], dtype=torch.int32, device="cuda")}
