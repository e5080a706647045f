"""One check at a time on a card."""

import threading
from types import SimpleNamespace

import pytest

from kernelwatch.measuring import check
from kernelwatch.plan import make_plan
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.support import turns
from kernelwatch.support.gpu import GpuState
from services import kernelwatch


def test_a_check_waits_for_its_own_card_and_for_no_other(monkeypatch, tmp_path):
    card = SimpleNamespace(uuid=f"GPU-{tmp_path}")
    monkeypatch.setattr(turns, "read_gpu", lambda: card)
    arguments = ("check", "sage2", "--case", "sage2.prepare_v/length/33")
    has_turn, is_waiting, took = threading.Event(), threading.Event(), turns._took
    monkeypatch.setattr(turns, "_took", lambda *each: took(*each) or is_waiting.set())

    def hold():
        with turns.turn_at_gpu(print):
            has_turn.set()
            is_waiting.wait(120)

    threading.Thread(target=hold).start()
    has_turn.wait()
    taken, card.uuid = card.uuid, f"{card.uuid}-another"
    assert "Waiting" not in kernelwatch(*arguments).stderr
    card.uuid = taken
    waited = kernelwatch(*arguments)
    assert (waited.returncode, "Waiting for the GPU" in waited.stderr) == (0, True)


@pytest.mark.parametrize(("busy_readings", "cause"), [(2, None), (99, "gpu_busy")])
def test_the_last_check_has_a_moment_to_let_go_of_the_card(monkeypatch, busy_readings, cause):
    processes = iter([1] * busy_readings + [0])
    monkeypatch.setattr(check, "read_gpu", lambda: GpuState("H100", "sm_90", "580", processes=next(processes)))
    monkeypatch.setattr(check, "_FREEING_SECONDS", (0,) * len(check._FREEING_SECONDS))
    plan = make_plan(Settings(), kernels=["nvfp4"], profile=Profile.NIGHTLY)
    problem = check._gpu_problem(plan, plan.checks[0])
    assert (problem and problem.cause) == cause
