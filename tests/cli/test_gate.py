"""What a pull request's job uses: `check all`, `--set` and the report's files."""

import json
import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.settings.overrides import load_with
from services import BIN, REPOSITORY, kernelwatch, process

TWO_KERNELS = ("--case", "sage2.prepare_v/length/33,flashkda.fwd/length/33")
FILES = ("--junit", "out/r.xml", "--markdown", "out/r.md", "--html", "out/r.html")
WRONG_KDA = "kernels.flashkda.impl.fwd=impls.kda:decay_after_prediction"


def test_check_all_gives_one_verdict_in_every_form(tmp_path):
    done = kernelwatch("check", "all", *TWO_KERNELS, *FILES, "--output", "results", "--set", WRONG_KDA)
    assert done.returncode == 1, done.output
    suites = ElementTree.parse(tmp_path / "out/r.xml").getroot()
    assert {each.get("name"): each.get("failures") for each in suites} == {"sage2.local": "0", "flashkda.local": "1"}
    for name in ("r.md", "r.html"):
        assert "RED: 1 wrong, 1 passed." in (tmp_path / "out" / name).read_text()
    assert kernelwatch("report", "results/sage2.json", "results/flashkda.json").returncode == 1
    command = next(shlex.split(line) for line in done.stdout.splitlines() if line.startswith("  kernelwatch check"))
    assert kernelwatch(*command[1:]).stdout.startswith("RED: 1 wrong.")


def test_check_all_leaves_out_a_disabled_kernel(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text("kernels.sage2.enabled = false")
    done = kernelwatch("check", "all", "--case", "*.fwd/length/33,*/length/33", "--output", "results")
    assert done.returncode == 0, done.output
    assert {path.stem for path in (tmp_path / "results").iterdir()} - {"sol"} == {"flashkda"}


@pytest.mark.parametrize("command", ["check sage3", "compare nvfp4 --head ./nowhere"])
def test_a_command_that_is_refused_leaves_no_earlier_green(tmp_path, command):
    (tmp_path / "out").mkdir()
    files = (*FILES, "--output", "out/r.json")
    for name in files[1::2]:
        (tmp_path / name).write_text("GREEN")
    assert kernelwatch(*command.split(), *files).returncode == 2
    assert {"before its first case" in path.read_text() for path in (tmp_path / "out").iterdir()} == {True}


def test_a_head_that_no_case_loads_is_not_green(tmp_path):
    for side, function in {"base": "stepwise", "head": "decay_after_prediction"}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "flash_kda.py").write_text(f"from impls.kda import {function} as fwd")
    (tmp_path / "kernelwatch.toml").write_text("kernels.flashkda.impl.fwd = 'impls.kda:stepwise'")
    done = kernelwatch("compare", "flashkda", "--base", "./base", "--head", "./head", "--case", "*/length/33", *FILES)
    assert done.returncode == 3, done.output
    assert f"the head {tmp_path}/head was never loaded" in (tmp_path / "out/r.md").read_text()


def test_a_setting_makes_an_experiment_also_when_its_result_is_imported(tmp_path):
    one = ("check", "sage2", "--case", "sage2.prepare_v/length/33", "--output", "r.json")
    assert "Experiment: --set drift_is_red=true" in kernelwatch(*one, "--set", "drift_is_red=true").stdout
    assert "This is an experiment." in kernelwatch("report", "r.json", "--store", "s").stdout


def test_a_second_line_of_a_setting_is_not_dropped():
    done = kernelwatch("cases", "--set", "drift_is_red=true\nprofile='nightly'")
    assert (done.returncode, "several settings" in done.stderr) == (2, True)


def test_a_source_that_is_set_must_be_loaded(tmp_path):
    (tmp_path / "build").mkdir()
    done = kernelwatch("check", "flashkda", "--case", "*/length/33", "--set", "kernels.flashkda.source=./build")
    assert done.returncode == 3, done.output


def test_a_path_starts_at_the_current_folder_and_the_files_own_stay(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (file := tmp_path / "elsewhere/kernelwatch.toml").write_text("kernels.sol.qkv_file = 'a'")
    settings = load_with(file, assignments=["kernels.sage2.qkv_file=b", "kernels.sol.taus = [0, 1.3]"])
    assert settings.options("sol").qkv_file == str(tmp_path / "elsewhere/a")
    assert settings.options("sol").taus == [0, 1.3]
    assert [each.value for each in settings.overrides] == [
        f"kernels.sage2.qkv_file={tmp_path}/b",
        "kernels.sol.taus = [0, 1.3]",
    ]


@given(st.floats(1e-6, 10), st.text("abc .=#-", min_size=1).filter(str.strip), st.booleans())
def test_a_value_is_read_as_the_file_reads_it_and_text_needs_no_quotes(number, text, quoted):
    written = json.dumps(text) if quoted else text
    settings = load_with(None, assignments=[f"slowdown.min_slowdown={number!r}", f"store_conn_id={written}"])
    assert (settings.slowdown.min_slowdown, settings.store_conn_id) == (number, text if quoted else text.strip())


def test_a_refused_check_of_all_leaves_no_earlier_result_and_takes_nothing_else(tmp_path):
    assert kernelwatch("check", "all", *TWO_KERNELS, "--output", "results").returncode == 0
    (tmp_path / "results/package.json").write_text("{}")
    refused = kernelwatch("check", "all", "--output", "results", "--profile", "quick", "--set", "profile=nightly")
    assert (refused.returncode, "disagree" in refused.stderr) == (2, True)
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["package.json"]


def test_a_limit_that_was_meant_as_a_percentage_is_pointed_out():
    done = kernelwatch("check", "sage2", "--case", "sage2.prepare_v/length/33", "--set", "slowdown.min_slowdown=3")
    assert "allows a slowdown of 300%; for 3%, write 0.03." in done.stdout


def test_a_base_that_has_moved_to_the_head_is_not_green(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(REPOSITORY / ".venv/test-wheels"))
    builds = ("--base", "comfy-kitchen<0.1.5", "--head", "comfy-kitchen==0.1.4")
    done = kernelwatch("compare", "nvfp4", *builds, "--case", "*quantize/values/*")
    assert (done.returncode, "installed the head's own wheel" in done.stdout) == (3, True), done.output


def test_a_reader_that_leaves_early_does_not_make_a_green_red():
    command = f"set -o pipefail; {BIN}/kernelwatch check sage2 --case sage2.prepare_v/length/33 | true"
    assert process("bash", "-c", command).returncode == 0
