"""What a call costs its caller's thread is judged, and the CPU's own pace is not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.judging.contexts import suspects
from kernelwatch.judging.findings import Context
from kernelwatch.judging.host import costs_more_than_the_base
from kernelwatch.judging.model import Shown
from kernelwatch.measuring.race import Heat, is_host_open
from kernelwatch.results import Host, Race
from kernelwatch.run.result_files import plan_for_results
from kernelwatch.stats.ratios import paired_ratio
from made_up import case, result, timing

USUAL = {"ms": 0.1, "yardstick_ms": 0.05, "waits": False, "captures": True}


def host(**changes):
    fields = USUAL | changes
    return Host(**{"seen_ms": fields["ms"]} | fields)


def night(*hosts, device_ms=0.02):
    timings = [timing(device_ms).model_copy(update={"host": each}) for each in hosts]
    return case(timing=timings[0], second_timing=next(iter(timings[1:]), None), later_timings=timings[2:])


def after_five(nights, usual, device_ms=0.02):
    assert {nights.judge(night(usual, device_ms=device_ms)).status for _ in range(5)} == {"pass"}
    return nights


@pytest.mark.parametrize(
    ("changes", "fault", "words"),
    [
        ({"ms": 2.1, "spent": {"time.sleep in fwd": 0.95}}, "slower_host", "95% in time.sleep in fwd"),
        ({"ms": 5.1, "seen_ms": 0.1}, "slower_host", "only on tensors that it has not seen"),
        ({"waits": True}, "synchronizes", "waits for the GPU"),
        ({"captures": False}, "uncapturable", "no longer be captured"),
    ],
)
def test_a_new_cost_is_red_until_it_is_accepted(nights, changes, fault, words):
    after_five(nights, host())
    for _ in range(4):
        verdict = nights.judge(night(host(**changes), host(**changes)))
        assert (verdict.status, verdict.faults, words in verdict.message) == ("slower", [fault], True), verdict.message
        assert (verdict.shown["host time"], verdict.shown["answer"]) == (Shown.WRONG, Shown.RIGHT)
    nights.accept()
    assert nights.judge(night(host(**changes))).status == "pass"


def test_a_suspect_is_timed_again_and_cleared_by_a_quiet_process(nights):
    slow = night(host(ms=0.3))
    assert after_five(nights, host()).judge(slow).status == "error"
    made = result(slow, night=7)
    assert suspects(plan_for_results([made], nights.settings), made, nights.past) == [slow.id]
    assert nights.judge(night(host(ms=0.3), host())).status == "pass"


@pytest.mark.parametrize(("changes", "readings"), [({"ms": 0.5}, 4), ({"waits": True}, 4), ({"ms": 0.2}, 14)])
def test_a_suspect_is_timed_for_as_long_as_a_busy_spell_could_explain_it(nights, changes, readings):
    def is_suspect(count):
        made = result(night(*[host(**changes)] * count), night=7)
        return bool(suspects(plan_for_results([made], nights.settings), made, nights.past))

    after_five(nights, host())
    assert [is_suspect(count) for count in (2, readings - 1, readings)] == [True, True, False]


def test_timings_that_were_taken_for_the_host_cast_no_doubt_on_the_device(nights):
    slow = night(*[host(ms=0.2)] * 9, host(), device_ms=1)
    for each in slow.later_timings[4:6]:
        each.median_ms = 1.3
    assert after_five(nights, host(), device_ms=1).judge(slow).status == "pass"


@pytest.mark.parametrize(
    ("ms", "device_ms", "rounds", "is_open"),
    [(0.1, 1, 4, False), (0.2, 1, 4, True), (0.2, 1, 14, False), (2, 1, 4, False), (0.2, 3, 4, False)],
)
def test_a_race_goes_on_while_a_busy_machine_could_explain_the_hosts_growth(ms, device_ms, rounds, is_open):
    hosts = [host()] * rounds, [host(ms=ms)] * rounds
    assert is_host_open(Heat(None, (None, None), ms=([device_ms] * rounds,) * 2, hosts=hosts)) == is_open


@pytest.mark.parametrize(("waits", "head_ms", "is_open"), [(True, 2, False), (True, 1, True), (False, 2, True)])
def test_a_race_does_not_go_on_for_time_that_the_host_spent_waiting_for_a_slower_kernel(waits, head_ms, is_open):
    hosts = [host(ms=1.1, waits=waits)] * 4, [host(ms=2.1, waits=waits)] * 4
    assert is_host_open(Heat(None, (None, None), ms=([1] * 4, [head_ms] * 4), hosts=hosts)) == is_open


@pytest.mark.parametrize("own_share", [0, 0.5, 1])
def test_no_cpu_of_a_pool_is_the_kernels_fault(nights, own_share):
    """The rest of the call's time is spent waiting, which takes as long on any CPU."""
    for pace in (1, 1, 1, 0.5, 0.5, 0.5, 0.5, 2, 2, 2, 2, 1, 0.7, 1.4):
        on_this_cpu = host(ms=own_share * pace + 1 - own_share, yardstick_ms=0.05 * pace, waits=True)
        assert nights.judge(night(on_this_cpu, on_this_cpu)).status == "pass", pace


