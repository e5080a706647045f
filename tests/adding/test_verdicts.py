"""What a function that is checked from a reference and an example may do, and what it is blamed for."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kernelwatch
from added import checked, normal, product, red
from impls.scripts import status_of

pytestmark = pytest.mark.usefixtures("own_folders")


def test_only_the_examples_call_must_be_answered():
    def round_only(x, w):
        assert len(w) % 64 == 0
        return product(x, w)

    report = checked(round_only, "example", "counts/width-65")
    assert (bool(report), "Refused: my_round_only.forward/counts/width-65" in str(report)) == (True, True)
    assert checked(round_only, "example", example={"x": normal(8, 32), "w": normal(32)}).exit_status == 1


def test_a_wrong_shape_is_no_refusal():
    assert checked(lambda x, w: product(x, w)[:64], "example", "counts/rows-65").exit_status == 1


def test_an_overwritten_input_is_suggested_and_then_allowed():
    keywords = {"reference": lambda x: x * 2, "example": {"x": normal(8, 64).detach()}}
    assert "give it overwrites=['x']" in str(checked(lambda x: x.mul_(2).clone(), "example", **keywords))
    assert checked(lambda x: x.mul_(2).clone(), "example", "execution/repeat", overwrites=["x"], **keywords)


def test_work_in_place_is_judged():
    keywords = {
        "reference": lambda x, y: x.add_(y) is None or None,
        "example": {"x": torch.randn(8, 64), "y": torch.randn(64)},
    }
    assert checked(lambda x, y: x.sub_(-y), "example", "execution/repeat", **keywords)
    said = str(checked(lambda x, y: x + y, "example", **keywords))
    assert ("x.after" in said, "The reference changes x in place" in said) == (True, True)


def test_an_index_that_is_read_past_the_last_is_harmless():
    def overreading(table, ids):
        return (
            table[ids.as_strided((len(ids) + 1,), (1,))].clone()[:-1]
            + 0 * table.index_select(0, ids.as_strided((len(ids) + 1,), (1,)))[-1]
        )

    example = {"table": torch.randn(64, 16), "ids": torch.randint(64, (8,))}
    assert checked(overreading, "counts/rows-17", reference=lambda table, ids: table[ids], example=example)


def test_a_function_that_asks_for_a_gpu_could_not_tell_without_one():
    def on_gpu(x, w):
        assert x.is_cuda
        return product(x, w)

    assert checked(on_gpu, "example").exit_status == (0 if torch.cuda.is_available() else 3)


def test_a_script_sees_the_fix_in_a_module(tmp_path, monkeypatch):
    (module := tmp_path / "to_be_fixed.py").write_text("def f(x, w): return x.sin() * w.detach()")
    monkeypatch.syspath_prepend(tmp_path)
    (case,) = red(checked(__import__("to_be_fixed").f, "example")).values()
    assert status_of(script := Path(case.result.saved, "repro.py")) == 1
    module.write_text("def f(x, w): return x.sin() * w")
    assert status_of(script) == 0
    shutil.rmtree(tmp_path / "kept")


def test_it_is_said_when_every_other_size_is_refused():
    def one_size(x, w):
        assert len(w) == 64
        return product(x, w)

    assert "answered for no width but 64" in str(checked(one_size, "example", "counts/width-*[0-9]"))


def test_a_function_that_does_not_take_the_examples_keywords_is_not_called_wrong():
    with pytest.raises(kernelwatch.UsageError, match="does not take the example's keywords"):
        checked(lambda y, w: product(y, w))


def test_a_function_may_hold_one_of_torchs_renamed_types():
    def function(x, w, backend=torch.nn.attention.SDPBackend.MATH):
        with torch.nn.attention.sdpa_kernel(backend):
            return product(x, w)

    kind = torch.nn.attention.SDPBackend
    assert checked(lambda x, w: function(x, w, kind.MATH), "example")


def test_a_flag_that_makes_it_another_op_is_left_to_a_second_example():
    def relu(x, inplace=False, with_signs=False):
        signs, out = x.sign(), F.relu(x, inplace)
        return (out, signs) if with_signs else out

    example = [{"x": torch.randn(8, 64)}, {"x": torch.randn(8, 64), "inplace": True}]
    report = kernelwatch.check(
        lambda x, **flags: relu(x, **flags), reference=relu, example=example, cases=["*/example", "*/counts/rows-65*"]
    )
    assert (bool(report), "Not varied: inplace, with_signs" in str(report)) == (True, True)


def test_a_tensor_that_is_multiplied_by_zero_is_still_read():
    def reference(x, y, beta):
        y.copy_(x + beta * y)

    example = {"x": torch.randn(8, 64), "y": torch.randn(8, 64), "beta": 0.0}
    assert checked(
        lambda x, y, beta: y.mul_(beta).add_(x), "example", "options/*", reference=reference, example=example
    )
