"""kernelwatch as users get it: installed outside the checkout, and extended from a package of their own."""

import re
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from services import REPOSITORY, kernelwatch


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example_package(folder):
    """The files of docs/adding-a-kernel.md, each of which starts with its own name."""
    blocks = re.findall(r"```\w+\n# (\S+)\n(.*?)```", (REPOSITORY / "docs/adding-a-kernel.md").read_text(), re.DOTALL)
    for name, text in blocks:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_kernelwatch_runs_a_kernel_from_another_package(tmp_path, form):
    project = tmp_path / "project"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).splitlines():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, project / name)
    if form == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
        ):
            run("git", *step, cwd=project)
        requirement = f"git+{project.as_uri()}"
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        requirement,
        example_package(tmp_path / "example"),
    )
    shutil.rmtree(project)
    # Lends the dependencies. A folder named in a .pth does not have its own .pth read, so the checkout stays out.
    (site,) = (tmp_path / "env/lib").glob("python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(python, "-c", "import kernelwatch; print(kernelwatch.__file__)")).is_relative_to(site)

    cases = "rmsnorm.*,nvfp4.quantize/shape/*"
    done = kernelwatch("run", "--case", cases, command=tmp_path / "env/bin/kernelwatch", env={"PYTHONPATH": ""})
    assert done.returncode == 0, done.output
    with sqlite3.connect(".kernelwatch/airflow/airflow.db") as database:
        tasks = dict(database.execute("select task_id, state from task_instance"))
    assert tasks["check.rmsnorm.local"] == tasks["check.nvfp4.local"] == "success"

    (tmp_path / "wrong.py").write_text("def f(x, shape, weight, eps):\n    return x * weight")
    done = kernelwatch(
        "check", "rmsnorm", "--impl", "rmsnorm.forward=wrong:f", command=tmp_path / "env/bin/kernelwatch"
    )
    assert done.returncode == 1
