"""A report says what the cause is, once, in every form."""

import re
from itertools import product
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.alerts.news import news_for
from kernelwatch.judging.past import Past
from kernelwatch.judging.verdict import judge_check, judge_run
from kernelwatch.ops.traits import traits_of
from kernelwatch.plan import all_cases
from kernelwatch.report import render_all
from kernelwatch.report.causes import causes
from kernelwatch.report.conditions import explain
from kernelwatch.report.launches import why_slower
from kernelwatch.report.terminal import summary_text
from kernelwatch.results import Attempt, Ending, Fault, Gate, GpuLaunch, Override, Problem
from kernelwatch.results.launches import short_name
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from made_up import by, case, erring, result, twice
from services import kernelwatch

GRID = [
    {"tokens": tokens, "dtype": dtype, "heads": heads} | causal
    for tokens, dtype, heads, causal in product(
        (1, 32, 63, 64, 128, 192, 200, 256, 320),
        ("bfloat16", "float16", "float32"),
        (1, 2, 3, 8, 16),
        ({}, {"causal": True}),
    )
]


def judged(*results):
    return judge_results(plan_for_results(results, Settings()), results, Past())


def forms(report, past=None):
    return render_all(report, past or Past()) | {"terminal": summary_text(report)}


def swept(fails, **fields):
    return [
        case(f"sage2.attention/{index}", "fail" if fails(traits) else "pass", traits=traits, **fields)
        for index, traits in enumerate(GRID)
    ]


BUGS = {
    "with causal": lambda call: "causal" in call,
    "with tokens not a multiple of 64": lambda call: call["tokens"] % 64,
    "with dtype = float16": lambda call: call["dtype"] == "float16",
    "with heads of 8 or more": lambda call: call["heads"] >= 8,
    "with tokens of 200 or more": lambda call: call["tokens"] >= 200,
}


@pytest.mark.parametrize("condition", BUGS)
def test_one_bug_is_one_cause_with_its_condition_and_its_smallest_case(condition):
    report = judged(result(*swept(BUGS[condition])))
    (cause,) = causes(report)
    assert cause.shared.startswith(f"Only {condition} (")
    assert min(each.case.result.traits["tokens"] for each in cause.members) == cause.case.result.traits["tokens"]
    shown = forms(report) | {"alert": "".join(news_for(report, None).new)}
    assert [name for name, text in shown.items() if text.count(cause.shared) != 1] == ["junit.xml"]


def test_conditions_that_must_hold_together_are_one_cause():
    (cause,) = causes(judged(result(*swept(lambda call: "causal" in call and call["tokens"] % 64))))
    assert sorted(re.findall("with [^(]*?(?= and| \\()", cause.shared)) == list(BUGS)[:2]


@given(st.lists(st.sampled_from(list(BUGS)[:4]), min_size=2, max_size=2, unique=True))
def test_two_unrelated_bugs_are_two_causes(pair):
    found = causes(judged(result(*swept(lambda call: any(BUGS[each](call) for each in pair)))))
    assert sorted(cause.shared.partition(" (")[0] for cause in found) == sorted(f"Only {each}" for each in pair)
    assert [sum(bool(BUGS[each](cause.case.result.traits)) for each in pair) for cause in found] == [1, 1]


def test_two_crashes_are_two_causes_each_with_its_own_known_failure():
    def crash(name, function):
        stack = f'  File "kernel.py", line 7, in {function}\n    launch()'
        return case(f"s.f/{name}", "fail", faults=["crash"], message="the process died", stack=stack)

    report = judged(result(crash("a", "prepare"), crash("b", "scan"), crash("c", "prepare")))
    assert [cause.title for cause in causes(report)] == ["s.f/a and 1 more case", "s.f/b"]
    assert summary_text(report).count("[[known_failures]]") == 2


def wrong(name, *outputs):
    gates = [Gate(name=f"{output}: worst error", value=2, limit=1) for output in outputs]
    return erring(0.01, id=f"s.f/{name}", status="fail", gates=gates)


def test_a_wrong_side_output_is_a_cause_of_its_own_where_the_main_output_is_right():
    report = judged(result(wrong("a", "output"), wrong("b", "output", "lse"), wrong("c", "lse")))
    assert [cause.title for cause in causes(report)] == ["s.f/a and 1 more case", "s.f/c"]


def test_a_side_output_that_is_mostly_wrong_along_with_the_main_one_is_the_same_cause():
    report = judged(result(wrong("a", "output", "state"), wrong("b", "output", "state"), wrong("c", "state")))
    assert [cause.title for cause in causes(report)] == ["s.f/a and 2 more cases"]


@given(st.randoms(use_true_random=True), st.floats(0.05, 0.95))
def test_groups_share_out_the_failures_and_chance_is_no_condition(random, share):
    random.seed(round(share * 1000))
    failing = [traits for traits in GRID if random.random() < share] or GRID[:1]
    groups = explain(failing, [traits for traits in GRID if traits not in failing])
    assert sorted(index for group in groups for index in group.members) == list(range(len(failing)))
    assert len(groups) == 1
    assert len(failing) < 10 or groups[0].conditions == []


