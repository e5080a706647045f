"""`kernelwatch add`, as the docs show it, and what the kernel then has."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from example_kernel import write_example
from services import airflow_states, process

FLAGS = ("--function", "swiglu:swiglu", "--reference", "swiglu:reference", "--example", "swiglu:example")
BUILD = "import torch\ndef f(x, {}):\n    return {}\n"
WRAPPER = """
import torch
def f(**keywords):
    import built
    return built.f(**keywords)
def reference(x): return x.relu()
def example(): return {"x": torch.randn(8, 64, device="cuda")}
"""
LATE = """
import torch
def f(gate, up):
    import swiglu
    return swiglu.swiglu(gate, up)
def reference(gate, up): return torch.nn.functional.silu(gate) * up
def example(): return {name: torch.randn(8, 64, requires_grad=True) for name in ("gate", "up")}
"""


def command(*arguments):
    """In a process of its own, since `add` sets up Triton's interpreter for good."""
    done = process(sys.executable, "-m", "kernelwatch", *arguments)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def add_swiglu(changes=()):
    write_example(changes, source="docs/adding-a-kernel.md")
    return command("add", "swiglu", *FLAGS)


def test_the_docs_kernel_is_green_in_the_nightly():
    Path("kernelwatch.toml").write_text(
        "".join(f"kernels.{x}.enabled = false\n" for x in ("sage2", "flashkda", "sol", "nvfp4"))
    )
    assert add_swiglu().returncode == 0
    done = command("run")
    assert (done.returncode, "Triton's interpreter" in done.stdout) == (0, True), done.output
    assert airflow_states()["check.swiglu.local"] == "success"


def test_without_its_contiguous_upstream_it_is_red_and_the_script_says_so():
    add_swiglu({"upstream.contiguous()": "upstream"})
    done = command("check", "swiglu", "--case", "*/example", "--case", "*-out-transposed", "--save", "saved")
    assert (done.returncode, "1 wrong, 1 passed" in done.stdout.replace("2 passed", "1 passed")) == (1, True), (
        done.output
    )
    (script,) = Path("saved").glob("*/repro.py")
    assert process(sys.executable, script).returncode == 1
    write_example(source="docs/adding-a-kernel.md")
    assert process(sys.executable, script).returncode == 0


def test_a_hunt_finds_what_no_case_lists_and_a_capture_is_checked():
    Path("built.py").write_text(BUILD.format("", "x.relu() + (x.shape[1] % 7 == 5 and len(x) > 20)"))
    Path("mine.py").write_text(WRAPPER.replace("**keywords", "x"))
    command("add", "mine", "--function", "mine:f", "--reference", "mine:reference", "--example", "mine:example")
    assert command("hunt", "mine", "--seconds", "8", "--seed", "0").returncode == 1
    Path("model.py").write_text("import torch, mine\nmine.f(torch.randn(30, 12))")
    assert command("capture", "--output", "calls", "--", sys.executable, "model.py").returncode == 0
    done = command("check", "mine", "--workload", "calls", "--case", "*/workload/*")
    assert (done.returncode, "1 wrong" in done.stdout) == (1, True), done.output


def test_a_bump_must_keep_what_callers_rely_on():
    heads = {
        "same": ("", "x.clamp_min(0)", None),
        "strides": ("", "x.relu().mT.contiguous().mT", r"out has the strides \[1, 8\], and in the base \[64, 1\]"),
        "nan": ("", "torch.where(x > 0, x, 0)", "with a NaN in x, out has only numbers"),
        "keyword": ("**_", "x.relu()", "an unknown keyword is swallowed, and in the base is refused"),
    }
    Path("mine.py").write_text(WRAPPER)
    for name, (more, answer, _) in heads.items():
        Path(name).mkdir()
        Path(name, "built.py").write_text(BUILD.format(more, answer))
    command("add", "mine", "--function", "mine:f", "--reference", "mine:reference", "--example", "mine:example")
    cases = ("--case", "mine.forward/example", "--case", "*/habits")
    for name, (_, _, words) in heads.items():
        done = command("compare", "mine", "--base", "./same", "--head", f"./{name}", *cases)
        assert (done.returncode, bool(re.search(words or "GREEN", done.stdout))) == (bool(words), True), done.output
    assert command("compare", "mine", "--base", "./keyword", "--head", "./same", *cases).returncode == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("sage2", "", "", "there is a kernel sage2 already"),
        ("../up", "", "", "a kernel's name is"),
        ("swiglu", "swiglu:swiglu", "swiglu:swigul", "the function .* does not load"),
        ("swiglu", "swiglu:swiglu", "swiglu:reference", "the reference is the function under test"),
        ("swiglu", "swiglu:example", "absent:example", "the example absent:example does not load"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(name, old, new, words):
    write_example(source="docs/adding-a-kernel.md")
    done = command("add", name, *(new if each == old else each for each in FLAGS))
    assert (done.returncode, bool(re.search(words, done.stderr))) == (2, True), done.output
    assert not [*Path().glob("*.toml"), *Path().glob("*/op.py")]


def test_a_triton_kernel_in_a_notebooks_cell_is_checked():
    from jupyter_client.manager import run_kernel

    write_example(source="docs/adding-a-kernel.md")
    cell, shown = Path("swiglu.py").read_text(), []
    Path("swiglu.py").unlink()
    call = "import kernelwatch\nkernelwatch.check(swiglu, reference=reference, example=example, cases=['*/options/*'])"
    with run_kernel(stderr=subprocess.DEVNULL) as client:
        for code in (cell, call):
            client.execute_interactive(code, output_hook=shown.append, timeout=120)
    values = [each["content"] for each in shown if each["msg_type"] in ("execute_result", "error")]
    assert values[0].get("data", {}).get("text/plain", "").startswith("GREEN"), values


def test_the_script_interprets_a_kernel_that_is_imported_only_by_the_call():
    write_example(
        {"upstream.contiguous()": "upstream.contiguous() * (len(upstream) == 8)"}, source="docs/adding-a-kernel.md"
    )
    Path("late.py").write_text(LATE)
    command("add", "late", "--function", "late:f", "--reference", "late:reference", "--example", "late:example")
    assert command("check", "late", "--case", "*/counts/rows-17", "--save", "saved").returncode == 1
    (script,) = Path("saved").glob("*/repro.py")
    done = process(sys.executable, script)
    assert (done.returncode, "BUG: gate.grad" in done.stdout) == (1, True), done.output
