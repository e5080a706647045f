"""Capture and replay on a GPU."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import kernelwatch
import model_calls
from kernelwatch.calls.workloads.folder import read_folder

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("slot", "made", "function"),
    [
        ("sage2.attention", model_calls.attention, "sageattention:sageattn"),
        ("sage2.prepare_v", model_calls.prepare_v, "kernelwatch.kernels.sage2.prepare_v:prepare_v"),
        ("flashkda.fwd", model_calls.kda, "flash_kda:fwd"),
        ("sol.attention", model_calls.sol, "sol_kernel:sol_attn"),
        ("nvfp4.quantize", model_calls.quantize, "comfy_kitchen:quantize_nvfp4"),
    ],
)
def test_a_call_of_the_real_kernel_replays_to_the_same_bits(slot, made, function):
    pytest.importorskip(function.partition(":")[0])
    captured, replayed = model_calls.made_and_replayed(slot, made, function, "cuda")
    assert captured == replayed


def test_pytorchs_attention_keeps_its_bits_and_a_graph_is_left_out():
    q, k, v = (x.cuda() for x in model_calls.qkv(500))
    plain, graph = scaled_dot_product_attention(q, k, v), torch.cuda.CUDAGraph()
    with kernelwatch.capture("saved"):
        eager = scaled_dot_product_attention(q, k, v)
        with torch.cuda.graph(graph):
            replayed = scaled_dot_product_attention(q, k, v)
    graph.replay()
    assert torch.equal(plain, eager)
    assert torch.equal(plain, replayed)
    workload = read_folder(Path("saved"))
    assert len(workload.calls) == 1
    assert ["CUDA graph" in each.reason for each in workload.left_out] == [True]


def test_a_warm_call_is_a_series_of_its_own():
    Path("kernelwatch.toml").write_text('workloads = ["shapes.toml"]\ntiming.warm = true\n')
    Path("shapes.toml").write_text('[[calls]]\nslot = "sage2.prepare_v"\nname = "v"\nshapes.v = [1, 4096, 8, 128]\n')
    report = kernelwatch.check("sage2", cases=["*/workload/*"])
    assert report
    methods = {case.id.rpartition("/")[2]: case.result.timing.method for _, case in report.cases()}
    assert {name: method.endswith("-warm") for name, method in methods.items()} == {"v": False, "v+warm": True}
