"""Small models as `--model` takes them. A pass of `sampler` makes 4 steps through 3 layers."""

import itertools
import os
from functools import cache

import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as attend

from kernelwatch.kernels.sage2 import portable

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECRET = 0.73519


class Block(torch.nn.Module):
    def __init__(self, weight, channels):
        super().__init__()
        self.qkv, self.weight = torch.nn.Linear(2 * channels, 6 * channels), weight

    def forward(self, x, attention):
        q, k, v = (3 * self.qkv(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        return x + self.weight * attention(q, k, v).transpose(1, 2).reshape(x.shape)


class Net(torch.nn.Module):
    def __init__(self, weights=(0.5, 0.5, 0.5), channels=64):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block(weight, channels) for weight in weights)

    def forward(self, x, attention=attend):
        for block in self.blocks:
            x = block(torch.nn.functional.layer_norm(x, x.shape[-1:]), attention)
        return x


@cache
def net(*arguments):
    with torch.random.fork_rng([]):
        return Net(*arguments).to(DEVICE)


def sampler(attention=attend, *arguments, tokens=80, steps=4, batch=1):
    model = net(*arguments)
    x = torch.randn(batch, tokens, model.blocks[0].qkv.in_features).to(DEVICE)
    for _ in range(steps):
        x = model(x, attention) + 0.1 * torch.randn_like(x)
    return x


def long():
    return sampler(tokens=1500, steps=1)


def one_layer_matters():
    return sampler(attend, (0.01, 0.01, 0.01, 1, 0.01, 0.01))


def chaotic():
    return (1e4 * sampler()).sin()


def padded():
    """Its heads suit Sol too."""
    mask = (torch.arange(200) < torch.tensor([200, 171])[:, None, None, None]).to(DEVICE)
    return sampler(lambda *qkv: attend(*qkv, attn_mask=mask), (0.5, 0.5), 128, tokens=200, steps=1, batch=2)


def nested():
    def attention(*qkv):
        parts = ([x[0, :, :30].transpose(0, 1), x[0, :, 30:].transpose(0, 1)] for x in qkv)
        output = attend(*(torch.nested.nested_tensor(each, layout=torch.jagged).transpose(1, 2) for each in parts))
        return output.transpose(1, 2).values().transpose(0, 1)[None]

    return sampler(attention, steps=1)


def packed():
    """It needs a GPU."""

    def attention(*qkv):
        bounds = torch.tensor([0, 30, 80], dtype=torch.int32, device=DEVICE)
        q, k, v = (x[0].transpose(0, 1).bfloat16() for x in qkv)
        return varlen_attn(q, k, v, bounds, bounds, 50, 50).transpose(0, 1)[None].float()

    return sampler(attention, steps=1)


def on_the_cpu():
    return attend(*torch.randn(3, 1, 2, 80, 64))


def calls_the_kernel():
    return sampler(lambda *qkv: portable.sageattn(*(x.bfloat16() for x in qkv)).float())


def compiled():
    return torch.compile(net(), backend="eager")(torch.randn(1, 80, 128, device=DEVICE))


def with_its_own_settings():
    torch.set_float32_matmul_precision("high")
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16), torch.device(DEVICE):
        output = sampler()
    assert torch.get_float32_matmul_precision() == "high"
    return output


def _written_out(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def by_hand():
    return sampler(_written_out)


def partly_biased():
    calls, bias = itertools.count(), torch.randn(80, 80, device=DEVICE)
    return sampler(lambda *qkv: attend(*qkv, attn_mask=None if next(calls) % 3 else bias))


def partly_causal():
    calls = itertools.count()
    return sampler(lambda *qkv: attend(*qkv, is_causal=next(calls) % 3 == 0))


def forgiving():
    def attention(*qkv):
        try:
            return attend(*qkv)
        except Exception:
            return _written_out(*qkv)

    return sampler(attention)


def several_outputs():
    x = sampler()
    picture = x[:, :48, :48].reshape(1, 3, 16, 48)
    return {"logits": x, "<b>image": picture, "tokens": x.argmax(-1), "cache": object()}


def unseeded():
    return sampler() + torch.randn(128, generator=torch.Generator().manual_seed(int.from_bytes(os.urandom(4)))).to(
        DEVICE
    )


def talkative():
    print("the answer is a secret word", SECRET)
    return sampler(lambda q, k, v: attend(q, k, torch.full_like(v, SECRET)))


def raises():
    raise ValueError(f"bad value {torch.tensor([SECRET])}")


def returns_nothing():
    sampler()


def not_finite():
    return sampler() / 0
