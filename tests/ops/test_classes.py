"""The classes of cases that follow from a contract, and the three ways in which a call can end."""

from itertools import groupby

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernelwatch
from impls import by_class
from kernelwatch.judging.past import Past
from kernelwatch.kernels.flashkda.oracle import recur, recur_in_chunks
from kernelwatch.ops import Mode
from kernelwatch.ops.registry import all_kernels
from kernelwatch.plan import all_cases, make_plan
from kernelwatch.report.html import render_html
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from made_up import by, case

ATTENTION = "from kernelwatch.kernels.sage2.portable import sageattn as right\n"


def check(slot, function, *cases, **choices):
    report = kernelwatch.check(
        slot.partition(".")[0], cases=[f"{slot}/{each}" for each in cases], impl={slot: function}, **choices
    )
    return report, {each.id.partition("/")[2]: each for _, each in report.cases()}


@pytest.mark.parametrize("slot", ["sage2.prepare_v", "nvfp4.quantize_into"])
@pytest.mark.parametrize("kind", by_class.ONLY_CAUGHT_BY)
def test_each_class_has_a_bug_that_only_it_catches(kind, slot):
    function = f"impls.by_class:{slot.partition('.')[2]}{by_class.ONLY_CAUGHT_BY[kind].__name__}"
    _, cases = check(slot, function, "*")
    assert {(name.partition("/")[0], each.status) for name, each in cases.items() if each.status.is_red} == {
        (kind, "fail")
    }


def test_an_option_that_is_accepted_and_ignored_is_wrong_and_one_that_is_lacking_is_not(tmp_path):
    (tmp_path / "mine.py").write_text(
        ATTENTION + "def f(q, k, v, tensor_layout, **ignored): return right(q, k, v, tensor_layout)"
    )
    assert "ignored_option" in check("sage2.attention", "mine:f", "options/mask")[1]["options/mask"].faults
    report, cases = check("sage2.attention", "mine:right", "options/mask", "options/hnd")
    assert (report.verdict, cases["options/mask"].result.skip) == ("green", "missing_option")


def test_a_mask_that_is_only_very_negative_fails_on_scores_below_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef f(q, k, v, tensor_layout, is_causal=False):\n"
        "    s = torch.einsum('bqhd,bkhd->bhqk', q.double(), k.double()) * q.shape[-1] ** -0.5\n"
        "    s = s.masked_fill(torch.ones_like(s).triu(1).bool() & is_causal, -5e4)\n"
        "    return torch.einsum('bhqk,bkhd->bqhd', s.softmax(-1), v.double()).to(q.dtype)"
    )
    _, cases = check("sage2.attention", "mine:f", "options/causal", "range/largest-*")
    assert [name for name, each in cases.items() if each.status.is_red] == ["range/largest-opposed+causal"]


@pytest.mark.parametrize(
    ("action", "outside", "faults"),
    [
        ("raise ValueError('<b>no</b>')", "not_run", []),
        ("raise SystemExit(1)", "fail", ["exception"]),
        ("__import__('os').abort()", "fail", ["crash"]),
        ("v.zero_(); raise ValueError('late')", "fail", ["input_changed"]),
        ("v = -v", "fail", ["mismatch"]),
    ],
)
def test_outside_the_contract_only_a_clean_refusal_is_excused(tmp_path, action, outside, faults):
    (tmp_path / "mine.py").write_text(
        f"{ATTENTION}def f(q, k, v, **keywords):\n    if not v.is_contiguous():\n        {action}\n"
        "    return right(q, k, v, **keywords)"
    )
    report, cases = check("sage2.attention", "mine:f", "memory/order-0213", "memory/order-0132")
    assert cases["memory/order-0213"].status == "fail"
    assert (cases["memory/order-0132"].status, cases["memory/order-0132"].faults) == (outside, faults)
    if outside == "not_run":
        assert "Refused: sage2.attention/memory/order-0132" in str(report)
        assert "refused with ValueError: &lt;b&gt;no" in render_html(report, Past())


