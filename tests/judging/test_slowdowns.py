import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.archive import baseline_log
from kernelwatch.judging.contexts import suspects
from kernelwatch.measuring.race import first_call, is_open
from kernelwatch.results import CheckResult
from kernelwatch.run.result_files import plan_for_results
from kernelwatch.settings import Settings
from kernelwatch.stats import find_changes
from kernelwatch.stats.ratios import paired_ratio
from kernelwatch.store import open_store
from made_up import Nights, case, result, timing, twice
from services import kernelwatch


def noisy(levels, seed=0, noise=0.002):
    return np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


@given(
    st.lists(st.tuples(st.integers(4, 40), st.sampled_from([0.5, 0.9, 1.08, 3.8])), min_size=1, max_size=5),
    st.integers(0, 99),
)
def test_every_step_is_found_where_it_is(steps, seed):
    levels, expected = [1.0] * 12, []
    for length, ratio in steps:
        expected.append((len(levels), pytest.approx(ratio, rel=0.015)))
        levels += [levels[-1] * ratio] * length
    assert [(step.index, step.ratio) for step in find_changes(noisy(levels, seed))] == expected


@given(st.integers(0, 39), st.sampled_from([0.2, 1.1, 50]), st.integers(0, 99))
def test_one_outlier_is_no_step(index, factor, seed):
    values = noisy([1.0] * 40, seed)
    values[index] *= factor
    assert find_changes(values) == []


@pytest.mark.parametrize("values", [[], [1], [1, 2, 3], [5.0] * 50])
def test_short_and_flat_series_have_no_steps(values):
    assert find_changes(values) == []


@pytest.mark.parametrize("bad", [0, -1, float("nan"), float("inf")])
def test_what_is_no_timing_is_refused(bad):
    with pytest.raises(ValueError, match="positive, finite"):
        find_changes([1.0] * 9 + [bad])


def test_the_first_nights_say_too_little_history(nights):
    assert [verdict.speed.note for verdict in nights.steady(6)] == ["too little history"] * 5 + [""]


def test_a_slowdown_must_be_measured_twice(nights):
    nights.steady(20)
    assert nights.judge(case(ms=1.1, again=1.0)).status == "pass"
    assert nights.judge(case(ms=1.1)).status == "error"
    assert nights.judge(case(ms=1.1, again=1.1)).status == "slower"


@pytest.mark.parametrize(
    ("firsts", "statuses"),
    [
        ([3, 3, 3, 3, 1], "p e e e p"),
        ([3, 1, 3, 1, 3], "p p e p e"),
        ([1.05, 1.05, 1.05, 1.05], "p p e e"),
        ([3, *[1] * 7, 3], "p p p p p p p p p"),
    ],
    ids=["each night", "every other night", "by a little", "by chance"],
)
def test_a_second_timing_clears_chance_and_not_a_pattern(nights, firsts, statuses):
    nights.steady(5)
    verdicts = [nights.judge(case(ms=ms, again=1 if ms > 1 else None), version="2.3.0") for ms in firsts]
    assert " ".join(verdict.status[0] for verdict in verdicts) == statuses


def test_a_pattern_can_be_accepted(nights):
    nights.steady(5)
    assert [nights.judge(case(ms=3, again=1), version="2.3.0").status for _ in range(2)] == ["pass", "error"]
    nights.accept()
    assert [nights.judge(twice(ms), version="2.3.0").status for ms in (3, 4)] == ["pass", "slower"]


def timed(*milliseconds):
    first, second, *later = [*map(timing, milliseconds), *[None] * (len(milliseconds) == 1)]
    return case(timing=first, second_timing=second, later_timings=later)


