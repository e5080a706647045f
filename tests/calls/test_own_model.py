"""From a real model, DINOv2-small, to verdicts on its own tensors."""

import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import kernelwatch
from impls import attention
from kernelwatch.calls.workloads.folder import read_folder
from one_case import run
from services import BIN, REPOSITORY, process

pytestmark = pytest.mark.xdist_group("own-model")
# The others need grouped heads, a mask, a batch, a long or odd shape, or values that this model does not have.
CHANGE_ITS_OUTPUTS = """scale_two_percent_off padding_unmasked strides_ignored k_smoothed_in_place v_cached_by_address
    output_one_percent_large one_tile_ten_percent_off one_element_wrong last_row_unwritten not_repeatable
    float32_output no_max_subtracted"""


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own-model") / "dinov2"
    model = [sys.executable, REPOSITORY / "tests/models.py", "dinov2"]
    done = process(BIN / "kernelwatch", "capture", "--output", folder, "--", *model)
    assert done.returncode == 0, done.output
    return folder


def checked(folder, function=None, layers="*"):
    impl = {"sage2.attention": function} if function else None
    return kernelwatch.check("sage2", cases=[f"*/workload/*.layer.{layers}.*"], workloads=[folder], impl=impl)


def test_every_layer_is_captured_under_its_name(dinov2):
    calls = read_folder(dinov2).calls
    assert sorted(int(call.layer.split(".")[3]) for call in calls) == list(range(12))
    assert {(*call.tensors["q"].shape, call.cast_from) for call in calls} == {(1, 6, 401, 64, "float32")}


@pytest.mark.parametrize("function", [None, "impls.attention:exact"])
def test_exact_attention_and_sage2s_emulation_pass_and_the_layers_are_ranked(dinov2, function):
    report = checked(dinov2, function)
    assert [case.status for _, case in report.cases()] == ["pass"] * 12
    ours, pytorch = report.checks[0].workloads[0].variants
    losses = list(ours.layer_losses.values())
    assert (len(losses), losses) == (12, sorted(losses, reverse=True))
    assert (ours.loss > 3 * pytorch.loss) == (function is None)


@pytest.mark.parametrize("bug", CHANGE_ITS_OUTPUTS.split())
def test_a_broken_implementation_fails(dinov2, bug):
    failed = [case for _, case in checked(dinov2, f"impls.attention:{bug}", "[01]").cases() if case.status == "fail"]
    assert failed
    assert not {"exception", "import", "crash"} & {fault for case in failed for fault in case.faults}


@pytest.mark.parametrize("bug", sorted(set(attention.BUGS) - set(CHANGE_ITS_OUTPUTS.split())))
def test_the_other_bugs_leave_these_outputs_alone(dinov2, bug):
    broken, tensors = getattr(attention, bug), load_file(read_folder(dinov2).calls[0].file)
    q, k, v = (tensors[f"main/{name}"] for name in "qkv")
    torch.testing.assert_close(broken(q, k, v), broken.func(q, k, v), rtol=2**-7, atol=1e-6)


def test_a_quiet_head_is_held_to_its_own_noise_in_the_check_and_in_its_script(dinov2):
    Path("mine.py").write_text(QUIET_HEAD_WRONG)
    call = next(call for call in read_folder(dinov2).calls if ".layer.0." in call.layer)
    arguments = ["--workload", Path(call.file).parent, "--case", "*/workload/*", "--impl", "sage2.attention=mine:f"]
    done = process(BIN / "kernelwatch", "check", "sage2", *arguments, "--save", "saved")
    assert (done.returncode, "worst head error" in done.stdout, "whole error" in done.stdout) == (1, True, False)
    (script,) = Path("saved").glob("*/repro.py")
    assert "head error" in process(sys.executable, script).stdout
    Path("mine.py").write_text("from impls.attention import noisy as f")
    assert process(sys.executable, script).returncode == 0


QUIET_HEAD_WRONG = """
from impls.attention import exact, noisy

def f(q, k, v, tensor_layout):
    "The head that is most accurate gets the error of the one that is least."
    right, output = exact(q, k, v).float(), noisy(q, k, v).float()
    errors = ((output - right).square().sum((0, 2, 3)) / right.square().sum((0, 2, 3))).sqrt()
    head = errors.argmin()
    output[:, head] += (output - right)[:, head] * errors.max() / errors.min()
    return output.to(q.dtype)
"""


@pytest.mark.parametrize("tau", ["0", "1.3"])
def test_a_right_sol_passes_with_no_sink_on_a_real_layer(dinov2, tau):
    tensors = load_file(read_folder(dinov2).calls[6].file)
    widened = {name: tensors[f"main/{name}"].transpose(1, 2).reshape(1, 401, 3, 128).contiguous() for name in "qkv"}
    save_file(widened, "qkv.safetensors")
    result = run(f"sol.attention/full/int8-off/sink-off/tau-{tau}", qkv_file="qkv.safetensors", conditioning_tokens=1)
    assert result.status == "pass", result.message
    assert result.loss > 0.01
