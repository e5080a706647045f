"""Calls of each slot, as a model would make them. Each yields the outputs of its calls, by their names in the slot."""

from pkgutil import resolve_name

import torch

import kernelwatch
from kernelwatch.worker.fingerprint import fingerprint


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def qkv(tokens=70, heads=2, channels=64, dtype=torch.bfloat16):
    return [normal(1, heads, tokens, channels, dtype=dtype) for _ in "qkv"]


def attention(function):
    yield {"output": function(*normal(2, 130, 3, 2, 64).unbind(2), tensor_layout="NHD", is_causal=True)}
    yield {"output": function(normal(1, 4, 33, 96), *qkv(200, 2, 96)[1:], sm_scale=0.07)}


def prepare_v(function):
    yield dict(zip(("fp8", "scale"), function(normal(1, 100, 3, 2, 128)[:, :, 2]), strict=True))


def kda(function):
    for bounds, state_type in (([0, 150], torch.bfloat16), ([0, 17, 17, 150], torch.float32)):
        q, k, v, g = (normal(1, 150, 2, 128) for _ in range(4))
        state = normal(len(bounds) - 1, 2, 128, 128, dtype=state_type)
        outputs = {"out": torch.empty_like(v), "final_state": torch.empty_like(state)}
        function(
            *(q, k, v, g, normal(1, 150, 2), 0.1, outputs["out"]),
            A_log=torch.rand(2),
            dt_bias=torch.rand(2, 128) - 4,
            lower_bound=-4.0,
            initial_state=state,
            final_state=outputs["final_state"],
            cu_seqlens=torch.tensor(bounds) if len(bounds) > 2 else None,
        )
        yield outputs


def sol(function):
    q, k, v = normal(1, 600, 3, 2, 128).unbind(2)
    yield {"output": function(q, k, v, tau=0.8)}
    yield {"output": function(q, k, v, tau=0.3, sink_blocks=(0, 2), sink_q=(0, 1))}


def quantize(function):
    qdata, scales = function(normal(48, 64), torch.tensor(0.002), hi_first=False)
    yield {"qdata": qdata, "block_scales": scales}


def made_and_replayed(slot, calls, function, device="cpu", **keywords):
    """The hashes of the outputs while they were captured, and when a check made the saved calls."""
    torch.manual_seed(0)
    function = resolve_name(function)
    with kernelwatch.capture("saved"), torch.device(device):
        outputs = list(calls(function))
    report = kernelwatch.check(slot.partition(".")[0], cases=[f"{slot}/workload/*"], workloads=["saved"], **keywords)
    assert report, report
    return sorted(map(fingerprint, outputs)), sorted(case.result.output_hash for _, case in report.cases())
