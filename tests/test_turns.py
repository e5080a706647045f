"""One check at a time on a card."""

import threading
from types import SimpleNamespace

from kernelwatch.support import turns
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
