"""A capture sees a model's calls however they are made, and changes nothing."""

import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn.functional import scaled_dot_product_attention as attend

import kernelwatch
import model_calls
from kernelwatch.calls.capture.growing import start_folder
from kernelwatch.calls.capture.request import capture_request
from kernelwatch.calls.capture.session import recording
from kernelwatch.calls.capture.spread import Candidate, make_room
from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.kernels.sage2.portable import sageattn
from kernelwatch.settings import Settings
from services import BIN, end_group, process, wait_for
from services import kernelwatch as command


def captured(model, **options):
    with kernelwatch.capture("saved", **options), torch.no_grad():
        model()
    return read_folder(Path("saved"))


def seen(model, budget="1GiB"):
    """All that a capture records, even if it saves no call."""
    request = capture_request(Settings(), Path("saved"), budget, 200, False, ())
    start_folder(request.folder)
    with recording(request), torch.no_grad():
        model()
    return read_folder(request.folder)


def keyword(call, name):
    return call.keywords[name].value


@pytest.mark.parametrize(
    ("slot", "made", "function"),
    [
        ("sage2.attention", model_calls.attention, "kernelwatch.kernels.sage2.portable:sageattn"),
        ("sage2.prepare_v", model_calls.prepare_v, "kernelwatch.kernels.sage2.portable:prepare_v"),
        ("flashkda.fwd", model_calls.kda, "kernelwatch.kernels.flashkda.portable:fwd"),
        ("sol.attention", model_calls.sol, "comfy_kitchen:sol_attn"),
        ("nvfp4.quantize", model_calls.quantize, "comfy_kitchen:quantize_nvfp4"),
    ],
)
def test_a_call_replays_to_the_same_bits(slot, made, function):
    made, replayed = model_calls.made_and_replayed(slot, made, function)
    assert made == replayed


def test_a_call_keeps_its_values_strides_keywords_and_origin():
    fused = model_calls.normal(2, 40, 3, 4, 64, dtype=torch.float32)
    q, k, v = (x.transpose(1, 2) for x in fused.unbind(2))
    (call,) = captured(lambda: attend(q, k, v, is_causal=True, scale=0.2)).calls
    assert torch.equal(load_file(call.file)["main/k"], k.bfloat16())
    assert (call.tensors["k"].strides, call.cast_from) == (list(k.stride()), "float32")
    assert (keyword(call, "is_causal"), keyword(call, "sm_scale")) == (True, 0.2)
    assert call.layer.startswith("test_capture.py:")


def test_a_function_is_seen_through_every_reference_and_is_restored():
    table, code, qkv = {"attention": sageattn}, sageattn.__code__, model_calls.qkv()
    thread = threading.Thread(target=attend, args=qkv)

    def model():
        sageattn(*qkv)
        table["attention"](q=qkv[0], k=qkv[1], v=qkv[2])
        torch.ops.aten.scaled_dot_product_attention(*qkv)
        thread.start()
        thread.join()

    assert sum(call.count for call in captured(model).calls) == 4
    sageattn(*qkv), attend(*qkv)
    assert sum(call.count for call in read_folder(Path("saved")).calls) == 4
    assert sageattn.__code__ is code


def test_results_and_gradients_do_not_change():
    torch.manual_seed(0)
    layer, x = torch.nn.TransformerEncoderLayer(64, 2, batch_first=True), torch.randn(2, 9, 64, requires_grad=True)

    def results():
        torch.manual_seed(1)
        trained = layer.train()(x)
        with torch.autocast("cpu"):
            cast = layer.eval()(x)
        with torch.inference_mode():
            fused = layer(x)
        return [trained, *torch.autograd.grad(trained.sum() + cast.sum(), x), cast, fused, torch.rand(1)]

    plain = results()
    with kernelwatch.capture("saved", linear="*"):
        assert all(map(torch.equal, plain, results()))
    workload = read_folder(Path("saved"))
    assert {call.slot for call in workload.calls} == {"sage2.attention", "nvfp4.quantize"}
    assert [("dropout" in each.reason, "Multihead" in each.reason) for each in workload.left_out] == [(1, 0), (0, 1)]


CAUSAL = torch.ones(70, 70, dtype=torch.bool).tril()


@pytest.mark.parametrize(
    ("mask", "is_causal"),
    [
        (CAUSAL, True),
        (torch.where(CAUSAL, 0, -torch.inf).bfloat16(), True),
        (torch.where(CAUSAL, 0, torch.finfo(torch.bfloat16).min).bfloat16()[None, None], True),
        (torch.ones(1, 1, 1, 70, dtype=torch.bool), False),
        (torch.zeros(70, 70).bfloat16(), False),
        (CAUSAL.T, None),
        (CAUSAL.triu(-8), None),
        (torch.arange(70)[None] < 60, False),
        (torch.block_diag(CAUSAL[:30, :30], CAUSAL[:40, :40]), None),
        (torch.where(CAUSAL, 0, -5.0).bfloat16(), None),
    ],
)
def test_a_mask_becomes_the_flag_or_its_call_is_left_out(mask, is_causal):
    workload = seen(lambda: attend(*model_calls.qkv(), attn_mask=mask))
    assert [keyword(call, "is_causal") for call in workload.calls] == [is_causal] * (is_causal is not None)
    assert ["mask" in each.reason for each in workload.left_out] == [True] * (is_causal is None)


