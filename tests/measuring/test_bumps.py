import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.measuring.bisection import narrow
from services import kernelwatch

SMALL_ROWS = "nvfp4.quantize/values/x-small-rows"
KDA_CASE = ("--case", "flashkda.fwd/launch-bound")
RIGHT, WRONG = "from impls.kda import stepwise as fwd", "from impls.kda import decay_after_prediction as fwd"
RAISES = "def fwd(*a, **k):\n    raise ValueError"
# So much slower that no noise could hide it.
SLOW = "import time\nfrom impls.kda import stepwise\ndef fwd(*a, **k):\n    time.sleep(0.06)\n    stepwise(*a, **k)"


def build(folder, code):
    (folder / "flash_kda").mkdir(parents=True, exist_ok=True)
    (folder / "flash_kda/__init__.py").write_text(code)
    return folder


@pytest.mark.parametrize(("version", "status"), [("0.1.4", 1), ("0.1.5", 0)])
def test_comfy_kitchens_floor_on_block_scales_is_caught(version, status):
    done = kernelwatch("check", "nvfp4", "--source", f"comfy-kitchen=={version}", "--case", SMALL_ROWS)
    assert done.returncode == status, done.output


def test_compare_finds_comfy_kitchens_regression(tmp_path):
    sides = ("--base", "comfy-kitchen==0.1.5", "--head", "comfy-kitchen==0.1.4")
    done = kernelwatch("compare", "nvfp4", *sides, "--output", "r.json", "--markdown", "r.md", "--html", "r.html")
    assert done.returncode == 1, done.output
    (check,) = json.loads((tmp_path / "r.json").read_text())["checks"]
    versions = [check[side]["builds"]["comfy_kitchen"]["version"] for side in ("base_environment", "environment")]
    assert versions == ["0.1.5", "0.1.4"]
    assert not [case for case in check["cases"] if case["status"] == "error"]
    assert SMALL_ROWS in [case["id"] for case in check["cases"] if case["status"] == "fail"]
    assert (tmp_path / "r.md").read_text().count("**wrong, new** `nvfp4.quantize/") == 1


def test_bisect_names_the_release_that_fixed_it():
    done = kernelwatch(
        "bisect", "nvfp4", "--package", "comfy-kitchen", "--from", "0.1.2", "--to", "0.2.0", "--case", SMALL_ROWS
    )
    assert done.returncode == 0, done.output
    assert "The change is comfy-kitchen==0.1.5 (after comfy-kitchen==0.1.4)" in done.stdout


@pytest.mark.parametrize(
    ("base", "head", "status", "words"),
    [
        (RIGHT, SLOW, 1, "slower (new): flashkda.fwd/launch-bound"),
        (SLOW, RIGHT, 0, "Faster: flashkda.fwd/launch-bound"),
        (WRONG, RIGHT, 0, "Newly fixed: flashkda.fwd/launch-bound"),
        (RIGHT, "raise ImportError('undefined symbol: at::foo')", 1, "| ImportError: undefined symbol: at::foo"),
        (RIGHT, "import os; os.abort()", 1, "died of Aborted"),
        ("raise ImportError", RIGHT, 3, "the base gave nothing to compare with"),
        (RAISES, RAISES, 3, "no case of flashkda.fwd was answered by both builds"),
        (None, RIGHT, 3, "a stand-in ran as the base"),
        (WRONG, WRONG, 3, "the head is right in no chosen case"),
    ],
    ids=["slower", "faster", "fixed", "import", "abort", "broken base", "both raise", "no base", "both wrong"],
)
def test_compare_on_two_folders(tmp_path, base, head, status, words):
    sides = ("--head", build(tmp_path / "head", head), *(("--base", build(tmp_path / "base", base)) if base else ()))
    done = kernelwatch("compare", "flashkda", *sides, *KDA_CASE)
    assert done.returncode == status, done.output
    assert words in done.stdout


def test_the_installed_build_is_never_tested_in_place_of_the_source(tmp_path):
    (tmp_path / "empty").mkdir()
    done = kernelwatch("compare", "nvfp4", "--head", "./empty", "--case", SMALL_ROWS)
    assert done.returncode == 3
    assert "provides none of comfy_kitchen" in done.stdout

    (tmp_path / "flash_kda_C.py").touch()
    done = kernelwatch(
        "compare", "flashkda", "--head", build(tmp_path / "head", f"import flash_kda_C\n{RIGHT}"), *KDA_CASE
    )
    assert done.returncode == 3
    assert "flash_kda_C was loaded from" in done.stdout


def test_a_wheel_with_another_hash_is_refused(tmp_path):
    (tmp_path / "x-1-py3-none-any.whl").touch()
    done = kernelwatch("check", "nvfp4", "--source", f"x-1-py3-none-any.whl#sha256={'0' * 64}")
    assert done.returncode == 2
    assert "has SHA-256 e3b0c442" in done.stderr


def test_bisect_steps_round_a_commit_that_does_not_import(tmp_path):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    commits = []
    for number, code in enumerate([RIGHT, RIGHT, "syntax error", RIGHT, WRONG, WRONG]):
        build(tmp_path / "src", f"{code}  # {number}")
        git("add", "src")
        git("commit", "-m", str(number))
        commits.append(git("rev-parse", "HEAD"))
    done = kernelwatch("bisect", "flashkda", "--git", "src", "--from", commits[0], "--to", "HEAD", *KDA_CASE)
    assert f"commit {commits[2][:12]}: skipped" in done.stdout
    assert f"The change is commit {commits[4][:12]} " in done.stdout
    assert (done.returncode, git("rev-parse", "HEAD")) == (0, commits[-1])


def test_bisect_does_not_blame_a_build_that_fails_in_another_way(tmp_path):
    builds = [build(tmp_path / str(index), code) for index, code in enumerate([RIGHT, RIGHT, RAISES, RIGHT, WRONG])]
    done = kernelwatch("bisect", "flashkda", *builds, *KDA_CASE)
    assert (done.returncode, f"The change is {builds[4]} " in done.stdout) == (0, True), done.output


def test_bisect_by_speed_says_when_a_wheel_that_does_not_install_hides_the_answer(tmp_path):
    (tmp_path / "bad-1-py3-none-any.whl").write_text("not a zip")
    builds = [
        build(tmp_path / "a", RIGHT),
        tmp_path / "bad-1-py3-none-any.whl",
        build(tmp_path / "b", SLOW),
        build(tmp_path / "c", SLOW),
    ]
    done = kernelwatch("bisect", "flashkda", *builds, *KDA_CASE)
    assert done.returncode == 3, done.output
    assert f"The change is one of {builds[1]}, {builds[2]} " in done.stdout


@given(st.integers(2, 60).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n - 1), st.sets(st.integers(1, n)))))
def test_narrowing_leaves_only_untestable_builds_between_its_bounds(setup):
    count, change, broken = setup
    before, after = narrow(count, lambda index: None if index in broken else index >= change)
    assert before < change <= after
    assert set(range(before + 1, after)) <= broken