def test_a_refusal_is_red_only_once_the_call_has_been_answered_rightly(nights):
    refused = case(status="not_run", skip="refused", message="refused with ValueError")
    statuses = [
        nights.judge(each, case("b")).status for each in (case(status="fail"), refused, case(), refused, refused)
    ]
    assert statuses == ["fail", "not_run", "pass", "fail", "fail"]
    assert "now refuses" in nights.report.checks[0].cases[0].message


def test_every_path_has_the_small_and_the_offset_cases_and_only_the_nightly_plans_them():
    cases = all_cases(Settings(), "sage2")
    middle = ("timed", "timed/ragged")
    own = {each.name for each in cases if each.callee == "sage2.attention" and (not each.timed or each.name in middle)}
    for path in ("sm120", "sm89", "sm86", "sm80"):
        assert (
            {each.name for each in cases if each.implementation == path}
            == own
            > {"large/200704", "in-a-row/after-nan-short"}
        )
    quick, nightly = (make_plan(Settings(), kernels=["sage2"], profile=each).checks[0].cases for each in Profile)
    assert (any("@" in each for each in quick), len(nightly)) == (False, len(cases))


def test_a_plugged_in_function_is_not_called_for_a_path():
    report = kernelwatch.check("sage2", cases=["*@*/length/1"], impl={"sage2.attention": "impls.attention:exact"})
    assert {each.result.skip for _, each in report.cases() if "@" in each.id} == {"not_supplied"}


@pytest.mark.parametrize(
    ("architecture", "function", "status"),
    [
        ("sm_120", "sageattention:sageattn", "known"),
        ("sm_90", "sageattention:sageattn", "fail"),
        ("sm_120", "sageattention:other", "fail"),
    ],
)
def test_a_paths_known_failure_covers_the_default_on_the_card_that_takes_it(nights, architecture, function, status):
    wrong = case("sage2.attention/views/past-2e32", "fail", **by(function))
    assert nights.judge(wrong, facts={"architecture": architecture}).status == status


def test_the_sanitizers_cases_come_together_and_every_slot_with_an_oracle_has_them():
    for name in all_kernels():
        sanitized = [each.mode is Mode.SANITIZER for each in all_cases(Settings(), name)]
        assert [kind for kind, _ in groupby(sanitized)] == [False, True, False]


@given(st.lists(st.integers(0, 70), min_size=1, max_size=3).filter(any), st.floats(-5, 0), st.integers(0, 99))
def test_the_fast_oracle_is_the_recurrence(lengths, lower_bound, seed):
    generator, shape = torch.Generator().manual_seed(seed), (1, sum(lengths), 2, 8)
    shapes = dict.fromkeys("qkvg", shape) | {
        "beta": shape[:3],
        "A_log": (2,),
        "dt_bias": (2, 8),
        "state": (len(lengths), 2, 8, 8),
    }
    inputs = {name: 3 * torch.randn(size, generator=generator) for name, size in shapes.items()}
    slow, fast = (
        f(inputs, torch.arange(sum(lengths)), lengths, inputs["state"], 0.3, lower_bound)
        for f in (recur, recur_in_chunks)
    )
    torch.testing.assert_close((fast.output, fast.state), (slow.output, slow.state))


@pytest.mark.parametrize(("bug", "name"), [("turns_off_gradients", "torch-state"), ("keeps_parameters", "many-calls")])
def test_what_the_harness_itself_does_hides_nothing(bug, name):
    assert check("sage2.prepare_v", f"impls.by_class:prepare_v_{bug}", f"in-a-row/{name}")[0].verdict == "regression"


def test_a_module_passes_as_a_function_does(tmp_path):
    code = "import torch\nclass A(torch.nn.Module):\n"
    code += "    def forward(self, q, k, v, tensor_layout): return right(q, k, v, tensor_layout)"
    (tmp_path / "mine.py").write_text(f"{ATTENTION}{code}\nf = A()")
    assert check("sage2.attention", "mine:f", "callers/compile", "in-a-row/after-nan")[0]
