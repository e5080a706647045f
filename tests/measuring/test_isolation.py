"""Whatever a kernel does to its process costs one case."""

import pytest

from kernelwatch.measuring.suite import run_cases
from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from services import Minio


def three_cases(function, **settings):
    settings = Settings(**settings).with_impl("sage2.prepare_v", function)
    ids = [f"sage2.prepare_v/length/{length}" for length in (32, 33, 63)]
    with Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        return [
            result for _, result in run_cases(worker, [c for c in all_cases(settings, "sage2") if c.id in ids], False)
        ]


@pytest.mark.parametrize(
    ("trouble", "status", "faults"),
    [
        ("segfault", "fail", ["crash"]),
        ("abort", "fail", ["crash"]),
        ("quiet_exit", "fail", ["crash"]),
        ("system_exit", "fail", ["exception"]),
        ("hang", "fail", ["hang"]),
        ("killed", "error", []),
    ],
)
def test_one_case_is_lost_and_the_rest_go_on(trouble, status, faults):
    results = three_cases(f"impls.trouble:{trouble}", case_timeout_seconds=8 if trouble == "hang" else None)
    assert [(result.status, result.faults) for result in results] == [("pass", []), (status, faults), ("pass", [])]
    assert ("in _at_33\n    act()" in results[1].stack) == (trouble in ("segfault", "abort", "hang"))
    assert "multiprocessing" not in results[1].stack


def test_cases_share_a_process_until_one_takes_it_down(tmp_path):
    (tmp_path / "counted.py").write_text("open('starts', 'a').write('x')\nfrom impls.trouble import *")
    three_cases("counted:raises_markup")
    assert (tmp_path / "starts").read_text() == "x"
    assert "ctypes.string_at(0)" in three_cases("counted:segfault")[1].stack
    assert (tmp_path / "starts").read_text() == "xxx"


@pytest.mark.parametrize(
    "body", ["raise ImportError('undefined symbol')", "import no_such_dependency", "import os; os.abort()"]
)
def test_a_build_that_cannot_be_imported_fails_every_case_and_is_tried_once(tmp_path, body):
    (tmp_path / "broken.py").write_text(f"open('starts', 'a').write('x')\n{body}")
    results = three_cases("broken:prepare_v")
    assert all(
        result.status == "fail" and "import" in result.faults and "broken.py" in result.log + result.stack
        for result in results
    )
    assert (tmp_path / "starts").read_text() == "x"


def test_a_wrong_return_type_is_the_kernels_failure():
    assert three_cases("impls.trouble:returns_nothing")[0].faults == ["wrong_form"]


def test_a_secret_that_a_kernel_prints_or_raises_is_masked():
    result = three_cases("impls.trouble:leaks")[1]
    assert "the key is ***" in result.log
    assert Minio.PASSWORD not in result.model_dump_json()