def test_each_member_of_a_padded_batch_is_a_call_that_can_be_checked():
    q, k, v = (torch.cat([x[:1], x[:1]]) for x in model_calls.qkv())
    mask = torch.arange(70) < torch.tensor([70, 41])[:, None, None, None]
    workload = captured(lambda: attend(q, k, v, attn_mask=mask))
    assert sorted((x.tensors["q"].shape[2], x.tensors["k"].shape[2]) for x in workload.calls) == [(41, 41), (70, 70)]
    report = kernelwatch.check("sage2", workloads=["saved"], cases=["*/workload/*"])
    assert [case.status for _, case in report.cases()] == ["pass", "pass"]


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(64, 64)

    def forward(self, x):
        return attend(x, x, self.up(x))


def test_the_budget_holds_a_spread_and_every_call_is_counted():
    model = torch.nn.Sequential(*(Layer() for _ in range(4)))
    lengths = [32] * 30 + [8]
    workload = captured(lambda: [model(torch.randn(1, 2, tokens, 64)) for tokens in lengths], budget="300KiB")
    assert sum(path.stat().st_size for path in Path("saved").glob("*/*")) <= 300 * 2**10
    assert {(call.layer, call.tensors["q"].shape[2]) for call in workload.calls} == {
        (f"Sequential.{index}", tokens) for index in range(4) for tokens in (8, 32)
    }
    assert sum(call.count for call in workload.calls) == pytest.approx(4 * len(lengths))


def test_what_is_left_out_is_said_with_its_reason():
    def model():
        attend(*model_calls.qkv(2000))
        attend(*(x * torch.nan for x in model_calls.qkv()))

    reasons = [each.reason for each in seen(model, budget="100KiB").left_out]
    assert reasons == ["an input holds NaN or infinity", "it alone is larger than the budget"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("wxyz")), max_size=60), st.integers(1, 14))
def test_the_spread_keeps_every_kind_and_then_every_layer_that_fits(made, room):
    kept = []
    for step, (kind, layer) in enumerate(made):
        if (going := make_room(kept, new := Candidate.of(kind, layer, step, 1), room, 100)) is not None:
            kept = [each for each in (*kept, new) if each not in going]
    assert len(kept) == min(room, len(made))
    assert len({each.kind for each in kept}) == min(room, len({kind for kind, _ in made}))
    assert len({each[:2] for each in kept}) == min(room, len(set(made)))


def test_chosen_linear_layers_are_saved_and_a_pattern_that_misses_is_named():
    model = torch.nn.Sequential(Layer(), Layer())
    workload = captured(lambda: model(torch.randn(1, 2, 9, 64)), linear=["1.up", "*.down"])
    assert [call.layer for call in workload.calls if call.slot == "nvfp4.quantize"] == ["Sequential.1.up"]
    assert workload.remarks == ["No linear layer that ran matches '*.down'."]
    assert kernelwatch.check("nvfp4", cases=["*/workload/*"], workloads=["saved"])


def test_shapes_only_keeps_no_value_and_is_checked_all_the_same():
    captured(lambda: attend(*model_calls.qkv(), is_causal=True), shapes_only=True)
    assert {path.suffix for path in Path("saved").rglob("*") if path.is_file()} == {".json"}
    asked = {"cases": ["*/workload/*"], "workloads": ["saved"]}
    assert kernelwatch.check("sage2", **asked)
    assert not kernelwatch.check("sage2", **asked, impl={"sage2.attention": "impls.attention:causal_sees_next"})


def test_a_folder_that_is_in_use_is_refused():
    captured(lambda: attend(*model_calls.qkv()))
    with pytest.raises(kernelwatch.UsageError, match="not empty"):
        captured(lambda: None)
    assert len(read_folder(Path("saved")).calls) == 1


SCRIPT = """
import os, sys, time
from vendored.sol_kernel import sol_attn
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

torch.set_num_threads(1)
x = torch.randn(1, 9, 2, 128)
sol_attn(x, x, x, tau=0.5)
if not (child := os.fork()):
    attend(x, x, x)
    os._exit(0)
os.waitpid(child, 0)
torch.compile(lambda x: attend(x, x, x) + 1, backend="eager", fullgraph=True)(x)
print("the model's own words", flush=True)
sys.exit(7)
"""


