"""Real virtual environments, which have torch and lack kernelwatch."""

import json
import shlex
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

import kernelwatch as api
from kernelwatch.plan.params import BUMP_PLANNER, plan_bump
from kernelwatch.settings import Settings
from kernelwatch.sources import run_pip
from kernelwatch.support.errors import UsageError
from services import BIN, kernelwatch, process

SMALL_ROWS = ("--case", "nvfp4.quantize/values/x-small-rows")
KDA = ("flashkda", "--impl", "flashkda.fwd=mine:fwd", "--case", "flashkda.fwd/launch-bound")
OF_TORCH = "torch* functorch triton* numpy* nvidia* cuda* sympy mpmath networkx jinja2 markupsafe filelock fsspec"
RIGHT = "from impls.kda import stepwise as fwd"
SLOW = "import time\nfrom impls.kda import stepwise\ndef fwd(*a, **k):\n    time.sleep(0.06)\n    stepwise(*a, **k)"
STALE = "raise ImportError('_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEa')"


def environment(folder, *requirements, mine=None, linked=f"{OF_TORCH} typing_extensions.py"):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for each in (each for pattern in linked.split() for each in Path(sysconfig.get_path("purelib")).glob(pattern)):
        (packages / each.name).symlink_to(each)
    if requirements:
        run_pip("install", "--no-deps", "--target", str(packages), *requirements)
    if mine:
        (packages / "mine.py").write_text(mine)
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def with_comfy(tmp_path_factory):
    return {v: environment(tmp_path_factory.mktemp("env"), f"comfy-kitchen=={v}") for v in ("0.1.4", "0.1.5")}


def test_an_environment_with_a_wrong_package_is_red_and_the_package_is_named(with_comfy, tmp_path):
    sides = ("--base-python", with_comfy["0.1.5"], "--head-python", with_comfy["0.1.4"])
    done = kernelwatch("compare", "all", *sides, *SMALL_ROWS, "--html", "r.html", "--markdown", "r.md")
    assert done.returncode == 1, done.output
    for text in (done.stdout, (tmp_path / "r.html").read_text(), (tmp_path / "r.md").read_text()):
        assert "The two differ in comfy_kitchen (0.1.5 to 0.1.4)" in text
    (command,) = [line for line in done.stdout.splitlines() if line.startswith("  kernelwatch compare")]
    assert kernelwatch(*shlex.split(command)[1:]).returncode == 1


def test_equal_environments_are_green_and_said_to_be_equal(with_comfy):
    python, cases = with_comfy["0.1.5"], [SMALL_ROWS[1], "flashkda.fwd/launch-bound"]
    report = api.compare("all", base_python=python, head_python=Path(python).parents[1], cases=cases)
    assert report, report
    assert [check.kernel for check in report.checks] == ["flashkda", "nvfp4"]
    assert "The two differ in nothing that is recorded." in str(report)


def test_what_an_environment_lacks_is_not_borrowed(with_comfy, tmp_path):
    done = kernelwatch("compare", "all", "--head-python", environment(tmp_path / "bare"), *SMALL_ROWS)
    assert done.returncode == 1, done.output
    assert "comfy_kitchen" in done.stdout


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (SLOW, "slower (new): flashkda.fwd/launch-bound"),
        (STALE, "mine needs a rebuild: the build was made for another"),
    ],
    ids=["slower", "stale"],
)
def test_a_kernel_that_suffers_in_the_new_environment_is_red(tmp_path, head, words):
    sides = [environment(tmp_path / name, mine=code) for name, code in (("old", RIGHT), ("new", head))]
    done = kernelwatch("compare", *KDA, "--base-python", sides[0], "--head-python", sides[1])
    assert done.returncode == 1, done.output
    assert words in done.stdout


