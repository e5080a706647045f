"""A capture sees attention whose sequences are nested or packed, and says what it leaves out."""

import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as attend

import kernelwatch
from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.kernels.sage2.varlen import stand_in
from kernelwatch.support.errors import KernelwatchError

# With the parameters of flash-attn 2.8.3, which needs a GPU.
FLASH = """
def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0):
    return q
def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *others, **keywords):
    return q
"""
PACKED = torch.randn(70, 2, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
BOUNDS = torch.tensor([0, 30, 30, 66], dtype=torch.int32)
SEQUENCES = [PACKED[:30], PACKED[30:66]]


@pytest.fixture
def flash(tmp_path, monkeypatch):
    (tmp_path / "flash_attn.py").write_text(FLASH)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("flash_attn")
    del sys.modules["flash_attn"]


def captured(model):
    """Each call's queries, by token, and whether it is causal."""
    with kernelwatch.capture("saved"), torch.no_grad():
        model()
    calls = sorted(read_folder(Path("saved")).calls, key=lambda call: call.tensors["q"].shape[2])
    return [(load_file(x.file)["main/q"][0].transpose(0, 1), x.keywords["is_causal"].value) for x in calls]


def assert_sequences(found, is_causal=False):
    assert [causal for _, causal in found] == [is_causal] * len(SEQUENCES)
    assert all(torch.equal(q, sequence) for (q, _), sequence in zip(found, SEQUENCES, strict=True))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_each_nested_sequence_is_a_call(layout):
    x = torch.nested.nested_tensor(SEQUENCES, layout=layout).transpose(1, 2)
    x = x.contiguous() if layout is torch.strided else x
    plain, outputs = attend(x, x, x), []
    assert_sequences(captured(lambda: outputs.append(attend(x, x, x))))
    assert all(map(torch.equal, plain.unbind(), outputs[0].unbind()))


def test_each_sequence_of_torchs_varlen_is_a_call():
    def model():
        with suppress(RuntimeError):  # It has no kernel for a CPU.
            varlen_attn(PACKED, PACKED, PACKED, BOUNDS, BOUNDS, 36, 36, window_size=(-1, 0))

    assert_sequences(captured(model), is_causal=True)


def test_each_sequence_of_flash_attention_is_a_call_that_can_be_checked(flash):
    assert_sequences(captured(lambda: flash.flash_attn_varlen_func(PACKED, PACKED, PACKED, BOUNDS, BOUNDS, 36, 36)))
    assert kernelwatch.check("sage2", workloads=["saved"], cases=["*/workload/*"])


def test_a_causal_query_at_the_end_sees_every_key(flash):
    x = PACKED[None]
    assert [causal for _, causal in captured(lambda: flash.flash_attn_func(x[:, :1], x, x, causal=True))] == [False]


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [({"softcap": 30.0}, "a cap"), ({"window_size": (8, 8)}, "a window"), ({"causal": True}, "another number of keys")],
)
def test_what_the_op_cannot_do_is_counted(flash, keywords, reason):
    with pytest.raises(KernelwatchError, match=f"1 call, because .*{reason}"):
        captured(lambda: flash.flash_attn_func(PACKED[None, :9], PACKED[None], PACKED[None], **keywords))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_saved_if_it_is_plain_and_counted_if_not():
    x = PACKED.transpose(0, 1)[None]
    found = captured(lambda: [flex_attention(x, x, x, change) for change in (None, lambda score, *_: 2 * score)])
    assert len(found) == 1
    assert [(each.count, "score_mod" in each.reason) for each in read_folder(Path("saved")).left_out] == [(1, True)]


def test_a_call_of_an_op_with_bounds_is_saved_and_checked():
    bounds = torch.tensor([0, 30, 70], dtype=torch.int32)
    with kernelwatch.capture("saved"):
        stand_in(PACKED, PACKED, PACKED, bounds, bounds, 40, 40)
    ((_, case),) = kernelwatch.check("sage2", workloads=["saved"], cases=["*/workload/*"]).cases()
    assert (case.id.partition("/")[0], case.status, case.result.traits["sequences"]) == ("sage2.varlen", "pass", 2)
