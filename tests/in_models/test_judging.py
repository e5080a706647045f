"""Whether a kernel is wrong is judged at each call that a model makes."""

import sys
from pathlib import Path

import pytest

import kernelwatch
from services import kernelwatch as command
from services import process

ONLY = "*/model/*"


def checked(model, function=None, kernel="sage2", **keywords):
    impl = {f"{kernel}.attention": function} if function else None
    report = kernelwatch.check(kernel, models=[f"tiny_models:{model}"], cases=[ONLY], impl=impl, **keywords)
    ((_, case),) = report.cases()
    return case


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        ("sampler", 12),
        ("padded", 2),
        ("nested", 3),
        ("calls_the_kernel", 12),
        ("compiled", 3),
        ("with_its_own_settings", 12),
    ],
)
def test_a_right_kernel_is_green_and_loses_what_right_roundings_do(model, calls):
    case = checked(model)
    assert (case.id, case.status) == (f"sage2.attention/model/{model}", "pass"), case.message
    run = case.result.model
    (output,) = run.outputs.values()
    assert (run.judged, run.fell_back, output.noise.error) == (calls, {}, 0)
    assert [0.5 < output.loss.error / each.error < 1.5 for each in output.roundings] == [True] * 3
    assert 0.002 < case.result.loss < 0.2


def test_sol_takes_a_padded_batch():
    case = checked("padded", kernel="sol")
    assert (case.status, case.result.model.judged) == ("pass", 2), case.message


@pytest.mark.parametrize(
    ("model", "bug", "place", "fault"),
    [
        ("sampler", "scale_from_0", "Net.blocks.0@0", "mismatch"),
        ("sampler", "nan_from_4", "Net.blocks.1@1", "non_finite"),
        ("sampler", "later_from_11", "Net.blocks.2@3", "mismatch"),
        ("sampler", "later_from_13", "Net.blocks.0@0", "mismatch"),  # Only after the first pass.
        ("long", "row_from_1", "Net.blocks.1@0", "mismatch"),  # It is judged on a sample, which must hold that row.
        ("padded", "row_from_3", "Net.blocks.1@0", "mismatch"),
    ],
)
def test_the_first_wrong_call_is_named(model, bug, place, fault):
    case = checked(model, f"impls.in_models:sage2_{bug}")
    assert (case.status, case.result.failed_at, case.faults) == ("fail", place, [fault])
    assert case.message.startswith("first in layer {} at step {}: ".format(*place.split("@")))


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("raise ValueError", "exception"),
        ("os.abort()", "crash"),
        ("return torch.empty_like(q)", "non_finite"),
        ("k.mul_(2)", "input_changed"),
    ],
)
def test_a_model_that_catches_errors_hides_no_fault_and_the_call_is_saved(code, fault):
    Path("mine.py").write_text(
        "import os, torch\nfrom impls.attention import exact\n"
        f"def f(q, k, v, **keywords):\n    output = exact(q, k, v, **keywords)\n    {code}\n    return output"
    )
    model = ("--model", "tiny_models:forgiving", "--case", ONLY)
    done = command(
        "check", "sage2", *model, "--impl", "sage2.attention=mine.py:f", "--save", "saved", "--output", "r.json"
    )
    assert (done.returncode, f'"{fault}"' in Path("r.json").read_text()) == (1, True), done.output
    assert "first in layer Net.blocks.0 at step 0" in done.stdout
    (script,) = Path("saved").glob("*/repro.py")
    assert script.with_name("tensors.safetensors").stat().st_mode & 0o777 == 0o600
    if fault == "non_finite":
        assert process(sys.executable, script).returncode == 1
        Path("mine.py").write_text("from impls.attention import exact as f")
        assert process(sys.executable, script).returncode == 0


@pytest.mark.parametrize(
    ("code", "place", "fault"),
    [
        ("output = ring.setdefault(next(calls) % 2, output).copy_(output)", "Net.blocks.2@0", "unrepeatable"),
        ("torch.rand(1)", "Net.blocks.0@0", "global_state"),
    ],
)
def test_a_right_answer_that_spoils_the_rest_of_the_model_is_wrong(code, place, fault):
    Path("mine.py").write_text(
        "import itertools, torch\nfrom impls.attention import exact\nring, calls = {}, itertools.count()\n"
        f"def f(q, k, v, **keywords):\n    output = exact(q, k, v, **keywords)\n    {code}\n    return output"
    )
    case = checked("sampler", "mine.py:f")
    assert (case.result.failed_at, case.faults) == (place, [fault])


