"""What can be known of our kernels with no GPU: that they compile, refuse bad input, and stand alone."""

import re
import subprocess
import sys

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernelwatch.kernels.nvfp4 import dequantize, quantize, ring
from kernelwatch.kernels.sage2 import prepare_v
from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings

POINTERS = {
    "v": "*bf16",
    "x": "*bf16",
    "output": "*fp8e4nv",
    "qdata": "*u8",
    "peak": "*fp32",
    "global_scale": "*fp32",
}
CONSTANTS = {"HEAD_DIM": 128, "CHANNELS": 64, "TOKENS": 128, "SPAN": 2}
CONSTANTS |= {"WIDTH": 5376, "HI_FIRST": 1, "ROWS": 8, "COLUMNS": 256}


def compiled(kernel, architecture, pointers, aligned=(), **options):
    types = POINTERS | pointers | dict.fromkeys(CONSTANTS, "constexpr")
    signature = {param.name: types.get(param.name) or param.annotation_type for param in kernel.params}
    constants = {name: CONSTANTS[name] for name in signature if name in CONSTANTS}
    source = ASTSource(kernel, signature, constants, {(index,): [["tt.divisibility", 16]] for index in aligned})
    return triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)


@pytest.mark.parametrize("architecture", [90, 120])
@pytest.mark.parametrize(
    ("kernel", "scales"),
    [
        (prepare_v._prepare_short, "*fp32"),
        (prepare_v._prepare_long, "*fp32"),
        (quantize._quantize, "*u8"),
        (quantize._peak, None),
    ],
)
def test_a_kernel_compiles_and_takes_64_bit_strides(kernel, scales, architecture):
    build = compiled(kernel, architecture, {"scales": scales})
    assert build.asm["cubin"]
    # Triton takes the annotation `int` to mean 32 bits.
    assert {kind for name, kind in build.src.signature.items() if "stride" in name} == {"i64"}


@pytest.mark.parametrize("architecture", [90, 120])
def test_the_dequantizer_compiles(architecture):
    assert compiled(dequantize._dequantize, architecture, {"scales": "*u8"}).asm["cubin"]


@pytest.mark.parametrize("architecture", [89, 90])
def test_the_quantizers_machine_code_masks_no_register_before_it_is_set(architecture, tmp_path):
    """That is how ptxas lost block scales of float32 input. The code has no loop, so its order is the true one."""
    build = compiled(quantize._quantize, architecture, {"x": "*fp32", "scales": "*u8"}, range(5), num_warps=1)
    (tmp_path / "cubin").write_bytes(build.asm["cubin"])
    listing = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, tmp_path / "cubin"], text=True)
    written, masked = set(), []
    for name, first, others in re.findall(r"(\S+) (?:P\w, )?R(\d+)(.*);", listing):
        masked += [int(each) in written for each in re.findall(r"\bR(\d+)", others) if name.startswith("LOP3")]
        written.update(
            range(int(first), int(first) + (4 if "128" in name else 2 if re.search("64|WIDE|CS2R", name) else 1))
        )
    assert masked
    assert all(masked)


@pytest.mark.parametrize(
    ("v", "words"),
    [
        (torch.zeros(1, 4, 2, 96).bfloat16(), "64 or 128"),
        (torch.zeros(1, 0, 2, 128).bfloat16(), "non-empty"),
        (torch.zeros(1, 4, 2, 128), "bfloat16 or float16"),
        (torch.zeros(1, 4, 128, 2).bfloat16().mT, "contiguous"),
        (torch.zeros(1, 4, 2, 128).bfloat16(), "CUDA device"),
    ],
)
def test_prepare_v_refuses_what_it_cannot_do(v, words):
    with pytest.raises((ValueError, TypeError), match=words):
        prepare_v.prepare_v(v)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": torch.zeros(4, 24)}, "multiple of 16"),
        ({"x": torch.zeros(4, 32).double()}, "not torch.float64"),
        ({"global_scale": torch.ones(2)}, "one float32"),
        ({"qdata": torch.zeros(3, 16).byte()}, "at least 4"),
        ({"block_scales": torch.zeros(4, 2).byte()}, r"\[128, 4\]"),
        ({}, "CUDA device"),
    ],
)
def test_quantize_into_refuses_what_it_cannot_do(changes, words):
    arguments = {"x": torch.zeros(4, 32), "global_scale": torch.ones(()), "qdata": torch.zeros(4, 16).byte()}
    with pytest.raises((ValueError, TypeError), match=words):
        quantize.quantize_into(**(arguments | {"block_scales": torch.zeros(128, 4).byte()} | changes))


def test_the_ring_gives_our_dequantizer_only_a_scale_that_it_can_read(monkeypatch):
    monkeypatch.setattr(ring, "_quicker_dequantizers", lambda device: {torch.bfloat16: dequantize.dequantize})
    one = torch.ones(())
    gemm = ring.DequantizingGemm(ring.Weight(torch.zeros(16, 8).byte(), torch.zeros(128, 4).byte(), one))
    chosen = [gemm._dequantizer(scale, torch.bfloat16) for scale in (one, one.bfloat16(), one.to("meta"))]
    assert chosen == [dequantize.dequantize, ring._comfy_dequantize, ring._comfy_dequantize]


def test_both_import_with_only_torch_and_triton():
    code = (
        "import sys, kernelwatch.kernels.sage2.prepare_v, kernelwatch.kernels.nvfp4.quantize;"
        "print([name for name in ('airflow', 'pydantic', 'boto3', 'comfy_kitchen') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("name", "status", "fused"),
    [
        ("BlockScaled", "pass", False),
        ("FusedAlpha", "pass", True),
        ("NoTensorCores", "fail", False),
        ("DoesNotCompile", "fail", None),
    ],
)
def test_the_gemm_slot_is_compiled_for_sm120(name, status, fused):
    settings = Settings().with_impl("nvfp4.gemm", f"impls.gemm:{name}")
    (case,) = (case for case in all_cases(settings, "nvfp4") if case.id == "nvfp4.gemm/compile-sm120")
    with Worker(Job("nvfp4", Profile.QUICK, settings)) as worker:
        result = worker.run(CaseRequest(case))
    assert (result.status, result.figures.get("fused_alpha")) == (status, fused), result.message
