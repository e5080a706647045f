"""Users' own tensors, on the cases that otherwise need the nightly's sizes."""

from pathlib import Path

import pytest
import torch
from comfy_kitchen.tensor import QuantizedTensor
from safetensors.torch import load_file, save_file

import kernelwatch
import tiny_models
from kernelwatch.support.errors import UsageError
from one_case import run


def save_qkv(shape, dtype=torch.bfloat16, names="qkv"):
    torch.manual_seed(0)
    save_file({name: torch.randn(shape).bfloat16().to(dtype) for name in names}, "qkv.safetensors")


@pytest.mark.parametrize("case_id", ["sage2.attention/full", "sage2.prepare_v/captured"])
def test_captured_qkv_gives_one_result_however_it_was_saved(case_id):
    hashes = set()
    for shape, dtype in (((1, 200, 2, 128), torch.bfloat16), ((200, 2, 128), torch.float32)):
        save_qkv(shape, dtype)
        result = run(case_id, qkv_file="qkv.safetensors")
        assert result.status == "pass", result.message
        hashes.add(result.output_hash)
    assert len(hashes) == 1


@pytest.mark.parametrize("case_id", ["sage2.prepare_v/captured", "sol.attention/full/int8-off/all-exact"])
def test_a_result_names_the_contents_of_its_file_and_not_the_file(case_id):
    def data(tokens, dtype):
        save_qkv((tokens, 1, 128), dtype)
        options = {"conditioning_tokens": 9} if case_id.startswith("sol") else {}
        return run(case_id, qkv_file="qkv.safetensors", **options).data

    assert data(70, torch.bfloat16) == data(70, torch.float32) != data(71, torch.bfloat16)


def test_sol_holds_captured_inputs_only_to_a_budget_that_the_user_set():
    save_qkv((1, 600, 1, 128))  # Noise has no structure for a sparse kernel to use.
    case, options = (
        "sol.attention/full/int8-off/sink-off/tau-1",
        {"qkv_file": "qkv.safetensors", "conditioning_tokens": 70},
    )
    assert run(case, **options).status == "pass"
    result = run(case, **options, error_budget=0.15)
    assert result.status == "fail"
    assert "video: error against exact attention" in result.message
    assert result.figures["vs_exact"].keys() == {"conditioning", "video", "all"}
    assert result.figures["vs_sage2"].startswith("not run")


@pytest.mark.parametrize(
    ("shape", "names", "words"),
    [
        ((1, 9, 2, 128), "qk", "no tensor 'v'"),
        ((1, 9, 2, 64), "qkv", "must all be"),
        ((1, 2, 300, 128), "qkv", "tokens before heads"),
    ],
)
def test_a_capture_of_the_wrong_form_is_refused(shape, names, words):
    save_qkv(shape, names=names)
    with pytest.raises(UsageError, match=words):
        run("sage2.attention/full", qkv_file="qkv.safetensors")


def test_a_capture_with_nan_is_no_failure_of_the_kernel():
    save_file({name: torch.full((9, 1, 128), torch.nan) for name in "qkv"}, "qkv.safetensors")
    with pytest.raises(UsageError, match="holds NaN"):
        run("sage2.attention/full", qkv_file="qkv.safetensors")


def test_a_comfy_checkpoint_and_activations_replace_the_synthetic_ones():
    torch.manual_seed(0)
    weight = QuantizedTensor.from_float(torch.randn(192, 256).bfloat16(), "TensorCoreNVFP4Layout")
    save_file(weight.state_dict("model.diffusion_model.blocks.3.attn.out_proj.weight"), "model.safetensors")
    save_file({"attn_out_proj": torch.randn(1, 200, 256)}, "x.safetensors")
    options = {
        "checkpoint": "model.safetensors",
        "activations_file": "x.safetensors",
        "linears": ["attn_out_proj"],
        "capacity": 128,
    }
    result = run("nvfp4.quantize_into/ring/attn_out_proj", block_index=3, **options)
    assert result.status == "pass", result.message
    assert (result.figures["mnk"], result.figures["fp4_gemm"]) == ([200, 192, 256], "not run")
    assert [chunk["rows"] for chunk in result.figures["chunks"]] == [128, 72]
    with pytest.raises(UsageError, match="check block_index"):
        run("nvfp4.quantize_into/ring/attn_out_proj", **options)


@pytest.mark.parametrize(("function", "status"), [("quantize_into", "pass"), ("into_ties_away_from_zero", "fail")])
def test_one_token_far_larger_than_the_rest_fails_only_a_wrong_quantizer(function, status):
    torch.manual_seed(0)
    weight, x = (
        QuantizedTensor.from_float(torch.randn(192, 256).bfloat16(), "TensorCoreNVFP4Layout"),
        torch.randn(200, 256),
    )
    x[77] *= 30
    save_file(weight.state_dict("blocks.24.attn.out_proj.weight"), "model.safetensors")
    save_file({"attn_out_proj": x}, "x.safetensors")
    files = {"checkpoint": "model.safetensors", "activations_file": "x.safetensors"}
    options = {"linears": ["attn_out_proj"], "capacity": 128, "impl": {"quantize_into": f"impls.nvfp4:{function}"}}
    assert run("nvfp4.quantize_into/ring/attn_out_proj", **files, **options).status == status


def test_a_capture_of_one_block_and_step_feeds_the_sweep():
    with kernelwatch.capture("all"):
        tiny_models.sampler(tiny_models.attend, (0.5, 0.5), 128, tokens=200, steps=2)
    with pytest.raises(UsageError, match="holds 4 calls; capture one with --only"):
        run("sage2.attention/full", qkv_file="all")
    with kernelwatch.capture("one", only="blocks.1@1"):
        tiny_models.sampler(tiny_models.attend, (0.5, 0.5), 128, tokens=200, steps=2)
    saved = load_file(next(Path("one").glob("*/tensors.safetensors")))
    save_file({name: saved[f"main/{name}"].transpose(1, 2).contiguous() for name in "qkv"}, "by-hand.safetensors")
    captured, by_hand = (
        run("sol.attention/full/int8-off/sink-exact_kv/tau-1", qkv_file=file, conditioning_tokens=64)
        for file in ("one", "by-hand.safetensors")
    )
    assert (captured.status, captured.output_hash) == ("pass", by_hand.output_hash)