def test_the_script_of_a_bug_that_needs_earlier_calls_does_not_say_fixed():
    late = ("--impl", "sage2.attention=impls.in_models:sage2_later_from_11")
    done = command("check", "sage2", "--model", "tiny_models:sampler", "--case", ONLY, *late, "--save", "saved")
    assert "depends on earlier calls" in done.stdout
    (script,) = Path("saved").glob("*blocks.2@3/repro.py")
    assert process(sys.executable, script).returncode != 0


@pytest.mark.parametrize(
    ("model", "kernel", "words"),
    [
        ("by_hand", "sage2", "never called sage2.attention: all 12 of its calls fell back, as when it is a softmax"),
        ("sampler", "sol", "never called sol.attention: all 12 of its calls fell back, as when Sol takes only"),
        ("raises", "sage2", "the model raised ValueError in its exact pass"),
        ("returns_nothing", "sage2", "must return a tensor"),
        ("not_finite", "sage2", "holds NaN or infinity in its exact pass"),
    ],
)
def test_a_model_that_says_nothing_of_the_kernel_could_not_tell(model, kernel, words):
    case = checked(model, kernel=kernel)
    assert (case.status, words in case.message) == ("error", True), case.message


def test_calls_that_fall_back_are_counted_and_said():
    done = command("check", "sage2", "--model", "tiny_models:partly_biased", "--case", ONLY)
    assert done.returncode == 0
    assert "Not tested: 4 calls fell back, because its mask adds a bias to the scores." in done.stdout


@pytest.mark.parametrize(
    ("globs", "status", "counts"),
    [(["blocks.0", "*@3"], "pass", (6, 6)), (["block.0"], "error", (12, 0)), (["*"], "error", (0, 12))],
)
def test_calls_that_are_kept_exact_never_reach_the_kernel(globs, status, counts):
    Path("kernelwatch.toml").write_text(f"models = [{{function = 'tiny_models:sampler', keep_exact = {globs}}}]")
    case = checked("sampler")
    assert (case.status, (case.result.model.judged, case.result.model.kept_exact)) == (status, counts)


def test_an_added_kernel_is_swapped_in_for_its_reference(own_example_kernel):
    Path("product.py").write_text(
        "import torch\n"
        "def plain(x, w):\n    return x.sin() * w\n"
        "def fast(x, w):\n    return x.sin() * w * (1.1 if len(x) == 13 else 1)\n"
        "def example():\n    return {'x': torch.randn(8, 64), 'w': torch.randn(64)}\n"
        "def model(rows=12):\n    return plain(plain(torch.randn(rows, 64), torch.ones(64)), torch.ones(64))\n"
        "def odd():\n    return model(13)\n"
    )
    added = command(
        "add",
        "mine",
        "--function",
        "product.py:fast",
        "--reference",
        "product.py:plain",
        "--example",
        "product.py:example",
    )
    assert added.returncode == 0, added.output
    report = kernelwatch.check("mine", models=["product.py:model", "product.py:odd"], cases=[ONLY])
    assert [(case.status, case.result.failed_at) for _, case in report.cases()] == [
        ("pass", ""),
        ("fail", "product.py:9@0"),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sage2", "--model", "absent.py:run"], "there is no file"),
        (["sage2", "--model", "tiny_models"], "module:function"),
        (["sage2", "--model", "tiny_models:absent", "--case", ONLY], "does not exist"),
        (["flashkda", "--model", "tiny_models:sampler"], "nothing would test --model"),
        (["sage2", "--model", "a:run", "--model", "b:run"], "give one a `name`"),
        (["sage2", "--search", "20"], "needs a model"),
        (["sage2", "--set", "models=[{function='a:b', ops=['sage.attention']}]"], "sage2.attention"),
    ],
)
def test_bad_usage(arguments, words):
    done = command("check", *arguments)
    assert (done.returncode, words in done.output) == (2, True), done.output