def test_a_shared_package_takes_the_place_of_a_pin_of_it(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text('kernels.nvfp4.source = "comfy-kitchen==0.1.5"')
    done = kernelwatch("compare", "all", "--head", "comfy-kitchen==0.1.4", *SMALL_ROWS, "--output", "r.json")
    assert done.returncode == 1, done.output
    assert "comfy_kitchen (0.1.5 to 0.1.4)" in done.stdout
    (case,) = json.loads((tmp_path / "r.json").read_text())["checks"][0]["cases"]
    assert case["reproduce"].startswith("kernelwatch compare all --profile quick --head comfy-kitchen==0.1.4")


def test_only_the_shared_package_is_said_to_differ_and_from_the_installed_version():
    Path("mine.py").write_text(f"import six\n{RIGHT}")
    done = kernelwatch(
        "compare", "all", "--head", "six==1.16.0", *KDA[1:3], *SMALL_ROWS, "--case", "*fwd/values/q-huge"
    )
    assert done.returncode == 0, done.output
    assert f"The two differ in six ({version('six')} to 1.16.0)." in done.stdout


@pytest.mark.parametrize(("code", "status"), [("import helper", 0), ("", 3)])
def test_some_check_must_load_a_shared_package(tmp_path, code, status):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "helper.py").write_text(f"# {side}")
    (tmp_path / "mine.py").write_text(f"{code}\n{RIGHT}")
    done = kernelwatch(
        "compare", "all", "--base", "./old", "--head", "./new", *KDA[1:3], "--case", "flashkda.fwd/values/q-huge"
    )
    assert done.returncode == status, done.output
    assert ("was never loaded by any kernel's check" in done.stdout) == bool(status)


def test_what_is_no_environment_for_checks_is_refused(tmp_path):
    refusals = {
        "": "is empty",
        "/no/such/python": "cannot be run",
        "/bin/true": "is not Python 3.11 or later",
        environment(tmp_path / "empty", linked=""): "lacks torch and numpy",
    }
    for python, words in refusals.items():
        with pytest.raises(UsageError, match=words):
            api.compare("all", head_python=python, cases=[SMALL_ROWS[1]])
    with pytest.raises(UsageError, match="a base's Python needs a head's"):
        api.compare("nvfp4", head="comfy-kitchen==0.1.4", base_python=sys.executable)


def test_the_bump_form_takes_only_an_allowed_python_on_local_targets():
    asked = {"kernel": "all", "profile": "quick", "head_python": "/opt/envs/new/bin/python"}
    allowing = {"bump": {"allowed_sources": ["/opt/envs/*/bin/python", "triton==*"]}}
    settings = Settings.model_validate(allowing)
    assert plan_bump(settings, asked).command("sol")[-2:] == ["--head-python", asked["head_python"]]
    assert plan_bump(settings, {"kernel": "all", "profile": "quick", "head": "triton==3.6.0"}).bump.is_shared
    for bad in ({"head_python": "/opt/envs/../bin/python"}, {"base_python": "/tmp/python"}):
        with pytest.raises(UsageError, match="is not allowed"):
            plan_bump(settings, asked | bad)
    in_pods = Settings.model_validate(allowing | {"targets": {"h100": {"pod": {"image": "check"}}}})
    with pytest.raises(UsageError, match="no target runs in pods"):
        plan_bump(in_pods, asked)


def test_a_refused_bump_keeps_what_was_asked_but_no_secret():
    plan = BUMP_PLANNER.failed(Settings(), "run", "refused", {"head": "x @ https://me:hunter2@host/x.whl"})
    assert "host/x.whl" in plan.bump.head_name
    assert "hunter2" not in plan.model_dump_json()


def added(code, old, new):
    """A kernel whose file imports `shared`, and the flags that compare two of those."""
    for folder, body in (("old", old), ("new", new), (".", old)):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "shared.py").write_text(f"def double(x):\n    {body}")
    Path("mine.py").write_text(f"import shared, torch\ndef example(): return {{'x': torch.randn(8, 64)}}\n{code}")
    named = ("--function", "mine:f", "--reference", "mine:plain", "--example", "mine:example")
    assert process(BIN / "kernelwatch", "add", "mine", *named).returncode == 0  # Here, `mine` would stay imported.
    Path("shared.py").unlink()
    return "--base", "./old", "--head", "./new", "--case", "mine.forward/example,mine.forward/counts/rows-17"