@pytest.mark.parametrize(
    ("noise", "timings", "status"),
    [
        (0, [1], "pass"),
        (0, [1.05, 1], "pass"),
        (0, [3, 3], "slower"),
        (0, [3, 1, 1, 1], "pass"),
        (0, [3, 1, 3, 1], "error"),
        (0, [3, 1, 3, 3], "slower"),
        (0.1, [1.1], "pass"),
        (0.1, [1.3, 1, 1.05, 1], "pass"),
        (0.1, [1.3, 1.3, 1.25, 1.3], "error"),
    ],
)
def test_a_case_is_timed_until_a_gross_slowdown_is_shown_or_ruled_out(nights, noise, timings, status):
    for sign in [0, 1, 0, -1] * 5:
        nights.judge(twice(1 + sign * noise))
    plan = plan_for_results([result(timed(1))], nights.settings)
    asked = [bool(suspects(plan, result(timed(*timings[: n + 1])), nights.past)) for n in range(len(timings))]
    assert asked == [True] * (len(timings) - 1) + [False]
    assert nights.judge(timed(*timings)).status == status


def test_a_regression_left_unfixed_stays_red_with_its_first_bad_run(nights):
    nights.steady(20)
    good, firsts = nights.report.run, set()
    for _ in range(30):
        verdict = nights.judge(case(ms=1.05, again=1.05), version="2.3.0")
        assert (verdict.status, verdict.since.last_good) == ("slower", good)
        firsts.add(verdict.since.first_bad)
    assert len(firsts) == 1
    assert verdict.since.changed == {"sageattention": ("2.2.0", "2.3.0")}
    assert nights.judge(case(ms=1.0)).status == "pass"


def test_a_step_too_small_for_one_night_shows_after_several(nights):
    for ms in [1.0, 1.012, 0.988, 1.006, 0.994] * 8:
        nights.judge(case(ms=ms, again=ms))
    statuses = [nights.judge(case(ms=1.03, again=1.03)).status for _ in range(8)]
    assert statuses[0] == "pass"
    assert statuses[-1] == "slower"


def test_a_slow_creep_is_caught_by_the_baseline(nights):
    nights.steady(10)
    baseline_log.accept(nights.store, nights.summary, None, "me", "because")
    last = [nights.judge(case(ms=ms, again=ms)) for ms in 1.001 ** np.arange(45)][-1]
    assert last.status == "slower"


def test_promoting_accepts_a_listed_slowdown(tmp_path):
    entry = {
        "cases": ["*"],
        "builds": ["*"],
        "faults": ["slower"],
        "reason": "r",
        "expires": "2030-01-01",
        "max_ratio": 1.3,
    }
    nights = Nights(open_store(str(tmp_path)))
    nights.steady(20)
    nights.judge(case(ms=1.2, again=1.2))
    nights.settings = Nights(nights.store, known_failures=[entry]).settings
    assert nights.judge(case(ms=1.5, again=1.5)).status == "slower"
    assert nights.judge(case(ms=1.2, again=1.2)).status == "known"
    baseline_log.accept(nights.store, nights.summary, None, "me", "the price of a fix")
    assert nights.judge(case(ms=1.2)).status == "pass"


@pytest.mark.parametrize(
    ("changes", "where"),
    [({"definition": "other"}, {}), ({}, {"target": "other"}), ({}, {"device": "L4"})],
)
def test_only_like_is_compared_with_like(nights, changes, where):
    nights.steady(10)
    verdict = nights.judge(case(ms=9, again=9, **changes), **where)
    assert (verdict.status, verdict.speed.note) == ("pass", "too little history")


def test_wild_timings_are_too_noisy_to_tell(nights):
    for ms in noisy([1.0] * 20, noise=0.1):
        nights.judge(case(ms=ms, again=1))
    assert nights.judge(case(ms=1.1, again=1.1)).speed.note == "too noisy to tell"


def test_peak_memory_is_gated(nights):
    nights.steady(2)
    verdict = nights.judge(case(timing=timing(1.0, peak_bytes=2**25)))
    assert (verdict.status, verdict.faults) == ("slower", ["memory"])


def test_false_alarms_are_rare_across_a_whole_report(nights):
    random, red = np.random.default_rng(1), 0
    for _ in range(50):
        # Measured again with the same result, which is the worst that a second look can do.
        nights.judge(*(case(str(i), ms=ms, again=ms) for i, ms in enumerate(np.exp(random.normal(0, 0.015, 60)))))
        red += nights.report.verdict != "green"
    assert red <= 1


