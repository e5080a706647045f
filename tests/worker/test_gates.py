import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.kernels.nvfp4 import layout
from kernelwatch.ops import Case
from kernelwatch.worker.fingerprint import fingerprint
from kernelwatch.worker.gates import Tolerance, gate_close
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

TOLERANCE = Tolerance(whole=0.02, local=0.02, row=0.04, channel=0.04, element=0.1, gain=0.002)
EXPECTED = torch.randn(2, 300, 3, 32, generator=torch.Generator().manual_seed(0))
places = st.tuples(*(st.integers(0, size - 1) for size in EXPECTED.shape))


def failures(actual, expected=EXPECTED):
    trial = Trial(Case("slot", "name", "", None), torch.device("cpu"))
    gate_close(trial, "x", actual, expected, TOLERANCE)
    return {gate.name: gate for gate in trial.gates if not gate.passed}, trial


@given(st.integers(-40, 40))
def test_rounding_passes_at_any_scale(exponent):
    expected = EXPECTED * 2.0**exponent
    assert failures(expected.bfloat16(), expected)[0] == {}


@given(places, st.integers(-40, 40))
def test_one_wrong_element_fails_at_any_scale_and_is_located(place, exponent):
    actual = EXPECTED.clone()
    actual[place] += 1
    failed, trial = failures(actual * 2.0**exponent, EXPECTED * 2.0**exponent)
    batch, row, head, channel = place
    assert "x: whole error" not in failed
    assert failed["x: worst element error"].where == f"batch {batch}, head {head}, row {row}, channel {channel}"
    assert trial.error_map.cells[head][row // trial.error_map.rows_per_cell] > TOLERANCE.row


@given(places, st.sampled_from([float("nan"), float("inf"), -float("inf")]))
def test_what_is_not_finite_never_passes(place, value):
    actual = EXPECTED.clone()
    actual[place] = value
    failed, trial = failures(actual)
    assert [gate.fault for gate in failed.values()] == ["non_finite"]
    drawn = trial.error_map
    marked = (torch.tensor(drawn.cells) > drawn.limit).nonzero().tolist()
    assert marked == [[place[2], place[1] // drawn.rows_per_cell]]


def test_small_rows_cannot_hide_behind_large_ones():
    expected = EXPECTED.clone()
    expected[:, 150:] *= 2.0**-14
    actual = expected.clone()
    actual[:, 150:] = 0
    assert {"x: worst row error", "x: worst block error"} <= failures(actual, expected)[0].keys()


def test_a_bias_smaller_than_the_tolerance_still_fails():
    assert failures(EXPECTED * 1.01)[0].keys() == {"x: gain error"}


def test_a_broken_oracle_is_our_error():
    with pytest.raises(ArithmeticError):
        failures(EXPECTED, EXPECTED * float("nan"))


@given(st.integers(0, 200_000), st.integers(0, 7))
def test_one_changed_bit_changes_the_hash(index, bit):
    data = torch.zeros(200_001, dtype=torch.uint8)
    before = fingerprint({"x": data})
    data[index] = 1 << bit
    assert fingerprint({"x": data}) != before


@given(st.integers(1, 3), st.integers(1, 5))
def test_our_scale_layout_is_comfy_kitchens(bands, quads):
    from comfy_kitchen.float_utils import to_blocked

    scales = torch.arange(bands * 128 * quads * 4).view(bands * 128, quads * 4)
    assert torch.equal(layout.swizzle(scales), to_blocked(scales, flatten=False))
    assert torch.equal(layout.unswizzle(layout.swizzle(scales)), scales)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_are_rounded_from_the_draw_that_torchs_releases_agree_on(dtype):
    half, single = (
        Draw(Case("slot", "name", "", None), torch.device("cpu")).normal("x", [17], x) for x in (dtype, torch.float32)
    )
    assert torch.equal(half, single.to(dtype))
