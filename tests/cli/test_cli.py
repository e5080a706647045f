import json
from datetime import UTC, datetime, timedelta

import pytest

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.plan import make_plan
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.sources import file_sha256
from kernelwatch.store import open_store
from made_up import Nights, case, result
from services import kernelwatch

ONE_CASE = ("--case", "sage2.prepare_v/length/33")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("check sage3", "unknown kernel 'sage3'; did you mean 'sage2'?"),
        ("run --kernel sage3", "unknown kernel 'sage3'"),
        ("check sol --case nothing", "no case of sol matches 'nothing'"),
        ("run --case */length/1 --case typo", "matches 'typo'"),
        ("check sol --impl sol.attention", "OP=module:function"),
        ("check sol --impl sage2.attention=a:b", "not an op of sol"),
        ("run --impl sol.attention=nowhere:f", "no module 'nowhere'"),
        ("check sol --impl sol.attention=json:nothing", "json:nothing does not exist"),
        ("check sol --source ./nowhere", "does not exist"),
        ("check sol --output file/r.json", "cannot write"),
        ("check sol --settings nowhere.toml", "No such file"),
        ("check sol --settings files.toml", "as safetensors"),
        ("run --settings files.toml", "as safetensors"),
        ("run --store file/store", "cannot write to the store"),
        ("report nowhere.json", "cannot read nowhere.json"),
        ("report file", "not a valid CheckResult"),
        ("report", "holds no run yet"),
        ("fixtures verify nowhere", "manifest.json"),
        ("status --max-age soon", "such as 26h"),
        ("status --max-age -1h", "such as 26h"),
        ("status --max-age 26", "such as 26h"),
        ("run --kernel sol --impl sage2.prepare_v=json:loads", "no case of sage2 is planned"),
        ("check sol --set slowdown.min_slowdwn=1", "did you mean 'min_slowdown'?"),
        ("check sol --set slowdown.min_slowdown=soon", "--set: slowdown.min_slowdown: Input should be a valid number"),
        ("check sol --set profile", "as KEY=VALUE"),
        ("check sol --set store.a=1", "store is not a table"),
        ("check sol --set overrides=[]", "unknown key"),
        ("check all --source a==1", "--set kernels.NAME.source="),
        ("check sol --junit r --html r", "two options would write"),
        ("bisect nvfp4", "name what to search"),
        ("baseline revert --why x", "no baseline"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2(tmp_path, arguments, words):
    (tmp_path / "file").write_text("not what it should be")
    (tmp_path / "files.toml").write_text("kernels.sol.qkv_file = 'file'")
    done = kernelwatch(*arguments.split())
    assert done.returncode == 2, done.output
    assert words in done.stderr
    assert len(done.output.splitlines()) == 1


def test_a_failure_gives_a_command_that_reproduces_it():
    done = kernelwatch(
        "check",
        "sage2",
        "--case",
        "*prepare_v/values/*",
        "--impl",
        "sage2.prepare_v=impls.prepare_v:zero_channel_is_nan",
    )
    assert done.returncode == 1
    command = next(line.split() for line in done.stdout.splitlines() if line.startswith("  kernelwatch check"))
    again = kernelwatch(*command[1:])
    assert (again.returncode, again.stdout.splitlines()[0]) == (
        1,
        "RED: 1 wrong. No GPU kernel was tested. This is an experiment.",
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("--profile", "nightly"), "gpu_missing"), (("--case", "sage2.attention/full"), "no case was run")],
)
def test_a_check_that_runs_nothing_is_not_green(arguments, words):
    done = kernelwatch("check", "sage2", *arguments)
    assert done.returncode == 3
    assert words in done.stdout


def test_provenance_is_measured(tmp_path):
    assert kernelwatch("check", "nvfp4", "--case", "nvfp4.quantize/shape/16x16", "--output", "r.json").returncode == 0
    environment = json.loads((tmp_path / "r.json").read_text())["environment"]
    build = environment["builds"]["comfy_kitchen"]
    assert (environment["device"], build["version"], build["commit"]) == ("cpu", "0.2.44", None)
    on_disk = {(path.name, file_sha256(path)) for path in (tmp_path / build["path"]).glob("backends/cuda/*.so")}
    assert set(build["binaries"].items()) <= on_disk
    assert environment["facts"]["torch"].startswith("2.")


def test_report_aggregates_result_files_and_a_cut_one_is_not_green(tmp_path):
    (tmp_path / "a.json").write_bytes(result(case()).to_bytes())
    (tmp_path / "b.json").write_bytes(result(case("x"), kernel="sol", planned=["x", "y"]).to_bytes())
    assert kernelwatch("report", "a.json").returncode == 0
    assert kernelwatch("report", "a.json", "b.json", "--output", "out").returncode == 3
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "report.json",
        "report.html",
        "junit.xml",
        "summary.md",
    }
    assert kernelwatch("report", "a.json", "a.json").returncode == 2


def test_baselines_are_promoted_shown_and_reverted(tmp_path):
    def baseline(*arguments):
        return kernelwatch("baseline", *arguments, "--store", "s")

    for night, status, exit_status in ((0, "pass", 0), (1, "fail", 2)):
        (tmp_path / "r.json").write_bytes(result(case(status=status), night=night).to_bytes())
        kernelwatch("report", "r.json", "--store", "s")
        assert baseline("promote", "--why", "first green", "--by", "me").returncode == exit_status
    assert "NVIDIA H100: run 20261201T020000Z" in baseline("show").stdout
    assert "NVIDIA H100: no baseline; revert by" in baseline("revert", "--why", "oops").stdout
    assert "promote by me" in baseline("show", "--log").stdout


def test_status_is_zero_only_for_a_fresh_green_nightly(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text("store = 's'")
    nights, now = Nights(open_store(str(tmp_path / "s"))), datetime.now(UTC)
    assert kernelwatch("status").returncode == 3
    nights.judge(case(), started=now - timedelta(hours=27))
    assert [kernelwatch("status", "--max-age", age).returncode for age in ("26h", "2d")] == [3, 0]
    nights.judge(case(status="fail"), started=now - timedelta(hours=3))
    nights.judge(case(), started=now - timedelta(hours=2), case_filter="*/a")
    nights.judge(case(), started=now - timedelta(hours=1), profile="quick")
    assert kernelwatch("status").returncode == 1


def attempt_with(tmp_path, *flags):
    plan = make_plan(Settings(), kernels=["sage2"], profile=Profile.QUICK, case_filter=ONE_CASE[1], targets=["local"])
    RunFolder(open_store(str(tmp_path / "store")), plan.run).write_plan(plan)
    return kernelwatch("check", "sage2", "--store", "store", "--attempt", f"{plan.run}/local/1", *flags)


@pytest.mark.parametrize(
    "flag",
    [
        ("--impl", "sage2.prepare_v=mine:f"),
        ("--set", "profile=quick"),
        ("--case", "*"),
        ("--profile", "nightly"),
        ("--source", "sageattention==2.2.0"),
        ("--no-known-failures",),
    ],
)
def test_an_attempt_refuses_a_flag_that_its_plan_would_overrule(tmp_path, flag):
    done = attempt_with(tmp_path, *flag)
    assert (done.returncode, f"cannot take this {flag[0]}" in done.stderr) == (2, True)


def test_an_attempt_takes_flags_that_agree_with_its_plan(tmp_path):
    own = f"sage2.prepare_v={Settings().function('sage2.prepare_v')}"
    assert attempt_with(tmp_path, "--profile", "quick", *ONE_CASE, "--impl", own).returncode == 0
