"""A green says nothing of what was named and never tested, so that is said."""

import pytest
import torch
from safetensors.torch import save_file

from services import BIN, kernelwatch, process

ONE = ("check", "sage2", "--case", "*prepare_v/length/33")


def test_a_killed_check_leaves_no_earlier_green_in_its_file():
    check = ("check", "flashkda", "--case", "*/length/33", "--output", "r.json")
    assert [kernelwatch(*check).returncode, kernelwatch("report", "r.json").returncode] == [0, 0]
    killed = process(BIN / "kernelwatch", *check, "--impl", "flashkda.fwd=impls.trouble:fwd_that_kills_the_check")
    done = kernelwatch("report", "r.json")
    assert (killed.returncode, done.returncode, "did not finish" in done.stdout) == (-9, 3, True)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--store typo", 2, "there is no store at"),
        ("--store empty", 0, "holds no run yet"),
        ("--impl sage2.prepare_v=a:b --impl sage2.prepare_v=c:d", 2, "two functions for sage2.prepare_v"),
        ("--source ./empty", 3, "empty was never loaded"),
        ("--impl sage2.attention=impls.attention:exact", 3, "impls.attention:exact was never called"),
        (
            "--impl sage2.attention=json:loads --impl sage2.prepare_v=impls.prepare_v:by_division",
            0,
            "json:loads was never",
        ),
    ],
)
def test_what_a_caller_named_in_vain(tmp_path, arguments, status, words):
    (tmp_path / "empty").mkdir()
    done = kernelwatch(*ONE, *arguments.split())
    assert (done.returncode, words in done.output) == (status, True), done.output


def test_quick_says_that_it_used_neither_the_pinned_source_nor_the_users_tensors(tmp_path):
    save_file({name: torch.ones(9, 1, 128) for name in "qkv"}, "qkv.safetensors")
    (tmp_path / "sageattention.py").touch()
    (tmp_path / "kernelwatch.toml").write_text(
        "kernels.sage2 = {qkv_file = 'qkv.safetensors', source = './'}\n"
        "skip = [{cases = ['*/[!c]*[!3]'], reason = 'r'}]"
    )
    done = kernelwatch("check", "sage2")
    assert done.returncode == 0
    assert "kernels.sage2.qkv_file was not used" in done.stdout
    assert "was never loaded, since stand-ins ran" in done.stdout


def test_no_stand_in_takes_the_place_of_a_source_that_lacks_the_kernel(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "kernelwatch.toml").write_text("kernels.flashkda.source = './empty'")
    done = kernelwatch("check", "flashkda", "--case", "*/length/33")
    assert (done.returncode, "provides no flash_kda" in done.stdout) == (3, True), done.output


def test_a_workload_of_the_settings_whose_calls_are_all_refused_shows_nothing(tmp_path):
    shapes = ", ".join(f"{name} = [1, 1, 9, 256]" for name in "qkv")
    (tmp_path / "calls.toml").write_text(f"[[calls]]\nslot = 'sage2.attention'\nshapes = {{{shapes}}}")
    (tmp_path / "narrow.py").write_text(
        "from impls.attention import exact\ndef f(q, k, v, tensor_layout):\n"
        "    assert q.shape[-1] <= 128\n    return exact(q, k, v, tensor_layout)"
    )
    (tmp_path / "kernelwatch.toml").write_text("workloads = ['calls.toml']\nkernels.sage2.impl.attention = 'narrow:f'")
    done = kernelwatch("check", "sage2", "--case", "*/workload/*,*attention/length/1")
    assert (done.returncode, "no call of the workload was answered" in done.stdout) == (3, True), done.output
