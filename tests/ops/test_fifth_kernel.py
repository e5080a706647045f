"""Mistakes in a kernel from another package give no wrong verdict, and leave the other kernels alone."""

from pathlib import Path

import pytest

from example_kernel import write_example
from kernelwatch.ops.registry import all_kernels
from services import kernelwatch

EXCUSE_ALL = (
    '[[known_failures]]\ncases = ["*"]\nbuilds = ["*"]\nfaults = ["mismatch"]\nreason = "r"\nexpires = 2099-01-01'
)
SHIPS = ("[FORWARD])", "[FORWARD], known_failures=__import__('pathlib').Path(__file__).with_name('known.toml'))")
WRONG_SAGE = [
    "check",
    "sage2",
    "--case",
    "*prepare_v/length/33",
    "--impl",
    "sage2.prepare_v=impls.prepare_v:rounds_twice",
]
BY_HAND = 'reference="rmsnorm_checks.reference:rms_norm"', 'subject="rmsnorm_checks.subject:Norm"'
SUBJECT = """
from kernelwatch.worker.gates import Tolerance, gate_close
from kernelwatch.worker.subject import Subject
from .reference import rms_norm

class Norm(Subject):
    def drawn(self, draw):
        return {"x": draw.normal("x", *self.form("x")), "weight": draw.normal("weight", *self.form("weight"))}

    def judge(self, inputs, outputs):
        exact = rms_norm(inputs["x"].double(), None, inputs["weight"], self.spec.eps)
        gate_close(self.trial, "y", outputs["y"][:, :, None], exact[:, :, None], Tolerance(*[0.02] * 6))
"""


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    """The documented example, under a name of its own and with a subject of its own, with one text replaced."""

    def install(old, new, known=None):
        name = f"kernel_{tmp_path.name}"
        write_example([BY_HAND, *[(old, new)] * (old not in SUBJECT)], name)
        Path(name, "subject.py").write_text(SUBJECT.replace(old, new))
        if known:
            Path(name, "known.toml").write_text(known)
        (metadata := tmp_path / f"{name}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[kernelwatch.kernels]\nrmsnorm = {name}.op:KERNEL\n")
        monkeypatch.syspath_prepend(tmp_path)
        all_kernels.cache_clear()
        request.addfinalizer(all_kernels.cache_clear)

    return install


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ('normal("x"', 'normal("X"', 3, "values for 'x', but no input"),
        ('{"x": draw', '{"input": draw', 3, "the op's inputs are x, weight"),
        ("exact[:, :, None]", "exact[:, None]", 3, "the reference's y is [2, 1, 300, 256]"),
        ("gate_close(self", "print(self", 3, "recorded no gate"),
        ("[FORWARD])", "[FORWARD], totals=lambda results: 1 / 0)", 0, "raised ZeroDivisionError"),
        (
            "        exact = ",
            "        self.trial.figures['t'] = outputs['y'].max()\n        exact = ",
            0,
            "Result: r.json",
        ),
        ("FORWARD = Op(", "FORWARD = Op((", 2, "does not load: SyntaxError"),
        (*SHIPS, 2, "cannot use the shipped known failures"),
    ],
    ids=["hard values", "input", "answer", "no gate", "totals", "figure", "syntax", "missing file"],
)
def test_a_mistake_is_named(install, old, new, status, words):
    install(old, new)
    done = kernelwatch("check", "rmsnorm", "--case", "*/values/x-*", "--output", "r.json")
    assert (done.returncode, words in done.output, "Traceback" in done.stderr) == (status, True, False), done.output


@pytest.mark.parametrize("known", [EXCUSE_ALL, "[[known_failure]]", None])
def test_what_one_kernel_ships_neither_excuses_nor_breaks_another(install, known):
    install(*SHIPS, known)
    assert kernelwatch(*WRONG_SAGE).returncode == 1


def test_a_folder_is_a_kernel_with_no_packaging_and_an_edit_to_it_is_seen(tmp_path, monkeypatch, own_example_kernel):
    (tmp_path / "checks").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("checks")
        write_example()
    (tmp_path / "checks/settings.toml").write_text('kernels.rmsnorm.folder = "rmsnorm_checks"')
    asked, reference = (
        ("check", "rmsnorm", "--case", "*/counts/rows-17"),
        tmp_path / "checks/rmsnorm_checks/reference.py",
    )
    assert kernelwatch(*asked, "--settings", "checks/settings.toml").returncode == 0
    reference.write_text(reference.read_text().replace(".rsqrt()", ".sqrt()"))
    assert kernelwatch(*asked, "--settings", "checks/settings.toml").returncode == 1
    assert kernelwatch(*asked).returncode == 2
