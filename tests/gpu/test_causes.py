"""Why a kernel is slower, and where it is stuck, on a GPU."""

from pathlib import Path

import pytest

import kernelwatch

pytestmark = pytest.mark.gpu


def only_case(function, settings=""):
    Path("shapes.toml").write_text('[[calls]]\nslot = "sage2.prepare_v"\nshapes.v = [1, 4096, 8, 128]\n')
    Path("kernelwatch.toml").write_text(f'workloads = ["shapes.toml"]\n{settings}')
    report = kernelwatch.check("sage2", cases=["*/workload/*"], impl={"sage2.prepare_v": f"impls.on_gpu:{function}"})
    return report.checks[0].cases[0]


@pytest.mark.parametrize("function", ["fits", "spills"])
def test_a_profile_holds_each_launch_of_the_call_and_nothing_else(function):
    first, *rest = only_case(function).result.launches
    assert (first.name, first.count, first.grid, first.block) == ("_sums_too_much_at_once", 1, [2048, 1, 1], [32, 1, 1])
    assert (first.spilled_bytes > 0) == (function == "spills")
    assert first.registers > 0
    assert 0 < sum(each.count for each in rest) <= 3  # Those of `prepare_v`, without our eviction of the cache.
    assert max(each.grid[0] for each in rest) < 10_000


def test_a_launch_that_never_ends_shows_the_line_that_waits_for_it():
    case = only_case("never_ends", "case_timeout_seconds = 10")
    assert case.faults == ["hang"]
    assert "in never_ends" in case.result.stack
