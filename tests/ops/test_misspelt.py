"""A name that is misspelt in an added kernel is never green."""

import re
from pathlib import Path

import pytest

from kernelwatch.ops import registry
from services import REPOSITORY, kernelwatch

SPEC = 'independent={"rows": {}},'
OWN_SPEC = "spec=lambda fields: Spec(fields['rows'], fields['width'], fields.get('eps', 1e-6)),"


@pytest.fixture
def check(monkeypatch, own_example_kernel):
    """The documented example, with some texts replaced."""
    monkeypatch.setattr(registry, "_from_folders", {})

    def check(changes, *arguments):
        page = (REPOSITORY / "docs/adding-a-kernel.md").read_text()
        for old, new in changes.items():
            assert old in page
            page = page.replace(old, new)
        Path("rmsnorm_checks").mkdir(exist_ok=True)
        for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
            Path(name).write_text(code)
        Path("kernelwatch.toml").write_text('kernels.rmsnorm.folder = "rmsnorm_checks"')
        done = kernelwatch(*arguments)
        assert "Traceback" not in done.stderr
        return done

    return check


@pytest.mark.parametrize(
    ("old", "new", "cases", "status", "words"),
    [
        ('{"x": Argument', '{"input": Argument', "range/*-largest-positive", 3, "names 'input'"),
        ('"weight": Argument', '"wieght": Argument', "memory/offset-1", 3, "names 'wieght'"),
        ('draw.normal("x"', 'draw.normal("X"', "range/x-zero", 3, "gives values to 'x'"),
        (SPEC, SPEC + 'aliases={"same": ("x", "w")},', "in-a-row/same", 3, "names 'w'"),
        ('{"x": 0, "y": 0}', '{"x": 0, "out": 0}', "isolation/rows-others", 3, "names no output"),
        ('{"x": 0, "y": 0}', '{"input": 0, "y": 0}', "isolation/rows-others", 3, "names no input"),
        ('{"x": 0, "y": 0}', '{"x": 0, "y": 0, "wieght": 0}', "isolation/rows-others", 3, "name 'wieght'"),
        ('views = ("x",)', 'views = ("x", "wieght")', "views/fused", 3, "name 'wieght'"),
        ("0.5}, masks", '0.5}, ("esp",), masks', "options/*", 3, "keyword 'esp'"),
        ('{"rows": rows}, timed', '{"rows": rows}, aliases=("x", "w"), timed', "rows/1", 3, "names 'w'"),
        ('{"epsilon": 0.5}', '{"epsilom": 0.5}', "*", 2, "did you mean 'epsilon'"),
        ('"width": Count', '"widht": Count', "*", 2, "did you mean 'width'"),
        (SPEC, 'independent={"rows": {"row": 3}},', "*", 2, "did you mean 'rows'"),
        (SPEC, SPEC + OWN_SPEC, "*", 2, "'epsilon', which changes nothing"),
        (SPEC, SPEC + 'past_grid={"rows": {"row": 65537}},', "*", 2, "unknown trait 'row'"),
        (SPEC, SPEC + 'compiled_for=["widths"],', "*", 2, "unknown count 'widths'"),
        ("Values.SMALL_ROWS", '"small_rows"', "*", 2, "did you mean"),
        ('Case("rmsnorm.forward", "",', 'Case("rmsnorm.fwd", "",', "*", 2, "unknown slot 'rmsnorm.fwd'"),
    ],
)
def test_a_misspelt_name_is_named(check, old, new, cases, status, words):
    done = check({old: new}, "check", "rmsnorm", "--case", f"*/{cases}", "--case", "*/rows/127")
    assert (done.returncode, words in done.output) == (status, True), done.output


def test_a_hunt_in_such_a_contract_could_not_tell(check):
    done = check({'{"x": Argument': '{"input": Argument'}, "hunt", "rmsnorm", "--seconds", "1")
    assert (done.returncode, "names 'input'" in done.output) == (3, True), done.output


def test_an_argument_that_only_an_option_brings_is_varied_only_with_it(check):
    changes = {
        '"weight": Argument(1)': '"weight": Argument(1), "extra": Argument(1, (-1, 1))',
        '"weight", (width,))}': '"weight", (width,))} | '
        '({"extra": draw.normal("extra", (4,))} if self.spec.epsilon > 0.1 else {})',
    }
    done = check(changes, "check", "rmsnorm", "--case", "*/range/extra-zero*")
    assert (done.returncode, "1 passed, 1 not run" in done.output) == (0, True), done.output


def test_a_misspelt_module_of_one_slot_is_not_hidden_by_another_slot(check):
    second = {
        "[SLOT], Options": '[SLOT, Slot("rmsnorm.fast", "troch:rms_norm")], Options',
        "    yield from view_cases(base)": '    yield Case("rmsnorm.fast", "rows/1", base.subject, base.spec)',
    }
    done = check(second, "check", "rmsnorm", "--case", "*/rows/1")
    assert (done.returncode, "troch is not installed" in done.stdout) == (3, True), done.output