@pytest.mark.parametrize(
    ("head", "change"),
    [
        ([1.001, 0.999, 1.0, 1.001], "unchanged"),
        ([1.021, 1.019, 1.02, 1.02], "slower"),
        ([0.26, 0.27, 0.26, 0.25], "faster"),
        ([1.1, 0.95, 1.05, 1.0], "too noisy to tell"),
    ],
)
def test_a_ratio_is_called_by_its_interval(head, change):
    ratio = paired_ratio([1.0] * 4, head, tail=0.001, smallest=0.01)
    assert ratio.change == change
    assert ratio.low < ratio.value < ratio.high


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 0), (1.01, 396, 400)])
def test_the_defaults_find_one_percent_and_raise_no_false_alarm(factor, least, most):
    """Rounds scatter by 0.15% a side, as most cases do on a GPU."""
    random, settings, slower = np.random.default_rng(16), Settings(), 0
    for base, head in np.exp(random.normal(0, 0.0015, (400, 2, settings.bump.max_rounds))):
        slower += first_call(list(base), list(head * factor), 14, settings) == "slower"
    assert least <= slower <= most


@pytest.mark.parametrize("scatter", [0.001, 0.003, 0.006])
def test_more_cases_leave_no_more_undecided_and_one_percent_is_seldom_called_unchanged(scatter):
    rounds = np.exp(np.random.default_rng(3).normal(0, scatter, (300, 14)))

    def called(factor, cases, change):
        return sum(first_call([1] * 14, list(head * factor), cases, Settings()) == change for head in rounds)

    assert called(1, 200, "too noisy to tell") <= called(1, 1, "too noisy to tell") + 3
    assert called(1.01, 200, "unchanged") <= 4


def test_one_noisy_case_alone_keeps_to_the_false_alarm_rate():
    rounds = np.exp(np.random.default_rng(0).normal(0, 0.014, (1500, 14)))
    assert sum(first_call([1] * 14, list(head), 1, Settings()) == "slower" for head in rounds) <= 15


def test_rounds_go_on_while_a_gross_slowdown_is_open_and_no_longer():
    def rounds(head):
        return next(n for n in range(1, 50) if not is_open([50] * n, head[:n], 14, Settings()))

    assert rounds([49, 51] * 15) == 14
    assert 14 < rounds([50, 130] * 15) < 30
    assert rounds([5, 500] * 25) == 42
    assert first_call([50] * 30, [60, 130] * 15, 14, Settings()) == "slower"


def test_a_check_measures_a_suspect_again_in_a_fresh_process(tmp_path):
    """The history says 1 ms and the function sleeps for 50, so nothing here rests on this machine's speed."""
    (tmp_path / "kernelwatch.toml").write_text("slowdown.judge_cpu = true\nkernels.sage2.iterations = 3")
    (tmp_path / "sleepy.py").write_text(
        "import os, time\nfrom kernelwatch.kernels.sage2 import portable\nprint('process', os.getpid())\n"
        "def prepare_v(v):\n    time.sleep(0.05)\n    return portable.prepare_v(v)\n"
    )
    from kernelwatch.plan import all_cases
    from kernelwatch.settings import Settings

    (real,) = (each for each in all_cases(Settings(), "sage2") if each.id == "sage2.prepare_v/launch-bound")
    nights = Nights(open_store(str(tmp_path / "store")))
    for _ in range(8):
        nights.judge(case(real.id, definition=real.definition, timing=timing(1, method="host-1")), device="cpu")
    done = kernelwatch(
        "check",
        "sage2",
        "--case",
        real.id,
        "--impl",
        "sage2.prepare_v=sleepy:prepare_v",
        "--store",
        "store",
        "--output",
        "r.json",
    )
    result = CheckResult.model_validate_json((tmp_path / "r.json").read_text())
    assert done.returncode == 1, done.output
    assert "slower" in done.stdout
    assert result.cases[0].second_timing
    assert len({line for line in result.log.splitlines() if line.startswith("process")}) == 2
