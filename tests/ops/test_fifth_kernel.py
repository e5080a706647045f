"""Mistakes in a kernel from another package give no wrong verdict, and leave the other kernels alone."""

import shutil

import pytest

from kernelwatch.ops import registry
from kernelwatch.ops.registry import all_kernels
from services import REPOSITORY, kernelwatch

EXCUSE_ALL = (
    '[[known_failures]]\ncases = ["*"]\nbuilds = ["*"]\nfaults = ["mismatch"]\nreason = "r"\nexpires = 2099-01-01'
)
SHIPS = (
    "Options, cases,",
    "Options, cases, known_failures=__import__('pathlib').Path(__file__).with_name('known.toml'),",
)
WRONG_SAGE = (
    "check",
    "sage2",
    "--case",
    "*prepare_v/length/33",
    "--impl",
    "sage2.prepare_v=impls.prepare_v:rounds_twice",
)


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    """The released example, under a name of its own, with one text replaced."""

    def install(old, new, known=None):
        name = f"kernel_{tmp_path.name}"
        package = shutil.copytree(REPOSITORY / "tests/example/rmsnorm_checks", tmp_path / name)
        for path in package.glob("*.py"):
            path.write_text(path.read_text().replace("rmsnorm_checks", name).replace(old, new))
        if known:
            (package / "known.toml").write_text(known)
        (metadata := tmp_path / f"{name}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[kernelwatch.kernels]\nrmsnorm = {name}.cases:KERNEL\n")
        monkeypatch.syspath_prepend(tmp_path)
        all_kernels.cache_clear()
        request.addfinalizer(all_kernels.cache_clear)

    return install


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ('{"x": (Values', '{"X": (Values', 3, "hard values for 'X', but no input"),
        ("expected[None, :, None]", "expected[None, None]", 3, "the oracle's y is [1, 1, 300, 256]"),
        ("Options, cases,", "Options, cases, totals=lambda results: 1 / 0,", 0, "raised ZeroDivisionError"),
        (
            "        x = inputs",
            "        self.trial.figures['t'] = outputs['y'].max()\n        x = inputs",
            0,
            "Result: r.json",
        ),
        ("def cases(", "def cases((", 2, "does not load: SyntaxError"),
        (*SHIPS, 2, "cannot use the shipped known failures"),
    ],
    ids=["hard values", "oracle", "totals", "figure", "syntax", "missing file"],
)
def test_a_mistake_is_named(install, old, new, status, words):
    install(old, new)
    done = kernelwatch("check", "rmsnorm", "--case", "*/values/*", "--output", "r.json")
    assert (done.returncode, words in done.output, "Traceback" in done.stderr) == (status, True, False), done.output


@pytest.mark.parametrize("known", [EXCUSE_ALL, "[[known_failure]]", None])
def test_what_one_kernel_ships_neither_excuses_nor_breaks_another(install, known):
    install(*SHIPS, known)
    assert kernelwatch(*WRONG_SAGE).returncode == 1


def test_a_folder_is_a_kernel_with_no_packaging_and_an_edit_to_it_is_seen(tmp_path, monkeypatch, own_example_kernel):
    monkeypatch.setattr(registry, "_from_folders", {})
    example = REPOSITORY / "tests/example/rmsnorm_checks"
    subject = shutil.copytree(example, tmp_path / "checks/rmsnorm_checks") / "subject.py"
    (tmp_path / "checks/settings.toml").write_text('kernels.rmsnorm.folder = "rmsnorm_checks"')
    asked = ("check", "rmsnorm", "--case", "*/rows/127")
    assert kernelwatch(*asked, "--settings", "checks/settings.toml").returncode == 0
    subject.write_text(subject.read_text().replace(".rsqrt()", ".sqrt()"))
    assert kernelwatch(*asked, "--settings", "checks/settings.toml").returncode == 1
    assert kernelwatch(*asked).returncode == 2
