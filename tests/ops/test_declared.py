"""An op that is only declared gets every class of cases, a hunt and capture. A misspelt name in it is refused."""

import json
from pathlib import Path

import pytest
import torch

import kernelwatch as api
from example_kernel import write_example
from impls.scripts import status_of
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings
from services import kernelwatch

INDEPENDENT = 'independent=["batch", "rows"],'
MINE = """
import os, torch
def f(x, shape, weight, eps):
    right = torch.nn.functional.rms_norm(x, shape, weight, eps)
    return right if os.path.exists(os.path.dirname(__file__) + "/fixed") else {}
"""
NEEDS_MORE = ("no_gpu", "profile")
WITH_MINE = ("--impl", "rmsnorm.forward=mine:f")


@pytest.fixture
def example(own_example_kernel):
    def command(changes, *arguments):
        write_example(changes)
        Path("kernelwatch.toml").write_text('kernels.rmsnorm.folder = "rmsnorm_checks"')
        done = kernelwatch(*arguments)
        assert "Traceback" not in done.stderr
        return done

    return command


def results():
    return json.loads(Path("result.json").read_text())["cases"]


def test_right_functions_pass_every_class_in_every_type(example):
    Path("mine.py").write_text(  # As Llama has it, which rounds twice.
        MINE.format("weight * (x.float() * (x.float().square().mean(-1, True) + eps).rsqrt()).to(x.dtype)")
    )
    types = {INDEPENDENT: f'{INDEPENDENT} dtypes=["bfloat16", "float16", "float32"],'}
    named = 'kernels.rmsnorm.implementations.forward.llama="mine:f"'
    done = example(types, "check", "rmsnorm", "--set", named, "--output", "result.json")
    assert done.returncode == 0, done.output
    classes = {case["id"].split("/")[1] for case in results() if case["status"] == "pass"}
    assert classes == {
        "values",
        "execution",
        "views",
        "timed",
        "counts",
        "options",
        "range",
        "memory",
        "isolation",
        "in-a-row",
        "callers",
    }
    unanswered = [case["id"] for case in results() if case["status"] != "pass" and case["skip"] not in NEEDS_MORE]
    assert unanswered == ["rmsnorm.forward@llama/callers/compile-fullgraph"]  # It looks for a file.


@pytest.mark.parametrize(
    ("wrong", "case", "fault"),
    [
        ("right * 1.01", "timed", "mismatch"),
        ("torch.nn.functional.rms_norm(x, shape, weight, 1e-6)", "options/large-eps", "ignored_option"),
        ("torch.nn.functional.rms_norm(x, shape, weight, 0.0)", "range/x-zero", "non_finite"),
        ("right.index_fill(2, torch.tensor([64]), 0) if shape == (65,) else right", "counts/width-65", "mismatch"),
        ("right * 2 if eps > 0.1 and shape[0] % 8 else right", "options/large-eps+ragged", "mismatch"),
        ("right * 2 if x.stride(1) == 1 else right", "memory/only-x-transposed", "mismatch"),
        ("right + 0 * x.float().exp().bfloat16()", "range/x-largest-positive", "non_finite"),
        ("right + 0 * x.roll(1, 0)", "isolation/batch-nan", "not_isolated"),
        ("right if x.is_contiguous() else right.flip(1)", "views/fused", "mismatch"),
        ("right.float()", "counts/rows-1", "wrong_form"),
        ("x.copy_(right)", "counts/rows-1", "input_changed"),
        ("x.copy_(right).clone()", "options/large-eps", "input_changed"),
    ],
)
def test_a_wrong_function_is_caught_and_its_script_fails_until_the_fix(example, wrong, case, fault):
    Path("mine.py").write_text(MINE.format(wrong))
    done = example({}, "check", "rmsnorm", *WITH_MINE, "--case", f"*/{case}", "--output", "result.json", "--save", "s")
    assert (done.returncode, fault in results()[0]["faults"]) == (1, True), done.output
    (script,) = Path.cwd().glob("s/*/repro.py")
    assert status_of(script) == 1
    Path("fixed").touch()
    assert status_of(script) == 0


def test_an_output_of_integers_passes_every_class_and_must_be_exact(example):
    Path("mine.py").write_text("def f(x, *_): return x.argmax(-1)\ndef g(x, *_): return x[..., :-1].argmax(-1)")
    changes = {
        'outputs={"y": X}': 'outputs={"y": Tensor("batch, rows", "int64")}',
        "return x * (": "return x.argmax(-1)  # ",
        ", masks_or_scales=True": "",
    }
    assert example(changes, "check", "rmsnorm", *WITH_MINE).returncode == 0
    assert example(changes, "check", "rmsnorm", "--impl", "rmsnorm.forward=mine:g", "--case", "*/timed").returncode == 1


def test_the_changelogs_rewritten_example_runs(example):
    example({}, "cases", "rmsnorm")
    write_example(source="CHANGELOG.md")
    done = kernelwatch("check", "rmsnorm", "--case", "*/counts/*", "--case", "*/options/large-epsilon")
    assert (done.returncode, "8 passed" in done.stdout) == (0, True), done.output


