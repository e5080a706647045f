"""`kernelwatch.check` and `kernelwatch.compare`, as scripts, notebooks and tests call them."""

import multiprocessing
import os
import py_compile
import subprocess
import sys
from pathlib import Path

import pytest

import kernelwatch
import services
from services import process

CASE = "sage2.prepare_v/length/33"
WRONG = {"sage2.prepare_v": "impls.prepare_v:rounds_twice"}
WRONG_CALL = f"kernelwatch.check('sage2', cases=[{CASE!r}], impl={WRONG!r})"


def test_a_report_is_true_only_if_it_is_green():
    reports = [
        kernelwatch.check("sage2", cases=[CASE], **each) for each in ({}, {"impl": WRONG}, {"profile": "nightly"})
    ]
    assert [(report.verdict, bool(report)) for report in reports] == [
        ("green", True),
        ("regression", False),
        ("could not tell", False),
    ]


def test_a_report_prints_what_the_command_prints():
    report = kernelwatch.check("sage2", cases=[CASE], impl=WRONG)
    done = services.kernelwatch("check", "sage2", "--case", CASE, "--impl", "=".join(*WRONG.items()))
    assert str(report) == repr(report) == done.stdout.rstrip()


def test_compare_takes_paths(tmp_path):
    for side, name in (("base", "stepwise"), ("head", "decay_after_prediction")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "flash_kda.py").write_text(f"from impls.kda import {name} as fwd")
    report = kernelwatch.compare("flashkda", base=Path("base"), head="./head", cases=["*/length/33"])
    assert report.verdict == "regression"
    assert f"--base {tmp_path}/base --head {tmp_path}/head" in str(report)


def test_each_call_sees_the_present_code_folder_and_environment(tmp_path, monkeypatch):
    def verdict():
        return kernelwatch.check("sage2", cases=[CASE], impl={"sage2.prepare_v": "mine:f"}).verdict

    (tmp_path / "mine.py").write_text("from impls.prepare_v import rounds_twice as f")
    assert verdict() == "regression"
    (tmp_path / "mine.py").write_text("import os, impls.prepare_v as p\nf = getattr(p, os.environ['CHOSEN'])")
    monkeypatch.setenv("CHOSEN", "by_division")
    assert verdict() == "green"


def test_an_edit_within_the_same_second_is_what_gets_tested(tmp_path):
    module, verdicts = tmp_path / "mine.py", []
    for name in ("by_division ", "rounds_twice"):
        module.write_text(f"from impls.prepare_v import {name} as f")
        if not verdicts:
            second = module.stat().st_mtime_ns // 10**9 * 10**9
            cache = py_compile.compile(module)
            os.utime(cache, ns=(second + 1, second + 1))
        os.utime(module, ns=(second + 2 * len(verdicts),) * 2)
        verdicts.append(kernelwatch.check("sage2", cases=[CASE], impl={"sage2.prepare_v": "mine:f"}).verdict)
    assert verdicts == ["green", "regression"]


def test_a_module_that_lacks_a_keyword_is_not_run_like_a_function(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom impls.attention import exact\nclass M(torch.nn.Module):\n"
        "    def forward(self, q, k, v, tensor_layout):\n        return exact(q, k, v, tensor_layout)\nf = M()"
    )
    report = kernelwatch.check("sage2", cases=["*n/options/causal", "*n/length/1"], impl={"sage2.attention": "mine:f"})
    assert [case.status for _, case in report.cases()] == ["pass", "not_run"]


def test_a_process_that_may_have_no_children_is_told_so(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with pytest.raises(kernelwatch.UsageError, match="spawn"):
        kernelwatch.check("sage2", cases=[CASE])


def test_settings_name_a_file(tmp_path):
    (tmp_path / "k.toml").write_text("kernels.sage2.impl.prepare_v = 'impls.prepare_v:rounds_twice'")
    assert f"--settings {tmp_path}/k.toml" in str(kernelwatch.check("sage2", cases=[CASE], settings="k.toml"))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"kernel": "sage3"}, "did you mean 'sage2'"),
        ({"profile": "fast"}, "profile: Input should be 'quick' or 'nightly'"),
        ({"cases": "*/length/33"}, "cases: Input should be a valid list"),
        ({"cases": ["nothing"]}, "no case of sage2 matches"),
        ({"case": ["*"]}, "case: Unexpected keyword"),
        ({"impl": {"sage2.prepare_v": print}}, 'impl: write each function as "module:function"'),
        ({"impl": {"sage2.prepare_v": "__main__:f"}}, "move the function into a module"),
        ({"impl": {"sage2.prepare_v": "json:nothing"}, "cases": ["*/length/1"]}, "json:nothing does not exist"),
        ({"impl": {"sage2.prepare_v": "math:pi"}, "cases": [CASE]}, "math:pi cannot be called"),
        ({"kernel": None}, "kernel: Input should be"),
        ({"source": ""}, "is not a pip requirement"),
        ({"source": "./nowhere"}, "does not exist"),
        ({"settings": "nowhere.toml"}, "No such file"),
        ({"store": "gs://bucket"}, "name a folder or s3://"),
    ],
)
def test_bad_usage_raises_one_exception(keywords, words):
    with pytest.raises(kernelwatch.UsageError, match=words):
        kernelwatch.check(**({"kernel": "sage2"} | keywords))


def test_a_script_with_no_main_guard_runs_once_and_its_assert_says_why(tmp_path):
    (tmp_path / "script.py").write_text(f"import kernelwatch\nprint('once')\nassert {WRONG_CALL}.verdict == 'green'")
    done = process(sys.executable, "script.py")
    assert (done.returncode, done.stdout) == (1, "once\n")
    assert f"wrong: {CASE}" in done.stderr


def test_a_failing_test_shows_the_whole_summary(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        f"import kernelwatch\ndef test():\n    assert {WRONG_CALL}.verdict == 'green'"
    )
    done = process(sys.executable, "-m", "pytest", "test_mine.py", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert done.returncode == 1
    assert str(kernelwatch.check("sage2", cases=[CASE], impl=WRONG)) in done.stdout


def test_a_notebook_shows_the_summary(tmp_path):
    from jupyter_client.manager import run_kernel

    shown = []
    with run_kernel(stderr=subprocess.DEVNULL) as client:
        client.execute_interactive(f"import kernelwatch\n{WRONG_CALL}", output_hook=shown.append, timeout=120)
    (value,) = (message["content"]["data"] for message in shown if message["msg_type"] == "execute_result")
    assert value["text/plain"] == str(kernelwatch.check("sage2", cases=[CASE], impl=WRONG))


def test_importing_it_loads_no_library():
    code = "import sys; before = set(sys.modules); import kernelwatch; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in process(sys.executable, "-c", code).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"kernelwatch"}