def test_another_fault_or_another_first_bad_night_is_another_cause(nights):
    nights.judge(*swept(lambda call: False))
    nights.judge(*swept(lambda call: call["heads"] == 8))
    *rest, last = swept(lambda call: call["heads"] >= 8)
    nights.judge(*rest, last.model_copy(update={"faults": [Fault.CRASH]}))
    found = [(cause.is_new, cause.case.faults, cause.case.result.traits["heads"]) for cause in causes(nights.report)]
    assert found == [(True, ["mismatch"], 16), (True, ["crash"], 16), (False, ["mismatch"], 8)]


def test_two_targets_share_a_cause_unless_only_one_fails():
    def both(other):
        return causes(judged(result(*swept(BUGS["with causal"])), result(*swept(other), target="b200")))

    assert len(both(BUGS["with causal"])) == 1
    assert ["on target h100" in cause.shared for cause in both(lambda call: False)] == [True]


def test_an_alert_has_a_line_for_each_cause_and_for_each_slot_that_recovers():
    news = news_for(judged(result(*swept(BUGS["with causal"]))), None)
    assert len(news.new) == 1
    recovered = news_for(judged(result(*swept(lambda call: False))), news.told).recovered
    assert recovered == [f"sage2.attention/1 and {len(GRID) // 2 - 1} more cases"]


TWO_BUGS = """
from impls.attention import exact

def f(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, return_lse=False):
    bug = "causal_sees_next" if is_causal else "groups_tiled"
    return exact(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, bug)
"""
SOME = [f"--case=sage2.attention/{name}/*" for name in ("option*", "counts", "length", "range")]


def test_a_function_that_breaks_fifty_cases_takes_one_screen_and_its_command_fails():
    done = kernelwatch("check", "sage2", "--impl=sage2.attention=impls.attention:first_batch_only", *SOME)
    assert int(re.match(r"RED: (\d+) wrong", done.stdout)[1]) >= 50
    assert "Only with batch of 2 or more" in done.stdout
    assert sum(len(line) // 100 + 1 for line in done.stdout.splitlines()) <= 24
    (command,) = re.findall(r"kernelwatch (check .*)", done.stdout)
    assert kernelwatch(*command.split()).stdout.startswith("RED: 1 wrong.")


def test_a_function_with_two_bugs_gives_two_causes(tmp_path):
    (tmp_path / "two.py").write_text(TWO_BUGS)
    done = kernelwatch("check", "sage2", "--impl=sage2.attention=two:f", *SOME)
    assert re.findall(r"Only (.*) \(", done.stdout) == ["with causal", "with grouped heads"]


def launch(name, microseconds, **fields):
    return GpuLaunch(name=name, microseconds=microseconds, **({"spilled_bytes": 0} | fields))


USUAL = [launch("void ns::prepare<1>(int)", 300), launch("scan", 700)]


@pytest.mark.parametrize(
    ("launches", "finding"),
    [
        ([launch("void ns::prepare<2>(int)", 800), USUAL[1]], "prepare grew from 300.0 to 800.0 µs."),
        ([*USUAL, launch("copy", 500)], "copy is new, and takes 500.0 µs."),
        ([USUAL[0], launch("scan2", 1200)], "scan2 (was scan) grew from 700.0 to 1,200.0 µs."),
        ([launch("prepare", 800), launch("scan2", 700)], "prepare grew from 300.0 to 800.0 µs."),
        ([], "This run has no launch profile"),
        ([USUAL[0], launch("scan", 1200, spilled_bytes=64)], "µs, and began to spill 64 bytes a thread."),
        ([USUAL[0], launch("scan", 1200, spilled_bytes=None)], "scan grew from 700.0 to 1,200.0 µs."),
        ([*USUAL, USUAL[1]], "in 2 calls and not 1."),
        ([USUAL[0], launch("scan", 720)], "No launch explains it"),
    ],
)
def test_a_slower_night_names_its_launch_in_every_form(nights, launches, finding):
    for _ in range(6):
        nights.judge(case(ms=1, launches=USUAL))
    for _ in range(2):  # The second red night is still set against a good one.
        nights.judge(twice(1.5, launches=launches))
    assert [name for name, text in forms(nights.report, nights.past).items() if finding not in text] == []
    assert len(why_slower(nights.report.checks[0].cases[0]).blamed) <= 1


def test_a_creep_is_set_against_the_night_at_the_level_until_it_is_accepted(nights):
    def night(ms):
        return why_slower(nights.judge(twice(ms, launches=[launch("scan", 1000 * ms)])))

    assert not any(map(night, [1] * 6 + [1.006, 1.012]))
    assert night(1.2).finding == "scan grew from 1,000.0 to 1,200.0 µs."
    nights.accept()
    assert night(1.5).finding == "scan grew from 1,200.0 to 1,500.0 µs."


def test_slowdowns_of_different_launches_are_different_causes_and_the_worst_comes_first(nights):
    def night(*times):
        launches = [[launch("prepare", 500 * a), launch("scan", 500 * b)] for a, b in times]
        nights.judge(*(twice(sum(t) / 2, f"s.f/{i}", launches=launches[i]) for i, t in enumerate(times)))

    for _ in range(6):
        night(*[(1, 1)] * 8)
    night((1, 1.5), (1, 1.5), (6, 1), *[(1, 1)] * 5)
    assert [why_slower(cause.case).blamed for cause in causes(nights.report)] == [["prepare"], ["scan"]]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("_Z22_flash_kda_fwd_prepareIN4cute9TiledCopyIiEEEvT_", "_flash_kda_fwd_prepare"),
        ("_ZN2at6native18elementwise_kernelILi128EEEvi", "elementwise_kernel"),
        ("_ZN12_GLOBAL__N_14scanEPf", "scan"),
        ("void at::native::(anonymous namespace)::fill<4, a::b<float> >(int, x)", "fill"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD (Device -> Device)"),
        ("_prepare_long", "_prepare_long"),
    ],
)
def test_a_launch_has_a_short_name(name, short):
    assert short_name(name) == short


