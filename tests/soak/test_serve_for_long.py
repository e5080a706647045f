"""`serve` on a real schedule, for about 25 minutes: pytest -o addopts=--import-mode=importlib tests/soak"""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from services import BIN, process, wait_for
from serving import Served, reports, started_here, webhook, write_settings

EACH_MINUTE = "* * * * *"
VERDICTS = {"prepare_v": 0, "raises_markup": 1}


@pytest.fixture
def received(monkeypatch):
    with webhook(monkeypatch) as messages:
        yield messages


def test_a_red_and_its_recovery_are_each_told_once_and_twenty_runs_beside_the_nights_are_right(received):
    write_settings("raises_markup", EACH_MINUTE)
    with Served() as served:
        served.says("ended RED: 1 wrong", times=2)
        served.edit("prepare_v", EACH_MINUTE)
        served.says("ended GREEN", times=2)
        assert [message["verdict"] for message in received] == ["regression", "green"]

        before = len(reports())
        functions = list(VERDICTS) * 10
        runs = [process(BIN / "kernelwatch", "run", "--impl", f"sage2.prepare_v=impls.trouble:{f}") for f in functions]
        assert [run.returncode for run in runs] == [VERDICTS[function] for function in functions]
        names = {Path(run.stdout.split()[-1]).parts[-4] for run in runs}
        nights = [report.verdict for report in reports()[before:] if report.run not in names]
        print(f"{len(nights)} nights fired beside {len(names)} runs")
        assert len(nights) >= 5
        assert set(nights) == {"green"}
        listed = served.api().ask("GET", "dags/kernelwatch_nightly/dagRuns?limit=100")["dag_runs"]
        assert [run["state"] for run in listed if run["triggered_by"] == "cli"] == ["success", "failed"] * 10
    assert (served.process.returncode, started_here(), len(received)) == (0, [], 2)


def the_command(served):
    return [psutil.Process(served.process.pid)]


def the_keeper(served):
    return psutil.Process(served.process.pid).children()


def both(served):
    return the_command(served) + the_keeper(served)


def everything(served):
    return both(served) + started_here()


@pytest.mark.parametrize("victims", [the_command, the_keeper, both, everything])
def test_after_kill_9_in_mid_check_the_night_is_not_green_and_the_next_start_recovers(received, victims):
    write_settings("hangs_with_a_daemon", EACH_MINUTE)
    with Served() as served:
        wait_for(Path("hanging").exists, "the check", 300)
        left, killed = started_here(), victims(served)
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for each in killed:
                with suppress(psutil.NoSuchProcess):
                    act(each)
        if victims is not both:  # Then nobody is left to clear up, until the next start.
            wait_for(lambda: not started_here(), "every process to end")
    write_settings("prepare_v", EACH_MINUTE)
    with Served() as served:
        served.says("ended GREEN")
        assert not set(left) & set(started_here())
    assert str(reports()[0].checks[0].problem) == "killed: `kernelwatch serve` was interrupted"
    assert [message["verdict"] for message in received][:2] == ["could not tell", "green"]
