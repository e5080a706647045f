"""The FP4 GEMM on a card that has FP4 units, played by the CPU. comfy-kitchen's own layer and fallback are real."""

import logging
from pkgutil import resolve_name
from types import SimpleNamespace

import comfy_kitchen
import pytest
import torch

from kernelwatch.calls.making.stage import Stage
from kernelwatch.calls.making.witness import KernelFaultError
from kernelwatch.kernels.nvfp4 import gemm_slot, portable, ring
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

CPU = torch.device("cpu")
CASES = {case.id: case for case in all_cases(Settings(), "nvfp4")}
RING, SLOT = "nvfp4.quantize_into/ring/attn_qkv_proj", "nvfp4.gemm/ring/attn_qkv_proj"
WRONG = ["drops_the_last_columns", "gains", "rounds_to_fp8", "gains_a_little"]


def sums(a, b, a_scales, b_scales, bug=None):
    """Of the codes times their block scales, decoded by comfy-kitchen and not by the oracle's code."""
    one = torch.ones(())
    a, b = (comfy_kitchen.dequantize_nvfp4(*each, torch.float32) for each in ((a, one, a_scales), (b, one, b_scales)))
    if bug == "drops_the_last_columns":
        a[:, -16:] = 0
    if bug == "sums_by_shape":
        parts = 2 if len(a) > 256 else 7
        return sum((x @ y.T) * (1 + 2**-20 * parts) for x, y in zip(a.chunk(parts, 1), b.chunk(parts, 1), strict=True))
    product = a @ b.T * {"gains": 1.025, "gains_a_little": 1.004}.get(bug, 1)
    if bug == "rounds_to_fp8":
        step = product.abs().max() / 448
        return (product / step).to(torch.float8_e4m3fn).float() * step
    return product


def fp4_gemm(bug=None, is_affected=lambda rows: True):
    def scaled_mm(a, b, tensor_scale_a, tensor_scale_b, block_scale_a, block_scale_b, bias=None, out_dtype=None):
        acting = bug if is_affected(len(a)) else None
        if acting == "raises":
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
        product = sums(a, b, block_scale_a, block_scale_b, acting) * (tensor_scale_a * tensor_scale_b)
        if acting == "one_element":
            product[len(a) // 2, 3] += product.std() / 10
        return product.to(out_dtype)

    return scaled_mm


@pytest.fixture(autouse=True)
def blackwell(monkeypatch):
    monkeypatch.setattr(ring, "has_fp4_units", lambda device: True)
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm())


def judged(case_id=RING, function=portable.quantize_into, **spec):
    """With the model's 5376 features, of which 16 are a small share."""
    case = CASES[case_id].variant("small", {"rows": 300, "features": (5376, 128), "capacity": 128} | spec)
    subject = resolve_name(case.subject)(Trial(case, CPU, function_of=lambda op: portable.quantize_into), function)
    stage = Stage(subject, subject.inputs(Draw(case, CPU)))
    subject.judge(stage.originals, stage.run())
    return subject.trial


def failed(trial):
    return {gate.name.partition(":")[0] for gate in trial.gates if not gate.passed}


@pytest.mark.parametrize("bug", [None, "sums_by_shape"])
def test_a_right_gemm_is_green_in_whatever_order_it_sums(monkeypatch, bug):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm(bug))
    trial = judged()
    assert (failed(trial), trial.figures["fp4_gemm"]) == (set(), "run")
    assert bug is None or not all(chunk["equal"] for chunk in trial.figures["chunks"])


@pytest.mark.parametrize("bug", WRONG)
def test_a_gemm_that_is_wrong_alike_on_both_paths_is_red(monkeypatch, bug):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm(bug))
    assert failed(judged()) >= {"the ring's GEMM", "the whole tensor's GEMM"}


def test_a_gemm_that_is_wrong_only_on_the_whole_tensor_is_named(monkeypatch):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm("gains", lambda rows: rows > 128))
    assert failed(judged()) == {"the whole tensor's GEMM", "whole-tensor output"}


def test_one_wrong_element_is_found_in_a_row_that_is_not_sampled(monkeypatch):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm("one_element"))
    trial = judged(rows=4096, features=(256, 128), capacity=4096)
    assert {(gate.name, gate.where) for gate in trial.gates if not gate.passed} == {
        (f"the {path}'s GEMM: worst element of any row", "row 2048") for path in ("ring", "whole tensor")
    }


@pytest.mark.parametrize("bug", [None, *WRONG])
def test_the_slots_gemm_is_held_to_the_oracle_and_may_apply_alpha_afterwards(monkeypatch, bug):
    class Unfused(ring.ComfyFp4Gemm):
        def bind(self, scale, dtype):
            def multiply(qdata, scales, out):
                product = sums(qdata, self.weight.qdata, scales, self.weight.block_scales, bug)
                out.copy_(product[: len(out)]).mul_((scale * self.weight.scale).reshape(1))

            return multiply

    monkeypatch.setattr(gemm_slot, "_sm120", lambda: SimpleNamespace(Sm120Gemm=lambda kind, weight: kind(weight)))
    assert failed(judged(SLOT, Unfused)) == ({"the ring's GEMM", "whole-tensor output"} if bug else set())


def test_a_silent_fallback_is_red_and_the_log_says_why(monkeypatch, caplog):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm("raises", lambda rows: rows > 128))
    with caplog.at_level(logging.WARNING):
        first = next(gate for gate in judged().gates if not gate.passed)
    assert ("dequantized, on a card with FP4 units" in first.name, first.fault) == (True, "exception")
    assert "CUBLAS_STATUS_NOT_SUPPORTED" in caplog.text


def test_a_gemm_that_never_works_fails_the_ring(monkeypatch):
    monkeypatch.setattr(comfy_kitchen, "scaled_mm_nvfp4", fp4_gemm("raises"))
    with pytest.raises(KernelFaultError, match="CUBLAS_STATUS_NOT_SUPPORTED"):
        judged()


@pytest.mark.parametrize("factor", [1, 1.015])
def test_with_no_fp4_units_dequantizing_is_right_and_is_judged_too(monkeypatch, factor):
    right = comfy_kitchen.dequantize_nvfp4
    monkeypatch.setattr(ring, "has_fp4_units", lambda device: False)
    monkeypatch.setattr(comfy_kitchen, "dequantize_nvfp4", lambda *arguments: right(*arguments) * factor)
    trial = judged()
    assert ("the ring's GEMM" in failed(trial), trial.passed) == (factor > 1, factor == 1)
    assert trial.figures["fp4_gemm"] == "not run"