def test_a_new_function_is_among_what_changed(nights):
    nights.judge(case())
    nights.settings = nights.settings.with_options("sage2", impl={"attention": "mine:f"})
    assert nights.judge(case(status="fail", **by("mine:f"))).since.changed == {
        "function": ("sageattention:sageattn", "mine:f")
    }
    assert "Since 2026-12-02 02:00 UTC, when function (sageattention:sageattn to mine:f)" in summary_text(nights.report)


def test_a_stack_is_in_every_form():
    report = judged(result(case(status="fail", faults=["hang"], stack="  line 7, in waits_for_ever")))
    assert all("line 7, in waits_for_ever" in text for text in forms(report).values())


def test_a_check_that_died_names_the_case_that_it_had_reached():
    made = result(case("s.f/a"), case("s.f/b"), case("s.f/c"))
    plan = plan_for_results([made], Settings())
    ending = Ending(problem=Problem(cause="out_of_memory"))
    attempt = Attempt(1, ending=ending, cases=made.cases[:1], environment=made.environment)
    report = judge_run(plan, [judge_check(plan, plan.checks[0], [attempt], Past())])
    assert all("it had got as far as s.f/b" in text for text in forms(report).values())


def test_a_case_that_the_nightly_cannot_run_is_new_only_once(nights):
    missing = case(status="not_run", skip="not_installed")
    assert [(each.status, each.is_new) for each in map(nights.judge, [missing] * 2)] == [
        ("error", True),
        ("error", False),
    ]


@pytest.mark.parametrize(
    ("words", "made"),
    [
        ("Partial run: only the cases that match */a", result(case(), case_filter="*/a")),
        ("Partial run: only sage2 on h100", result(case())),
        ("Experiment: --no-known-failures", result(case(), overrides=[Override(flag="--no-known-failures")])),
        ("Stand-ins ran in place of the GPU kernels of sage2", result(case(**by("portable:f", stand_in=True)))),
    ],
)
def test_every_form_says_what_a_run_does_not_speak_for(words, made):
    shown = forms(judged(made))
    assert all(words in text for text in shown.values())
    assert any(words in each.get("value") for each in ElementTree.fromstring(shown["junit.xml"]).iter("property"))


def test_other_than_names_the_passing_value_though_most_cases_fail():
    failing, passing = [{"bound": -1.5}] * 40 + [{"bound": -0.25}] * 20, [{"bound": -5.0}] * 30
    assert [group.conditions for group in explain(failing, passing)] == [["with bound other than -5"]]


def test_a_remainder_is_named():
    failing, passing = ([{"width": each} for each in range(1, 200) if (each % 16 == 1) == red] for red in (True, False))
    assert [group.conditions for group in explain(failing, passing)] == [["with width 1 past a multiple of 16"]]


def test_a_tile_that_no_passing_case_vouches_for_is_not_named():
    """No case says whether 8, 24 or 40 would pass."""
    failing, passing = ([{"tokens": each} for each in sizes] for sizes in (range(1, 200, 8), range(16, 200, 16)))
    failing += [{"tokens": each} for each in range(2, 200, 4)]
    assert [group.conditions for group in explain(failing, passing)] == [["with tokens not a multiple of 16"]]


def test_flashkdas_conditions_use_the_names_of_its_arguments():
    cases = [each for each in all_cases(Settings(), "flashkda") if "/varlen/" in each.id or "/length/" in each.id]
    packed, plain = ([traits_of(each) for each in cases if word in each.id] for word in ("/varlen/", "/length/"))
    assert {each.get("cu_seqlens") for each in packed} == {"int64"}
    assert {(each.get("cu_seqlens"), each["initial_state"]) for each in plain} == {(None, "bfloat16")}