def test_a_creep_adds_up(nights):
    after_five(nights, host())
    creeping = (host(ms=0.1 * 1.1**step) for step in range(1, 7))
    assert [nights.judge(night(each, each)).status for each in creeping] == ["pass"] * 4 + ["slower"] * 2


@pytest.mark.parametrize(("ms", "status"), [(2, "pass"), (3, "slower")])
def test_a_growth_must_matter_beside_the_devices_time(nights, ms, status):
    after_five(nights, host(), device_ms=50)
    assert nights.judge(night(host(ms=ms), host(ms=ms), device_ms=50)).status == status


def test_a_call_that_waits_for_a_slower_kernel_blames_the_device(nights):
    after_five(nights, host(ms=1.1, waits=True), device_ms=1)
    slower = host(ms=2.1, waits=True)
    assert nights.judge(night(slower, slower, device_ms=2)).faults == ["slower"]


def test_the_first_nights_with_it_only_set_its_level_and_to_lose_it_could_not_tell(nights):
    nights.steady(5, ms=0.02)
    assert nights.judge(night(host(ms=3, waits=True))).status == "pass"
    verdict = nights.judge(case(ms=0.02))
    assert (verdict.status, "measured its host time" in verdict.message) == ("error", True)


def raced(base, head):
    times = [0.02] * 4
    speed = paired_ratio(times, times, 0.01, 0.005)
    race = Race(id="a", method="", base_ms=times, head_ms=times, speed=speed, base_hosts=base, head_hosts=head)
    return {finding.fault for finding in costs_more_than_the_base(Context(None, case(), race=race))}


@given(st.lists(st.floats(1, 50), min_size=3, max_size=3), st.floats(1, 3))
def test_a_head_is_cleared_by_one_quiet_round_or_by_its_yardstick(disturbed, load):
    head = [host(ms=0.1 * factor * load, yardstick_ms=0.05 * load) for factor in (*disturbed, 1)]
    assert raced([host()] * 4, head) == set()
    assert raced([host()] * 4, [each.model_copy(update={"ms": each.ms * 1.3}) for each in head]) == {"slower_host"}


@pytest.mark.parametrize("ms", [14, 50])
def test_one_acceptance_settles_a_slower_call_that_waits_and_a_later_host_cost_is_still_red(nights, ms):
    def judge(host_ms):
        return nights.judge(night(*[host(ms=host_ms, waits=True)] * 2, device_ms=ms)).faults

    after_five(nights, host(ms=10, waits=True), device_ms=10)
    assert judge(ms) == ["slower"]
    nights.accept()
    assert [judge(1.1 * ms), judge(2 * ms)] == [[], ["slower_host"]]