def test_a_command_is_captured_through_a_shell_and_keeps_its_status_and_output():
    Path("vendored").mkdir()
    Path("vendored/sol_kernel.py").write_text("import torch\ndef sol_attn(q, k, v, tau=1.0): return v\n")
    Path("model.py").write_text(SCRIPT)
    done = process(BIN / "kernelwatch", "capture", "--output", "saved", "--", "sh", "-c", f"{sys.executable} model.py")
    assert (done.returncode, done.stdout) == (7, "the model's own words\n"), done.stderr
    assert {call.slot for call in read_folder(Path("saved")).calls} == {"sol.attention", "sage2.attention"}
    assert "cast from float32" in done.stderr
    assert "torch.compile ran" in done.stderr


def test_a_killed_capture_leaves_a_usable_folder():
    endless = "import torch\nwhile True: torch.nn.functional.scaled_dot_product_attention(*torch.randn(3, 1, 2, 9, 64))"
    command = [BIN / "kernelwatch", "capture", "--output", "saved", "--calls", "9", "--", sys.executable, "-c", endless]
    with subprocess.Popen(command, start_new_session=True) as running:
        try:
            wait_for(lambda: len(list(Path("saved").glob("[!.]*/call.json"))) > 3, "saved calls")
        finally:
            end_group(running, signal.SIGKILL)
    assert "did not end normally" in read_folder(Path("saved")).remarks[0]
    assert kernelwatch.check("sage2", cases=["*/workload/*"], workloads=["saved"])


def test_a_linear_layer_may_be_called_by_keyword_and_on_zeros():
    layer = torch.nn.Linear(32, 8)
    assert len(captured(lambda: layer(input=torch.zeros(16, 32)), linear="*").calls) == 1
    assert kernelwatch.check("nvfp4", cases=["*/workload/*"], workloads=["saved"])


@pytest.mark.parametrize("is_fused", [True, False])
def test_torchs_own_attention_layers_are_saved_or_else_named(is_fused, request):
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 2, 16, batch_first=True), 3).eval()
    request.addfinalizer(lambda: torch.backends.mha.set_fastpath_enabled(True))
    torch.backends.mha.set_fastpath_enabled(is_fused)
    workload = seen(lambda: encoder(torch.randn(1, 9, 64)))
    missed = sum(each.count for each in workload.left_out if "set_fastpath_enabled" in each.reason)
    assert (len(workload.calls), missed) == ((0, 3) if is_fused else (3, 0))


@pytest.mark.parametrize(
    ("program", "status", "is_there"), [("true", 3, False), ("false", 1, False), ("true", 3, True)]
)
def test_a_command_that_makes_no_call_fails_and_leaves_no_workload(program, status, is_there):
    if is_there:
        Path("saved").mkdir()
    done = command("capture", "--output", "saved", "--", program)
    assert (done.returncode, Path("saved").exists()) == (status, is_there)
    assert done.stderr.endswith("PYTHONPATH, which the capture needs.\nNo call was captured.\n")
    assert command("check", "sage2", "--workload", "saved").returncode == 2


@pytest.mark.parametrize(("calls_made", "words"), [(0, "^No call was captured"), (1, "1 call, because .* NaN")])
def test_a_block_that_saves_no_call_raises_and_says_why(calls_made, words):
    with pytest.raises(kernelwatch.KernelwatchError, match=words):
        captured(lambda: [attend(*(x * torch.nan for x in model_calls.qkv())) for _ in range(calls_made)])
    assert not Path("saved").exists()


def test_layers_named_in_another_script_stay_apart():
    layers = OrderedDict({"编码": Layer(), "解码": Layer()})
    model, x = torch.nn.Sequential(layers), torch.randn(1, 2, 9, 64)
    captured(lambda: model(x), shapes_only=True)
    ids = [line for line in command("cases", "sage2", "--workload", "saved").stdout.split() if "/workload/" in line]
    assert {each.split(".")[-1][:2] for each in ids} == set(layers)


def test_only_the_chosen_layers_and_steps_are_saved():
    class Block(torch.nn.Module):
        def forward(self, x):
            return attend(x, x, x)

    def sampled():
        x = model_calls.qkv()[0]
        for _ in range(12):
            x = model(x) + x

    model = torch.nn.Sequential(OrderedDict(blocks=torch.nn.Sequential(*(Block() for _ in range(3)))))
    workload = captured(sampled, only=["blocks.1@1", "*.2@1[01]", "block.0"])
    assert sorted(call.name.rpartition("-")[0].removeprefix("Sequential.") for call in workload.calls) == [
        "blocks.1-1",
        "blocks.2-10",
        "blocks.2-11",
    ]
    assert [each.count for each in workload.left_out] == [33]
    assert workload.remarks == ["No call matches 'block.0'. The last was Sequential.blocks.2@11."]
