"""The kernel is blamed for what it did, and for nothing else."""

import dataclasses
import json
from types import SimpleNamespace

import psutil
import pytest
import torch

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.measuring import worker as workers
from kernelwatch.plan import all_cases, make_plan
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.support.gpu import GpuState
from kernelwatch.worker import implementations
from kernelwatch.worker.trial import Trial
from made_up import case
from services import kernelwatch, wait_for

RIGHT = "from kernelwatch.kernels.sage2.portable import prepare_v as right\n"
SUBJECTS = """
import time
from kernelwatch.kernels.sage2.prepare_v_subject import PrepareVSubject

class SlowOracle(PrepareVSubject):
    def judge(self, inputs, outputs):
        time.sleep(1.3)
        super().judge(inputs, outputs)
        with self.trial.in_kernel():
            time.sleep(0.2)

class PeerRaises(PrepareVSubject):
    calls = 0
    def peers(self, inputs):
        def peer():
            self.calls += 1
            assert self.calls < self.trial.case.seed
        return {"peer": peer}
"""


def run(tmp_path, code, lengths=(32, 33), changes=None, **settings):
    (tmp_path / "mine.py").write_text(RIGHT + code)
    (tmp_path / "subjects.py").write_text(SUBJECTS)
    settings = Settings(**settings).with_impl("sage2.prepare_v", "mine:f").with_options("sage2", warmup=1, iterations=9)
    cases = [
        case for case in all_cases(settings, "sage2") if case.id in [f"sage2.prepare_v/length/{n}" for n in lengths]
    ]
    with workers.Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        return [
            worker.run(CaseRequest(dataclasses.replace(case, **(changes or {})), timed=bool(changes))) for case in cases
        ]


def test_a_slow_import_and_a_slow_oracle_are_no_hang(tmp_path):
    changes = {"subject": "subjects:SlowOracle"}
    (result,) = run(tmp_path, "import time\ntime.sleep(1.3)\nf = right", [32], changes, case_timeout_seconds=1)
    assert result.status == "pass", result.message


def test_an_import_that_never_ends_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(
        workers.Worker,
        "_receive",
        lambda self, limit, real=workers.Worker._receive: real(self, 0.3 if self._in_kernel else limit),
    )
    (result,) = run(tmp_path, "import time\ntime.sleep(99)", [32])
    assert (result.status, result.message) == ("error", "the import gave no answer within 0.3 s")


@pytest.mark.parametrize(("fails_on_call", "status"), [(1, "pass"), (5, "error")])
def test_a_peer_that_raises_is_not_the_kernels_failure(tmp_path, fails_on_call, status):
    (result,) = run(tmp_path, "f = right", [32], {"subject": "subjects:PeerRaises", "seed": fails_on_call})
    assert (result.status, result.faults, result.peers) == (status, [], {})


def test_a_card_that_fails_is_an_error_whether_cuda_or_nvml_says_so(tmp_path, monkeypatch):
    (result,) = run(
        tmp_path, "def f(v):\n    raise RuntimeError('CUDA error: uncorrectable ECC error encountered')", [32]
    )
    assert (result.status, "the card failed" in result.message) == ("error", True)
    counts = iter([0, 2, 2])
    monkeypatch.setattr(
        workers, "read_gpu", lambda: GpuState("H100", "sm_90", "580", uncorrected_ecc_errors=next(counts))
    )
    (result,) = run(tmp_path, "from impls.prepare_v import rounds_twice as f", [32])
    assert (result.status, result.faults) == ("error", [])


@pytest.mark.parametrize(
    ("capability", "function", "is_too_old"),
    [((8, 0), "flash_kda:fwd", True), ((12, 0), "flash_kda:fwd", False), ((8, 0), "mine:f", False)],
)
def test_a_card_older_than_a_kernel_supports_is_named(monkeypatch, capability, function, is_too_old):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    trial = Trial(all_cases(Settings(), "flashkda")[0], torch.device("cuda"))
    reason = implementations.too_old_for(SimpleNamespace(kernel="flashkda", settings=Settings()), trial, function)
    assert reason == ("flash_kda:fwd needs sm_90, and this card is sm_80" if is_too_old else None)


def test_a_target_gets_only_the_kernels_that_it_lists():
    plan = make_plan(Settings(targets={"new": {}, "old": {"kernels": ["sage2"]}}))
    assert [check.kernel for check in plan.checks if check.target == "old"] == ["sage2"]


def test_a_forked_child_ends_with_its_worker(tmp_path):
    code = (
        "import os, time\ndef f(v):\n    if not (child := os.fork()):\n        time.sleep(999)\n"
        "    open('child', 'w').write(str(child))\n    return right(v)"
    )
    assert [result.status for result in run(tmp_path, code, [32])] == ["pass"]

    def is_gone():
        try:
            return psutil.Process(int((tmp_path / "child").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(is_gone, "the child to end", 20)


def test_what_a_function_sets_in_torch_reaches_no_later_case(tmp_path):
    code = (
        "import torch\ndef f(v):\n    assert torch.ones(1).dtype is torch.float32 and not torch.is_grad_enabled()\n"
        "    made = right(v)\n    torch.set_default_dtype(torch.float16), torch.set_grad_enabled(True)\n"
        "    torch.set_default_device('meta')\n    return made"
    )
    assert [result.status for result in run(tmp_path, code)] == ["pass", "pass"]


def test_a_worker_that_ran_out_of_memory_is_replaced(tmp_path):
    code = (
        "spent = []\ndef f(v):\n    if spent or v.shape[1] == 32:\n        spent.append(1)\n"
        "        raise MemoryError\n    return right(v)"
    )
    assert [result.status for result in run(tmp_path, code)] == ["error", "pass"]


@pytest.mark.parametrize(
    ("added", "words"),
    [
        ({"slowdown": {"later": 1}}, "settings.slowdown.later"),
        ({"kernels": {"sol": {"later": 1}}}, "kernels.sol.later"),
    ],
)
def test_a_setting_that_the_image_lacks_is_named_and_not_called_corrupt(nights, tmp_path, added, words):
    plan = json.loads(make_plan(Settings()).to_bytes())
    assert plan["settings"].keys() == {"store", "airflow_home"}  # So an image that lacks an unused setting runs it.
    plan["settings"] |= added
    nights.store.put(f"{RunFolder(nights.store, plan['run']).key}/plan.json", json.dumps(plan).encode())
    arguments = ("check", "sol", "--store", "store", "--attempt", f"{plan['run']}/local/1")
    assert kernelwatch(*arguments, env={"KERNELWATCH_TERMINATION_LOG": "last words"}).returncode == 3
    said = json.loads((tmp_path / "last words").read_text())
    assert (said["cause"], words in said["detail"]) == ("outdated_image", True)


def test_a_case_that_an_older_image_lacks_says_so(nights):
    nights.judge(case(), planned=["sage2.attention/a", "sage2.attention/new"], facts={"kernelwatch": "0.1.0"})
    lacking = nights.report.checks[0].cases[1]
    assert (lacking.status, "ran kernelwatch 0.1.0, which may lack" in lacking.message) == ("error", True)
