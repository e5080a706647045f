"""A private name of torch or Triton that has gone is our fault, and only in the cases that need it."""

import ast
import re
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import kernelwatch
from kernelwatch.calls.making import autotuner, internals
from kernelwatch.kernels.launching import Launcher
from services import REPOSITORY, process
from services import kernelwatch as command

RIGHT = "import torch\nfrom kernelwatch.kernels.sage2.portable import prepare_v as f\n"
PLAIN, STATE, LENGTHS, COMPILE = "length/33", "in-a-row/torch-state", "in-a-row/many-lengths", "callers/compile"
COUNTS_NOTHING = """
import collections, torch._dynamo.utils
torch._dynamo.utils.counters = collections.defaultdict(collections.Counter)
"""
BUILDS_WITH_TRITON = """
import triton
from triton.backends.compiler import GPUTarget
from kernelwatch.worker.triton_flag import set_flag
built = triton.compile(triton.compiler.ASTSource(set_flag, {"flag": "*i32"}), target=GPUTarget("cuda", 90, 32))
"""
RENAMES_THE_FINDER = """
import importlib.machinery as machinery
read = machinery.SourceFileLoader.get_code

def get_code(loader, name):
    if name != "triton.runtime.jit":
        return read(loader, name)
    return loader.source_to_code(loader.get_data(loader.path).replace(b"DependenciesFinder", b"Finder"), loader.path)

machinery.SourceFileLoader.get_code = get_code
"""


def statuses(code, *names):
    Path("mine.py").write_text(RIGHT + code)
    ids = [f"sage2.prepare_v/{name}" for name in names]
    cases = {
        case.id: case for _, case in kernelwatch.check("sage2", cases=ids, impl={"sage2.prepare_v": "mine:f"}).cases()
    }
    assert all("kernelwatch relies on" in case.message for case in cases.values() if case.status == "error")
    return [cases[each].status for each in ids]


@pytest.mark.parametrize(
    ("change", "needs_it"),
    [
        ("del torch._C._get_fp32_precision_getter", STATE),
        ("torch._C._get_fp32_precision_getter = lambda *_: 'none'", STATE),
        ("del torch.backends.cuda.cudnn_sdp_enabled", STATE),
        (COUNTS_NOTHING, LENGTHS),
        ("import triton.runtime\ndel triton.runtime.Autotuner", LENGTHS),
        ("import torch._dynamo\ntorch._dynamo.reset_code_caches = lambda: None", COMPILE),
    ],
    ids=["getter gone", "getter idle", "flag gone", "counter idle", "tuner gone", "reset idle"],
)
def test_only_the_case_that_needs_a_name_could_not_tell(change, needs_it):
    assert statuses(change, PLAIN, needs_it) == ["pass", "error"]


def test_with_every_name_in_place_those_cases_pass():
    assert statuses(f"import torch._dynamo\n{BUILDS_WITH_TRITON}", STATE, LENGTHS) == ["pass", "pass"]


def test_without_tritons_finder_only_a_triton_kernel_could_not_tell(tmp_path):
    Path("sitecustomize.py").write_text(RENAMES_THE_FINDER)
    Path("imports.py").write_text(f"{RIGHT}import triton")
    Path("builds.py").write_text(RIGHT + BUILDS_WITH_TRITON)
    named = 'kernels.sage2.implementations.prepare_v = {a = "imports:f", b = "builds:f"}'
    Path("kernelwatch.toml").write_text(named)
    arguments = ("-m", "kernelwatch", "check", "sage2", "--case", f"sage2.prepare_v@*/{PLAIN}")
    done = process(sys.executable, *arguments, env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "1 with no answer, 1 passed" in done.stdout) == (3, True), done.output
    assert re.search(r"prepare_v@b.*\n.*relies on Triton's DependenciesFinder", done.stdout)


def test_a_saved_script_cannot_tell_either():
    Path("mine.py").write_text(
        f"{RIGHT}right = f\ndef f(v):\n    torch.backends.cudnn.benchmark = True\n    return right(v)"
    )
    command("check", "sage2", "--case", f"*prepare_v/{STATE}", "--impl", "sage2.prepare_v=mine:f", "--save", "saved")
    Path("mine.py").write_text(f"{RIGHT}del torch._C._get_fp32_precision_getter")
    done = process(sys.executable, next(Path("saved").glob("*/repro.py")), "--here")
    assert (done.returncode, "Cannot tell: kernelwatch relies on" in done.stdout) == (2, True), done.output


@pytest.mark.parametrize("milliseconds", [0.002, 1.0])
def test_a_stream_that_is_not_held_times_nothing(monkeypatch, request, milliseconds):
    event = SimpleNamespace(record=list, synchronize=list, elapsed_time=lambda end: milliseconds)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "_sleep", (held := []).append)
    request.addfinalizer(internals._sleeper.cache_clear)
    if milliseconds < 0.01:
        with pytest.raises(internals.InternalsError, match="_sleep"):
            internals.hold_stream(7)
    else:
        internals.hold_stream(7)
    assert (7 in held) == (milliseconds == 1)


@pytest.mark.parametrize("change", [None, "name gone", "wrong stream", "other arguments"])
def test_our_kernels_launch_through_triton_when_the_short_way_has_changed(monkeypatch, change):
    launches = []

    def run(*arguments):
        if change == "other arguments":
            raise TypeError
        launches.append(arguments)

    def through_triton(*arguments):
        launches.append("triton")
        return SimpleNamespace(run=run, function="function", packed_metadata="metadata")

    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=5))
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: -1, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 5 * (change != "wrong stream"), raising=False)
    if change == "name gone":
        monkeypatch.delattr(torch._C, "_cuda_getDevice")
    launch, x = Launcher({(3,): through_triton}), torch.zeros(4)
    for _ in range(2):
        launch(3, [x], [16], [0.5], (8,))
    direct = (3, 1, 1, 5, "function", "metadata", None, None, None, x.data_ptr(), 16, 0.5, 8)
    assert launches == ["triton", "triton" if change else direct]


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\b(torch|triton)(\.\w+)*\._(?!_)|\btriton\.(runtime|compiler|backends)\b")
    package, found = REPOSITORY / "tasks/kernelwatch", []
    texts = {path: path.read_text() for path in package.rglob("*") if path.suffix in (".py", ".jinja")}
    for name in ("internals", "autotuner", "interpreter"):
        del texts[Path(package, f"calls/making/{name}.py")]
    ours = {"_replace", "_asdict", "_fields", "_make", "_exit", "_current_frames", "_getframe"}  # Python's own.
    ours |= {name for text in texts.values() for name in re.findall(r"(?:self\.|def )(_\w+)", text)}
    for path, text in texts.items():
        found += [(path.name, match[0]) for match in private.finditer(text)]
        for node in ast.walk(ast.parse(text)) if path.suffix == ".py" and "import torch" in text else ():
            names = [node.attr] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("torch", "triton")):
                names = [each.name for each in node.names]
            found += [(path.name, name) for name in names if re.match("_[^_]", name) and name not in ours]
    assert found == []


def test_an_autotuner_that_has_changed_is_our_error(monkeypatch):
    monkeypatch.delattr(import_module("triton.runtime.autotuner").Autotuner, "run")
    monkeypatch.delattr(import_module("triton.runtime.jit").KernelInterface, "run", raising=False)
    with pytest.raises(internals.InternalsError, match="run of Triton's autotuner"), autotuner.noting_tunings():
        pass
