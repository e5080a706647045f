import pytest

from kernelwatch.judging.past import Past
from kernelwatch.report.efficiency import share_of_card, shares_over_size
from kernelwatch.report.html import render_html
from kernelwatch.results import Work, Yardstick
from made_up import case, timing
from one_case import run

CARD = Yardstick(copy_ms=0.25, matmul_ms=0.16)


def working(name, ms, bytes, flops=0):
    work = Work(bytes=bytes, flops=flops)
    return case(f"sage2.attention/{name}", timing=timing(ms).model_copy(update={"work": work}))


def test_a_time_is_held_against_whichever_of_the_cards_limits_it_is_nearer(nights):
    copy, matmul = working("copy", 0.5, 2**30), working("matmul", 0.2, 2**20, flops=2 * 4096**3)
    nights.judge(copy, matmul, working("copy+warm", 0.1, 2**30), case(ms=1), yardstick=CARD)
    (check,) = nights.report.checks
    shares = [str(share_of_card(check, each)) for each in check.cases]
    assert shares == ["50% of a copy's bandwidth", "80% of a float16 matmul's rate", "None", "None"]
    (chart,) = shares_over_size(check)
    assert [point[:2] for points in chart.lines.values() for point in points] == [(1024, 0.5), (1, pytest.approx(0.8))]
    page = render_html(nights.report, Past())
    assert ("It reaches 50% of a copy" in page, "sage2.attention over size" in page) == (True, True)
    assert "could not be drawn" not in page


def test_work_follows_from_the_declaration():
    done = run("sage2.attention/launch-bound", timed=True, impl={"attention": "impls.attention:exact"})
    assert done.timing.work == Work(bytes=4 * 256 * 2 * 128 * 2, flops=4 * 256 * 256 * 2 * 128)
