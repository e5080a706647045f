"""kernelwatch as users get it: installed outside the checkout, and extended from a package of their own."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from services import REPOSITORY, airflow_states, process

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installed")]
OLDEST_AIRFLOW, ITS_DAY = "3.3.0", "2026-07-07"
PROJECT = (REPOSITORY / "pyproject.toml").read_text()
CHARTS = """
from kernelwatch.ops import Chart, Point
def charts(results):
    timed = [Point(each.traits["rows"], each.timing.median_ms) for each in results if each.timing]
    yield Chart("time by size", "rows", "ms", {"forward": timed})
KERNEL = """


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example_package(folder):
    """The files of docs/declarations.md, each of which starts with its own name."""
    blocks = re.findall(r"```\w+\n# (\S+)\n(.*?)```", (REPOSITORY / "docs/declarations.md").read_text(), re.DOTALL)
    for name, text in blocks:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("KERNEL = ", CHARTS).replace("[FORWARD])", "[FORWARD], charts=charts)"))
    return folder


def copy_of_the_project(folder):
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name)
    return folder


def install(folder, *requirements):
    """A new environment's `bin` folder."""
    venv.create(folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", *requirements)
    # Lends the dependencies. A folder named in a .pth does not have its own .pth read, so the checkout stays out.
    (site,) = (folder / "lib").glob("python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(folder / "bin/python", "-c", "import kernelwatch; print(kernelwatch.__file__)")).is_relative_to(
        site
    )
    return folder / "bin"


def shipped_files(environment):
    (site,) = (environment / "lib").glob("python*/site-packages")
    files = (path for name in ("kernelwatch", "kernelwatch_airflow") for path in (site / name).rglob("*"))
    return {path.relative_to(site): path.read_bytes() for path in files if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """From a wheel, beside the docs' example of a fifth kernel."""
    folder = tmp_path_factory.mktemp("installed")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--wheel-dir",
        folder,
        copy_of_the_project(folder / "project"),
    )
    shutil.rmtree(folder / "project")
    return install(folder / "env", *folder.glob("*.whl"), example_package(folder / "example"))


def test_with_no_gpu_and_no_settings_the_run_is_green_and_says_what_it_did_not_test(installed):
    done = process(installed / "kernelwatch", "run", env={"PYTHONPATH": ""})
    assert done.returncode == 0, done.output
    checks = [f"Checking {kernel} on local" for kernel in ("flashkda", "nvfp4", "rmsnorm", "sage2", "sol")]
    assert sorted(done.stderr.splitlines()) == [*checks, "Starting Airflow"]
    page = Path(done.stdout.splitlines()[-1].removeprefix("Report: "))
    report = json.loads(page.with_suffix(".json").read_text())
    assert done.stdout.splitlines()[0] == report["headline"]
    assert report["headline"].endswith("No GPU kernel was tested.")
    assert f"{report['headline']}</h1>" in page.read_text()
    assert "time by size" in page.read_text()  # The example's own chart.
    assert len(done.stdout.splitlines()) < 24
    assert set(airflow_states().values()) == {"success"}
    assert "check.rmsnorm.local" in airflow_states()
    passed = {check["kernel"]: sum(case["status"] == "pass" for case in check["cases"]) for check in report["checks"]}
    assert passed.pop("rmsnorm") > 10
    assert min(passed.values()) > 30
    assert process(installed / "kernelwatch", "status").returncode == 0


def test_it_installs_beside_the_oldest_airflow_and_runs_the_nightly_there(tmp_path):
    """Airflow's constraints are the newest releases of their day, so a date gives them with no download of the file."""
    venv.create(folder := tmp_path / "oldest")
    (site,) = (folder / "lib").glob("python*/site-packages")
    wheel = ("wheel", "--no-deps", "--wheel-dir", tmp_path, copy_of_the_project(tmp_path / "project"))
    run(sys.executable, "-m", "pip", *wheel)
    script = runpy.run_path(REPOSITORY / "scripts/install.py")
    variables = script["uv_variables"](script["pip_options"](run(sys.executable, "-m", "pip", "config", "list"))) or {}
    uv = (sys.executable, "-m", "uv", "pip", "install", "--no-config", "--python", folder / "bin/python")
    wanted = (f"{next(tmp_path.glob('*.whl'))}[airflow]", f"apache-airflow=={OLDEST_AIRFLOW}")
    run(*uv, "--exclude-newer", ITS_DAY, *wanted, env=os.environ | variables)
    installed = {each.name for each in site.glob("apache_airflow*.dist-info")}
    for floor in re.findall(r'"(apache-airflow-providers-(?:amazon|cncf)\S*?)>=([\d.]+)', PROJECT):
        assert f"{floor[0].replace('-', '_')}-{floor[1]}.0.dist-info" in installed

    (lent := tmp_path / "lent").mkdir()  # torch and what it needs, which Airflow does not constrain.
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name.startswith(("torch", "functorch", "sympy", "mpmath", "networkx", "pynvml", "nvidia")):
            (lent / path.name).symlink_to(path)
    (site / "lent.pth").write_text(str(lent))
    chosen = ("--kernel", "sage2", "--case", "*.attention/counts/*")
    done = process(folder / "bin/kernelwatch", "run", *chosen, env={"PYTHONPATH": ""})
    assert (done.returncode, done.stdout.startswith("GREEN")) == (0, True), done.output


def test_the_fifth_kernel_catches_a_wrong_function(installed, tmp_path):
    (tmp_path / "wrong.py").write_text("def f(x, shape, weight, eps):\n    return x * weight")
    assert process(installed / "kernelwatch", "check", "rmsnorm", "--impl", "rmsnorm.forward=wrong:f").returncode == 1


def test_a_git_url_installs_what_the_wheel_does(installed, tmp_path):
    project = copy_of_the_project(tmp_path / "project")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
        run("git", *step, cwd=project)
    assert shipped_files(install(tmp_path / "env", f"git+{project.as_uri()}").parent) == shipped_files(installed.parent)