BOTH = "def f(x): return shared.double(x)\ndef plain(x): return shared.double(x)"
ONLY_THE_REFERENCE = "def f(x): return x * 2\ndef plain(x): return shared.double(x)"
ONLY_THE_KERNEL = "def f(x): return shared.double(x)\ndef plain(x): return x * 2"
MOVED = "the head changes the reference's out"


@pytest.mark.parametrize(
    ("code", "body", "status", "words"),
    [
        (BOTH, "return x + x", 0, "GREEN: 2 passed"),
        (BOTH, "return x * 2.05", 3, MOVED),
        (
            BOTH,
            "assert len(x) == 8; return x * 2",
            3,
            "on the head it was not run (the reference raised AssertionError",
        ),
        (BOTH.replace("double(x)", "double(x).floor().int()"), "return x * 2 + 1", 3, MOVED),
        (ONLY_THE_REFERENCE, "return x * 2.05", 3, MOVED),
        (ONLY_THE_KERNEL, "return x * 2.05", 1, "wrong (new)"),
    ],
    ids=["same", "both", "raises", "integers", "reference", "kernel"],
)
def test_a_reference_that_moves_with_the_bump_vouches_for_nothing(own_example_kernel, code, body, status, words):
    done = kernelwatch("compare", "all", *added(code, "return x * 2", body))
    assert (done.returncode, words in done.stdout) == (status, True), done.output


def test_other_inputs_are_no_drift(own_example_kernel):
    code = (
        "def f(x): return -x\ndef plain(x): return -x\ndef example(): return {'x': shared.double(torch.randn(8, 64))}"
    )
    done = kernelwatch("compare", "all", *added(code, "return x * 2", "return x * 3"), "--set", "drift_is_red=true")
    assert done.returncode == 0, done.output


def test_the_import_path_may_not_hide_what_differs(with_comfy, monkeypatch):
    (hiding,) = Path(with_comfy["0.1.5"]).parents[1].glob("lib/*/site-packages")
    monkeypatch.setenv("PYTHONPATH", str(hiding))
    with pytest.raises(UsageError, match=r"comfy_kitchen \(0.1.5 to 0.1.4\), but a copy in .*site-packages hides both"):
        api.compare("all", base_python=with_comfy["0.1.5"], head_python=with_comfy["0.1.4"], cases=[SMALL_ROWS[1]])


def test_nor_may_a_copy_beside_the_users_file(with_comfy):
    Path("mine.py").write_text(RIGHT)
    Path("comfy_kitchen.py").touch()
    sides = ("--base-python", with_comfy["0.1.5"], "--head-python", with_comfy["0.1.4"])
    done = kernelwatch("compare", KDA[0], "--impl", "flashkda.fwd=mine.py:fwd", *KDA[3:], *sides)
    assert (done.returncode, f"but a copy in {Path.cwd()} hides both" in done.stderr) == (2, True), done.output


def wheel(version, *modules):
    about = f"acme-{version}.dist-info"
    files = dict.fromkeys(modules, "") | {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: acme\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(f"acme-{version}-py3-none-any.whl", "w") as made:
        for name, text in (files | {f"{about}/RECORD": "".join(f"{name},,\n" for name in files)}).items():
            made.writestr(name, text)
    return f"./{made.filename}"


@pytest.mark.parametrize(
    ("modules", "status", "words"),
    [
        (["acme/fast.py", "acme_ext.py"], 0, "The two differ in acme (1 to 2)"),
        (["acme/fast.py"], 1, "acme_ext"),
        (["acme/quick.py", "acme_ext.py"], 1, "acme.fast"),
    ],
)
def test_a_wheel_replaces_its_whole_release_even_in_a_namespace(tmp_path, modules, status, words):
    # The right wheel is loaded through its namespace alone, which must be enough.
    code = f"import acme.fast{', acme_ext' * status}\n{RIGHT}"
    python = environment(tmp_path / "env", wheel(1, "acme/fast.py", "acme_ext.py"), mine=code)
    sides = ("--base-python", python, "--head-python", python, "--head", wheel(2, *modules))
    done = kernelwatch("compare", "all", *sides, *KDA[1:3], "--case", "flashkda.fwd/values/q-huge")
    assert (done.returncode, words in done.stdout) == (status, True), done.output
    assert "mine code" not in done.stdout