def test_each_option_is_timed_at_the_middle_size(example):
    middle = {INDEPENDENT: f'{INDEPENDENT} middle={{"rows": 4096}},'}
    listed = example(middle, "cases", "rmsnorm").stdout.split()
    timed = [each.partition("/")[2] for each in listed if "/timed" in each and "=" not in each]
    assert timed == ["timed", "timed/ragged", "timed/fused", "timed/with-large-eps"]
    rows = {case.name: case.spec.rows for case in all_cases(Settings(), "rmsnorm") if case.name in timed}
    assert rows == dict.fromkeys(timed, 4096) | {"timed/ragged": 4095}
    in_tiles = example(middle | {"Axis(70)": "Axis(64, range(16, 257, 16))"}, "cases", "rmsnorm").stdout
    assert "timed/fused" in in_tiles and "timed/ragged" not in in_tiles


def test_a_hunt_finds_what_no_case_lists(example):
    Path("mine.py").write_text(MINE.format("-right if eps > 0.1 and len(x) == 3 else right"))
    done = example({}, "hunt", "rmsnorm", *WITH_MINE, "--seconds", "5", "--seed", "1")
    assert (done.returncode, "hunt/large-eps+rows=1+batch=3+width=64" in done.output) == (1, True), done.output


def test_a_models_calls_are_captured_and_checked(example):
    example({}, "cases", "rmsnorm")
    with api.capture("calls"):
        torch.nn.RMSNorm(96, eps=1e-5)(torch.randn(2, 33, 96))
        torch.nn.RMSNorm(96)(torch.randn(2, 33, 96))  # With no eps, which the op has no way to say.
        torch.nn.RMSNorm((33, 96), eps=1e-5)(torch.randn(2, 33, 96))
    asked = ("check", "rmsnorm", "--workload", "calls", "--case", "*/workload/*", "--output", "result.json")
    assert example({}, *asked).returncode == 0
    (case,) = results()
    assert {"rows": 33, "batch": 2, "width": 96, "eps": 1e-5}.items() <= case["traits"].items()
    Path("mine.py").write_text(MINE.format("right * 1.01"))
    assert example({}, *asked, *WITH_MINE).returncode == 1


def test_no_derived_case_has_a_size_that_the_op_does_not_allow(example):
    Path("mine.py").write_text(MINE.format("right if x.shape[1] % 16 == 0 else 1 / 0"))
    done = example({"Axis(70)": "Axis(64, range(16, 257, 16))"}, "check", "rmsnorm", *WITH_MINE)
    assert done.returncode == 0, done.output


