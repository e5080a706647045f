"""The machine is not the kernel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.history.ledger import Ledger
from kernelwatch.judging.past import Past
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Yardstick
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from made_up import case, result, timing, twice

CASES = [f"sage2.attention/{index}" for index in range(8)]


def night(nights, card="a", memory=1.0, cores=1.0, slowed=(), yardstick=True, **fields):
    """Case 0 follows the cores alone, case 7 the memory alone, and the others a mix. Returns the slower cases."""
    mixes = np.linspace(cores, memory, len(CASES))
    measured = Yardstick(copy_ms=memory, matmul_ms=cores) if yardstick else None
    cases = [
        twice(float(mix) * dict(slowed).get(index, 1), id)
        for index, (id, mix) in enumerate(zip(CASES, mixes, strict=True))
    ]
    nights.judge(*cases, facts={"card" if yardstick else "node": card}, yardstick=measured, **fields)
    assert nights.report.verdict != "could not tell"
    return [index for index, (_, verdict) in enumerate(nights.report.cases()) if verdict.status == "slower"]


@pytest.fixture
def settled(nights):
    for _ in range(6):
        night(nights)
    return nights


@pytest.mark.parametrize("version", ["2.2.0", "2.3.0"])
@pytest.mark.parametrize(
    ("card", "memory", "cores"), [("b", 1.08, 1.08), ("b", 1.08, 1), ("a", 1.3, 1.3), ("a", 1, 1.08)]
)
def test_a_slow_card_is_a_finding_and_no_regression(settled, card, memory, cores, version):
    assert night(settled, card, memory, cores, version=version) == []
    (warning,) = settled.report.checks[0].warnings
    assert warning.startswith(f"Slow card: card {card} takes")
    assert night(settled, version=version) == []


@pytest.mark.parametrize("speed", [1.08, 0.92])
def test_a_new_card_hides_no_regression_of_one_case_or_of_all(settled, speed):
    assert night(settled, "b", speed, speed, {3: 1.03}, version="2.3.0") == [3]
    assert night(settled, "c", speed, speed, dict.fromkeys(range(8), 1.04), version="2.4.0") == list(range(8))


def test_a_known_card_with_slow_memory_hides_nothing(settled):
    for _ in range(3):
        night(settled, "b", memory=1.08)
    assert night(settled, "b", memory=1.08, slowed={0: 1.03, 7: 1.03}, version="2.3.0") == [0, 7]


def test_what_hides_in_the_doubt_about_a_new_card_is_red_on_a_known_one(settled):
    for _ in range(4):
        assert night(settled, "b", memory=1.08, slowed={0: 1.03}, version="2.3.0") == []
    assert night(settled, slowed={0: 1.03}, version="2.3.0") == [0]
    assert night(settled, "c", memory=1.08, slowed={0: 1.08}, version="2.3.0") == [0]


def all_by(factor):
    return dict.fromkeys(range(8), factor)


def test_a_slow_card_that_recovers_lowers_no_other_cards_level(settled):
    for card, factor in [("b", 1.06)] * 3 + [("b", 1)] * 4 + [("a", 1)] * 2:
        assert night(settled, card, slowed=all_by(factor)) == []
    assert night(settled, "b", slowed={2: 1.03}, version="2.3.0") == [2]


def test_one_busy_night_on_a_new_card_excuses_no_later_build(settled):
    assert night(settled, "b", slowed=all_by(1.15)) == []
    assert night(settled, "b", slowed=all_by(1.12), version="2.3.0") == list(range(8))


@pytest.mark.parametrize("card", ["b", "c"])
def test_one_slow_yardstick_on_a_new_card_excuses_a_build_for_one_night_only(settled, card):
    assert night(settled, "b", 1.25, 1.25, version="2.3.0") == []
    assert night(settled, card, slowed=all_by(1.25), version="2.3.0") == list(range(8))


def test_a_yardstick_that_alone_was_slow_excuses_nothing(settled):
    cases = [twice(1.03 if id == CASES[0] else 1, id) for id in CASES]
    verdict = settled.judge(
        *cases, facts={"card": "a"}, yardstick=Yardstick(copy_ms=1.2, matmul_ms=1.2), version="2.3.0"
    )
    assert (verdict.status, verdict.speed.card_factor) == ("slower", pytest.approx(1))


def test_a_card_that_recovers_before_the_second_timing_hides_nothing(settled):
    cases = [
        case(CASES[0], timing=timing(1.1 * 1.05), second_timing=timing(1.05)),
        *(twice(1.1, id) for id in CASES[1:]),
    ]
    first, second = (Yardstick(copy_ms=ms, matmul_ms=ms) for ms in (1.1, 1))
    verdict = settled.judge(*cases, facts={"card": "a"}, yardstick=first, second_yardstick=second, version="2.3.0")
    assert verdict.status == "slower"


def test_without_a_yardstick_a_pool_of_unequal_nodes_cries_no_wolf_and_misses_nothing(nights):
    random, speeds, node = np.random.default_rng(0), [1, 1.03, 0.97, 1.015], 0
    for _ in range(60):
        node = node if random.uniform() < 0.8 else random.integers(4)
        noise = dict(enumerate(np.exp(random.normal(0, 0.002, 8))))
        assert night(nights, str(node), speeds[node], speeds[node], noise, yardstick=False) == []
    assert night(nights, "1", 1.03, 1.03, {2: 1.03}, yardstick=False) == [2]
    assert night(nights, "0", 1.05, 1.05, yardstick=False, version="2.3.0") == list(range(8))


wild = st.sampled_from([0.5, 0.97, 1, 1, 1.015, 1.03, 1.1, 3])


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), wild, wild, st.none() | wild, st.sampled_from("112")), min_size=8, max_size=25
    )
)
def test_no_run_of_timings_loses_a_night_or_a_ledger(history):
    past = Past()
    for day, (card, shared, own, copy_ms, version) in enumerate(history):
        cases = [twice(shared * (own if id == CASES[0] else 1), id) for id in CASES[:3]]
        yardstick = copy_ms and Yardstick(copy_ms=copy_ms, matmul_ms=1)
        made = [result(*cases, night=day, facts={"card": card}, yardstick=yardstick, version=version)]
        report = judge_results(plan_for_results(made, Settings()), made, past)
        assert all(each.status != "error" or each.speed.doubt for _, each in report.cases())
        past = Past([summarize(report, "reports/1")], ledger=past.ledger)
    assert Ledger.from_bytes(past.ledger.to_bytes(), "").series == past.ledger.series
    assert all(card.readings for (series,) in past.ledger.series.values() for card in series.pace.cards.values())


def test_two_targets_with_one_gpu_model_share_no_series(settled):
    assert night(settled, "b", slowed=dict.fromkeys(range(8), 1.3), version="2.3.0", target="other") == []
    assert [night(settled, "c", slowed=dict.fromkeys(range(8), 0.5), target="third") for _ in range(4)] == [[]] * 4
    assert night(settled) == []
