"""What a worker does only on a GPU: streams, graphs, device time, and a device that is lost."""

import subprocess
import sys

import pytest
import torch

import kernelwatch
from kernelwatch.cli import execute
from kernelwatch.results import CheckResult
from kernelwatch.support.sanitizer import find_sanitizer

pytestmark = pytest.mark.gpu


def outcomes(report):
    return {case.id.partition("/")[2]: case for _, case in report.cases()}


@pytest.mark.parametrize("slot", ["sage2.prepare_v", "nvfp4.quantize_into"])
def test_our_kernel_passes_every_small_case_though_the_caller_uses_cuda(slot):
    torch.zeros(1, device="cuda")
    report = kernelwatch.check(slot.partition(".")[0], cases=[f"{slot}/*"])
    assert report
    assert report.checks[0].stand_ins == []
    cases = outcomes(report)
    assert [cases[f"execution/{mode}"].status for mode in ("side-stream", "graph")] == ["pass", "pass"]
    timing = cases["launch-bound"].result.timing
    assert timing.method in ("graph-1", "queued-1")
    assert timing.peak_bytes is not None


@pytest.mark.parametrize(("trouble", "fault"), [("illegal_access", "crash"), ("says_illegal", "exception")])
def test_a_crash_is_a_lost_device_and_costs_one_case(trouble, fault):
    cases = ["*prepare_v/length/3[23]", "*prepare_v/length/63"]
    report = kernelwatch.check("sage2", cases=cases, impl={"sage2.prepare_v": f"impls.on_gpu:{trouble}"})
    assert [(case.status, case.faults) for _, case in report.cases()] == [("pass", []), ("fail", [fault]), ("pass", [])]


def test_a_function_that_ignores_the_current_stream_is_wrong():
    impl = {"sage2.prepare_v": "impls.on_gpu:ignores_the_stream"}
    cases = outcomes(kernelwatch.check("sage2", cases=["*prepare_v/ragged", "*prepare_v/*/side-stream"], impl=impl))
    assert (cases["ragged"].status, cases["execution/side-stream"].status) == ("pass", "fail")


@pytest.mark.skipif(not find_sanitizer(), reason="needs compute-sanitizer")
@pytest.mark.parametrize("slot", ["sage2.prepare_v", "nvfp4.quantize_into"])
def test_only_the_sanitizer_sees_a_stray_read(tmp_path, slot):
    kernel, name = slot.split(".")
    arguments = ["check", kernel, "--profile", "nightly", "--impl", f"{slot}=impls.on_gpu:{name}_reading_past"]
    cases = ["--case", f"{slot}/sanitizer/usual", "--case", f"{slot}/execution/guard-bands"]
    with pytest.raises(SystemExit, match="1"):
        execute([*arguments, *cases, "--output", "result.json", "--save", "saved"])
    results = CheckResult.from_bytes((tmp_path / "result.json").read_bytes(), "result.json").cases
    guarded, sanitized = sorted(results, key=lambda case: case.id)
    assert (guarded.status, sanitized.faults) == ("pass", ["out_of_bounds"])
    assert "Invalid __global__ read" in sanitized.message
    assert "_read_just_past" in sanitized.message
    assert subprocess.run([sys.executable, f"{sanitized.saved}/repro.py"]).returncode == 1


def test_a_refused_capture_does_not_spoil_the_next_case():
    def reads_back(x, ids):
        return x[ids] if ids.max().item() < len(x) else None

    def example():
        return {"x": torch.randn(64, 16, device="cuda"), "ids": torch.randint(64, (8,), device="cuda")}

    cases = ["*/execution/graph", "*/in-a-row/after-nan"]
    report = kernelwatch.check(reads_back, reference=lambda x, ids: x[ids], example=example, cases=cases)
    assert {name: case.status for name, case in outcomes(report).items()} == {
        "execution/graph": "not_run",
        "in-a-row/after-nan": "pass",
    }


def test_a_reference_may_answer_on_the_cpu():
    example = {"x": torch.randn(8, 64)}
    assert kernelwatch.check(lambda x: x * 2, reference=lambda x: 2 * x.cpu(), example=example, cases=["*/example"])


def test_noise_in_a_long_contiguous_call_is_not_excused():
    pytest.importorskip("sageattention")
    impl = {"sage2.attention": "impls.on_gpu:noisy_when_long"}
    found = outcomes(kernelwatch.check("sage2", profile="nightly", cases=["sage2.attention/length/*"], impl=impl))
    assert [name for name, case in found.items() if case.status.is_red] == ["length/200704"]


def test_a_call_whose_indices_the_reference_refuses_is_not_made():
    example = {"x": torch.randn(8, 64), "index": torch.randint(64, (8, 64)), "dim": 1}
    cases = ["*/options/other-dim", "*/in-a-row/kept"]
    report = kernelwatch.check(
        lambda x, index, dim: x.take_along_dim(index, dim),
        reference=lambda x, index, dim: x.gather(dim, index),
        example=example,
        cases=cases,
    )
    assert (bool(report), outcomes(report)["options/other-dim"].status) == (True, "not_run")