def test_a_tensor_that_only_an_option_brings_is_varied_only_with_it(example):
    changes = {
        '"eps": 1e-6},': '"eps": 1e-6}, keywords={"bias": Tensor("width", when="biased", optional=True)},',
        '"large-eps": Option({"eps": 0.5}': '"biased": Option({"biased": True}',
        "weight, eps):\n    return": "weight, eps, bias=0):\n    return bias +",
    }
    listed = example(changes, "cases", "rmsnorm").stdout.split()
    assert [each for each in listed if "/bias-zero" in each] == ["rmsnorm.forward/range/bias-zero+biased"]
    done = example(changes, "check", "rmsnorm", "--case", "*/options/biased", "--case", "*/timed")
    assert (done.returncode, "1 passed, 1 not run" in done.output) == (0, True), done.output
    assert "Lacks an option: rmsnorm.forward/options/biased" in done.output


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('Tensor("width")', 'Tensor("widht")', "did you mean 'width'"),
        ('"(width,)"', '"(widht,)"', "did you mean 'width'"),
        ('"width": Axis', '"widht": Axis', "unknown name 'width'"),
        ('axes={"rows"', 'axes={"heads": Axis(2), "rows"', "uses the axis 'heads'"),
        ('{"eps": 0.5}', '{"esp": 0.5}', "did you mean 'eps'"),
        ('["batch", "rows"]', '["batch", "row"]', "did you mean 'rows'"),
        ('["batch", "rows"]', '{"rows": {"row": 3}}', "did you mean 'rows'"),
        ('outputs={"y": X}', 'outputs={"y": Tensor("rows, width")}', "'batch' must be in the shapes"),
        ('strides="any"', 'strides="anny"', "did you mean"),
        ('strides="any"', 'stride="any"', "'stride'"),
        ('strides="any"', 'listed=["small_rows"]', "did you mean"),
        ('Tensor("width")', 'Tensor("width", "flaot32")', "did you mean 'float32'"),
        ('Tensor("width")', 'Tensor("width", when="weighted")', "no option sets 'weighted'"),
        (INDEPENDENT, 'indepedent=["rows"],', "'indepedent'"),
        (INDEPENDENT, 'dtypes=["bf16"],', "unknown type 'bf16'"),
        (INDEPENDENT, 'aliases={"same": ("x", "w")},', "unknown tensor 'w'"),
        (INDEPENDENT, 'past_grid={"rows": {"row": 65537}},', "did you mean 'rows'"),
        (INDEPENDENT, 'compiled_for=["widths"],', "unknown axis 'widths'"),
        (INDEPENDENT, 'larger={"row": 500},', "unknown axis 'row'"),
        (INDEPENDENT, 'timed={"full": {"row": 500}},', "did you mean 'rows'"),
        (INDEPENDENT, 'cases=lambda base, _: [base.variant("a", {"row": 3})],', "'row'"),
        (INDEPENDENT, 'cases=lambda base, _: [base.variant("a", values=(("X", "huge"),))],', "unknown tensor 'X'"),
        (INDEPENDENT, 'keywords={"fused": Value("fused", False, optional=True)},', "'fused'"),
        ('{"eps": 0.5}', '{"eps": 1e-6}', "would test nothing"),
        ('Option({"eps": 0.5}, masks_or_scales=True)', "Option({})", "would test nothing"),
        ('Option({"eps": 0.5}, masks_or_scales=True)', '{"eps": 0.5}', "as Option(...)"),
        ('"large-eps"', '"weight"', "rename 'weight'"),
        ('"large-eps"', '"eps=0.5"', "rename 'eps=0.5'"),
        (INDEPENDENT, 'independent="rows",', "as a list"),
        ('"torch.nn.functional:rms_norm"', '"mine.py:f"', "as module:function"),
        ('"rmsnorm.forward"', '"rmsnrom.forward"', "must be named rmsnorm.NAME"),
        ("reference:rms_norm", "reference:rmsnorm", "cannot use its reference"),
        ('"torch.nn.functional:rms_norm"', '"rmsnorm_checks.reference:rms_norm"', "is the function under test"),
    ],
)
def test_a_misspelt_name_is_refused(example, old, new, words):
    done = example({old: new}, "check", "rmsnorm", "--case", "*/counts/rows-17")
    assert (done.returncode, words in done.output) == (2, True), done.output


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return x * (", "return 1 / 0 * (", "the reference raised ZeroDivisionError"),
        ('outputs={"y": X}', 'outputs={"y": Tensor("batch, rows, 2 * width")}', "the op declares [2, 17, 512]"),
        ('outputs={"y": X}', 'outputs={"y": X, "z": X}', "the reference returned Tensor"),
    ],
)
def test_a_reference_that_does_not_fit_is_never_blamed_on_the_function(example, old, new, words):
    done = example({old: new}, "check", "rmsnorm", "--case", "*/counts/rows-17")
    assert (done.returncode, words in done.output) == (3, True), done.output


def test_the_reference_cannot_be_put_in_the_functions_place(example):
    done = example({}, "check", "rmsnorm", "--impl", "rmsnorm.forward=rmsnorm_checks.reference:rms_norm")
    assert (done.returncode, "is the function under test" in done.output) == (2, True), done.output


def test_a_misspelt_module_of_one_op_is_not_hidden_by_another_op(example):
    second = '[FORWARD, __import__("dataclasses").replace(FORWARD, name="rmsnorm.fast", function="troch:rms_norm")]'
    done = example({"[FORWARD]": second}, "check", "rmsnorm", "--case", "*/counts/rows-17")
    assert (done.returncode, "troch is not installed" in done.stdout) == (3, True), done.output


OPERATOR = """
import torch
@torch.library.custom_op("mine::norm", mutates_args=())
def norm(x: torch.Tensor, shape: list[int], weight: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, shape, weight, eps)
norm.register_fake(lambda x, shape, weight, eps: {})
"""


@pytest.mark.parametrize(("fake", "status"), [("torch.empty_like(x)", 0), ("torch.empty_like(x).float()", 1)])
def test_an_operators_fake_implementation_must_be_true(example, fake, status):
    Path("mine.py").write_text(OPERATOR.format(fake))
    done = example({}, "check", "rmsnorm", "--impl", "rmsnorm.forward=mine:torch.ops.mine.norm", "--case", "*/compile")
    assert (done.returncode, "opcheck" in done.output) == (status, bool(status)), done.output


def test_a_case_whose_error_is_not_followed_is_green_against_its_own_night(example):
    asked = ("check", "rmsnorm", "--case", "*/range/x-smallest")
    assert example({}, *asked, "--output", "first.json").returncode == 0
    assert kernelwatch("report", "first.json", "--store", "store").returncode == 0
    (stored,) = Path("store").glob("runs/*/reports/*/report.json")
    assert json.loads(stored.read_text())["checks"][0]["cases"][0]["result"]["errors"] == {}
    assert (done := kernelwatch(*asked, "--store", "store")).returncode == 0, done.output

    # Release 0.2 did enter such errors in the history.
    night = json.loads(Path("first.json").read_text())
    night["cases"][0]["errors"] = {"y": {"value": 0.002}}
    Path("followed.json").write_text(json.dumps(night))
    assert kernelwatch("report", "followed.json", "--store", "older").returncode == 0
    assert (done := kernelwatch(*asked, "--store", "older")).returncode == 0, done.output
