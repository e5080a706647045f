"""The nightly on a card of 16 GB that also drives a display."""

from types import SimpleNamespace

import comfy_kitchen
import pytest
import torch

from kernelwatch.calls.making import closeness
from kernelwatch.kernels.nvfp4 import layout
from kernelwatch.ops.registry import all_kernels
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError, Trial
from memory_use import peak_gib

CARD_GIB = 15.5
ROOM_GIB = 10.5  # The rest is for a display, CUDA's context, and the gaps between allocations.
CASES = {case.id: case for kernel in all_kernels() for case in all_cases(Settings(), kernel)}


def attention(q, k, v, **keywords):
    scratch = [torch.empty_like(q) for _ in range(3)]
    return torch.empty_like(scratch[0])


def prepare_v(v):
    batch, tokens, heads, channels = v.shape
    fp8 = v.new_empty(batch, channels, heads, tokens + -tokens % 64, dtype=torch.float8_e4m3fn)
    return fp8, v.new_empty(batch, heads, channels, dtype=torch.float32)


def quantize(x, scale, **keywords):
    rows, columns = (size + -size % 16 for size in x.shape)
    scales = x.new_empty(layout.scales_shape(rows, columns), dtype=torch.float8_e4m3fn)
    return x.new_empty(rows, columns // 2, dtype=torch.uint8), scales


def in_place(*arguments, **keywords):
    pass


@pytest.mark.parametrize(
    ("case_id", "function"),
    [
        ("sage2.attention/full", attention),
        ("sage2.prepare_v/length/37810", prepare_v),
        ("sage2.prepare_v/counts/batch-past-grid", prepare_v),
        ("sol.attention/full/int8-off/all-exact", attention),
        ("sol.attention/full/int8-off/sink-exact_kv_and_rows/tau-0", attention),
        ("flashkda.fwd/many-short-sequences", in_place),
        ("nvfp4.quantize/full/37810x7168", quantize),
        ("nvfp4.quantize/large/past-2e31", quantize),
        ("nvfp4.quantize_into/ring/mlp_fc1", in_place),
    ],
)
def test_the_largest_case_of_each_kind_fits(monkeypatch, case_id, function):
    monkeypatch.setattr(comfy_kitchen, "quantize_nvfp4", quantize)
    monkeypatch.setattr(
        comfy_kitchen, "dequantize_nvfp4", lambda data, *rest: data.new_empty(len(data), 2 * data.shape[1]).to(rest[2])
    )
    case = CASES[case_id]
    assert case.memory_gib <= CARD_GIB
    assert 2 < peak_gib(case, function, Settings().options(case_id.partition(".")[0])) < (case.memory_gib or ROOM_GIB)


def not_run(monkeypatch, total_gib, fraction=1.0):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=total_gib * 2**30))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fraction)
    reasons = {}
    for case in CASES.values():
        try:
            Subject.require(Trial(case, torch.device("cuda")))
        except NotRunError as reason:
            reasons[case.id] = (reason.skip, str(reason))
    return reasons


def test_only_cases_whose_own_tensors_are_too_large_are_not_run_and_they_say_what_they_need(monkeypatch):
    reasons = not_run(monkeypatch, CARD_GIB)
    assert {case_id.split("/")[1] for case_id in reasons} == {"large"}
    assert reasons["flashkda.fwd/large/past-2e31"] == ("hardware", "needs 70 GiB of GPU memory, and has 15.5")
    assert not_run(monkeypatch, 80, CARD_GIB / 80) == reasons
    assert not_run(monkeypatch, 80) == {}


@pytest.mark.parametrize("rows", [5, 150])
def test_judging_a_few_heads_at_a_time_finds_the_same_errors_in_the_same_places(monkeypatch, rows):
    torch.manual_seed(0)
    expected = torch.randn(2, rows, 5, 16) * 10.0 ** torch.arange(-2, 3)[:, None]
    actual = (expected * (1.01 + 0.03 * torch.randn_like(expected))).bfloat16()
    others = {"scale": expected.abs().mean(1, keepdim=True), "response": expected.roll(1, 3)}
    others["slack"] = expected.norm(dim=3) / 100
    whole = closeness.measure(actual, expected, **others)
    monkeypatch.setattr(closeness, "_VALUES_AT_ONCE", 2 * expected[:, :, 0].numel())
    in_parts = closeness.measure(actual, expected, **others)
    assert in_parts.worst == {group: (pytest.approx(x, rel=1e-4), where) for group, (x, where) in whole.worst.items()}
    assert in_parts.effective_values == pytest.approx(whole.effective_values, rel=1e-4)
