"""`doctor` calls a machine fit only if the nightly's cases run on it, and otherwise names the cause."""

import os
import struct
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from kernelwatch.archive.notices import set_notice
from kernelwatch.doctor import examination
from kernelwatch.doctor.machine import why_torch_sees_no_gpu
from kernelwatch.ops.registry import all_kernels
from kernelwatch.results import Environment
from kernelwatch.settings import Settings
from kernelwatch.settings.model import Alert
from kernelwatch.sources.diagnosis import diagnose
from kernelwatch.store.folder import FolderStore
from kernelwatch.support.gpu import GpuState
from services import kernelwatch

H100 = GpuState("NVIDIA H100", "sm_90", "570.1", cuda="12.8")
FACTS = {"torch": "2.11.0+cu130", "cuda": "13.0", "architecture": "sm_90"}
RIGHT = "from kernelwatch.kernels.flashkda.portable import fwd\n"
NO_REFERENCE = '[[skip]]\ncases = ["flashkda.fwd/reference/*"]\nreason = "no checkout"\n'


@pytest.fixture
def card(monkeypatch):
    """The worker computes on the CPU, and is taken for one that has a GPU."""
    monkeypatch.setattr(examination, "require_gpu", lambda: H100)
    monkeypatch.setattr(Environment, "has_gpu", True)


def only(kernel):
    return "".join(f"kernels.{name}.enabled = false\n" for name in all_kernels() if name != kernel)


def doctor(code=RIGHT, settings=NO_REFERENCE, source="./build", **variables):
    Path("build/flash_kda").mkdir(parents=True, exist_ok=True)
    Path("build/flash_kda/__init__.py").write_text(code)
    table = f'{only("flashkda")}[kernels.flashkda]\nsource = "{source}"\n'
    Path("kernelwatch.toml").write_text(table + settings)
    return kernelwatch("doctor", env=variables)


def compile_library(path, code, *flags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", *flags], input=code.encode(), check=True)


def test_a_build_that_runs_is_fit_and_finds_the_programs_of_an_inactive_environment(card):
    done = doctor(f"import shutil\nassert shutil.which('ninja')\n{RIGHT}", PATH="/nowhere")
    assert (done.returncode, "passed 3 of the nightly's cases" in done.stdout) == (0, True), done.output
    assert done.stdout.endswith("This machine is fit for a nightly.\n")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def fwd(*arguments, **keywords): pass", "would fail flashkda.fwd/recurrence/one_chunk"),
        ("import os\ndef fwd(*arguments, **keywords): os.abort()", "died of Aborted"),
        ("import a_dependency", "the module a_dependency is missing"),
    ],
)
def test_a_build_that_does_not_run_is_not_fit(card, code, words):
    done = doctor(code)
    assert (done.returncode, done.stdout.count("flashkda: NOT FIT"), words in done.stdout) == (3, 1, True), done.output


def test_cases_that_came_from_tritons_cache_do_not_show_that_it_can_compile(card):
    """With no GPU it cannot."""
    done = doctor(f"{RIGHT}from kernelwatch.worker import fitness\nfitness.triton_compilations = lambda: 1")
    assert (done.returncode, "NOT FIT: Triton cannot build a new kernel" in done.stdout) == (3, True), done.output


def test_known_failures_do_not_make_a_build_that_never_runs_fit(card):
    known = (
        '[[known_failures]]\ncases = ["*"]\nbuilds = ["*"]\nfaults = ["exception"]\nreason = "r"\nexpires = 2999-01-01'
    )
    done = doctor("def fwd(*arguments, **keywords): raise RuntimeError", NO_REFERENCE + known)
    assert (done.returncode, "no case that was tried passes" in done.stdout) == (3, True), done.output


def test_the_reference_is_asked_for_and_must_be_a_checkout(card):
    done = doctor(settings="")
    assert (done.returncode, "NOT FIT: kernels.flashkda.reference is not set" in done.stdout) == (3, True)
    done = doctor(settings='reference = "build"')
    assert (done.returncode, "is not a FlashKDA checkout" in done.stdout) == (2, True)


def test_the_loaders_words_name_another_torch_cuda_or_python():
    extension = f"build/flash_kda_C{sysconfig.get_config_var('EXT_SUFFIX')}"
    compile_library(extension, "void _ZN3c104goneEv(); void f() { _ZN3c104goneEv(); }")
    assert "NOT FIT: the build was made for another torch than 2." in doctor("import flash_kda_C").stdout
    compile_library("libcudart.so", "void g() {}", "-Wl,-soname,libcudart.so.9")
    compile_library(extension, "void g(); void f() { g(); }", "-L.", "-lcudart")
    assert "NOT FIT: the build was made for CUDA 9" in doctor("import flash_kda_C").stdout
    Path(extension).rename("build/flash_kda_C.cpython-38-x86_64-linux-gnu.so")
    assert "was made for Python 3.8, and this is 3." in doctor("import flash_kda_C").stdout


def test_a_wheel_for_another_python_is_named():
    zipfile.ZipFile(wheel := "flash_kda-1-cp38-cp38-linux_x86_64.whl", "w").close()
    assert "does not install: the build was made for another Python" in doctor(source=wheel).stdout


def fat_binary(path, entries):
    body = b"".join(struct.pack("<H2xIQ12xI8xQ16x8x", kind, 64, 8, number, flags) for kind, number, flags in entries)
    header = struct.pack("<IHH", 0xBA55ED50, 1, 16)
    path.write_bytes(b"ELF" + header + struct.pack("<Q", len(body)) + body + header)
    return path


# The flags that nvcc 13 writes for machine code and for PTX.
FLAGS = {"sm_120": (0x1000011, 0x8011), "sm_120a": (0x1100011, 0x108011), "sm_120f": (0x1200011, 0x208011)}


@pytest.mark.parametrize(
    ("made_for", "runs_on"), [("sm_120", [120, 121, 130]), ("sm_120a", [120]), ("sm_120f", [120, 121])]
)
def test_code_for_one_architecture_or_family_runs_on_no_other_even_as_ptx(tmp_path, made_for, runs_on):
    library = fat_binary(tmp_path / "x.so", zip((2, 1), (120, 120), FLAGS[made_for], strict=True))
    found = {card: diagnose("", {"architecture": f"sm_{card}"}, [library]) for card in (100, 120, 121, 130)}
    assert [card for card, each in found.items() if each is None] == runs_on
    assert found[100].cause == f"the build was made for {made_for}, and this card is sm_100"


def test_a_flashkda_for_sm_120a_on_sm_121_is_named_with_the_variable_that_its_build_reads(card):
    Path("build/flash_kda").mkdir(parents=True)
    fat_binary(Path("build/flash_kda/kernels.so"), [(2, 120, FLAGS["sm_120a"][0])])
    on_gb10 = "import torch\nfrom kernelwatch.worker.provenance import _facts\n"
    on_gb10 += "_facts(torch.device('cpu'))['architecture'] = 'sm_121'\n"
    done = doctor(f"{on_gb10}def fwd(*arguments, **keywords): pass")
    said = " ".join(done.stdout.split())
    assert (done.returncode, "made for sm_120a, and this card is sm_121" in said) == (3, True), done.output
    assert ("FLASH_KDA_CUDA_ARCHS" in said, "TORCH_CUDA_ARCH_LIST" in said) == (True, False)


@pytest.mark.parametrize(
    ("entries", "made_for"),
    [([(2, 80), (2, 89), (1, 100)], "sm_80, sm_89, sm_100"), ([(2, 80), (2, 90)], None), ([(1, 80)], None), ([], None)],
)
def test_a_wrong_answer_is_put_down_to_another_card_only_if_no_code_runs_on_this_one(tmp_path, entries, made_for):
    library = fat_binary(tmp_path / "x.so", [(kind, architecture, 0x11) for kind, architecture in entries])
    found = diagnose("out: NaN values", FACTS, [library])
    assert (found and found.cause) == (made_for and f"the build was made for {made_for}, and this card is sm_90")


@pytest.mark.parametrize(
    ("said", "step"),
    [
        ("RuntimeError: Failed to find C compiler. Please specify via CC environment variable", "Install gcc"),
        ("main.c:5:10: fatal error: Python.h: No such file or directory", "python3-dev"),
        ("CalledProcessError: Command '['/usr/bin/gcc', '/tmp/t/__triton_launcher.c', '-O3'", "working C compiler"),
        ("OSError: CUDA_HOME environment variable is not set.", "CUDA 13.0 toolkit"),
        ("/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found", "CUDA 13.0 toolkit"),
        ("Command '['which', 'c++']' returned non-zero exit status 1.", "Install g++"),
        ("OSError: libcublas.so: cannot open shared object file", "LD_LIBRARY_PATH"),
    ],
)
def test_a_missing_tool_is_not_the_builds_fault(said, step):
    found = diagnose(said, FACTS)
    assert (step in found.step, found.blames_build) == (True, False)


def test_a_gpu_that_torch_does_not_see_is_not_fit(monkeypatch):
    monkeypatch.setattr(examination, "require_gpu", lambda: H100)
    done = doctor()
    assert (done.returncode, "flashkda: NOT FIT: torch 2." in done.stdout) == (3, True), done.output
    assert "needs CUDA 13.0, and driver 570.1 runs no later than 12.8" in why_torch_sees_no_gpu(H100, FACTS).text


def test_nothing_is_loaded_on_a_busy_card(monkeypatch):
    monkeypatch.setattr(examination, "require_gpu", lambda: GpuState("NVIDIA H100", "sm_90", "580", processes=1))
    done = doctor("open('loaded', 'w')")
    assert (done.returncode, "gpu_busy" in done.stdout, Path("loaded").exists()) == (3, True, False)


def test_it_reports_the_missing_gpu_the_store_and_a_missing_build(tmp_path):
    (tmp_path / "file").touch()
    Path("kernelwatch.toml").write_text(only("sol"))
    done = kernelwatch("doctor", "--store", "file/store")
    heads = [line.partition(":")[0] for line in done.stdout.splitlines()[:-1] if not line.startswith(" ")]
    assert (done.returncode, heads) == (3, ["gpu_missing", "store_unreachable", "Alerts", "sol"])
    assert "sol_kernel is not installed" in done.stdout
    assert "Next: Set kernels.sol.source" in done.stdout


def test_a_folder_whose_links_overwrite_is_refused(card, monkeypatch):
    assert kernelwatch("doctor", "--no-builds").returncode == 0
    monkeypatch.setattr(os, "link", os.replace)
    done = kernelwatch("doctor", "--no-builds")
    assert (done.returncode, "let a second write replace the first" in done.stdout) == (3, True)


def test_alerts_are_looked_at_with_nothing_sent_and_no_url_shown(card, monkeypatch):
    def look(url):
        done = kernelwatch("doctor", "--no-builds", env={"HOOK": url})
        assert "s3cret" not in done.output
        return done

    monkeypatch.setattr("socket.socket.connect", lambda *_: sys.exit("something was sent"))
    Path("kernelwatch.toml").write_text('[[alerts]]\nkind = "webhook"\nurl_env = "HOOK"')
    sound = "http://127.0.0.1/s3cret"
    assert [look(url).returncode for url in (sound, "", "127.0.0.1/s3cret")] == [0, 3, 3]
    set_notice(FolderStore(Path(Settings().store)), Alert(kind="webhook", url_env="HOOK").channel, "It was lost.")
    done = look(sound)
    assert (done.returncode, "It was lost." in done.stdout) == (3, True)


def test_a_home_that_cannot_be_made_is_not_fit(card, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "kernelwatch.toml").write_text('airflow_home = "file/airflow"')
    done = kernelwatch("doctor", "--no-builds")
    assert (done.returncode, "Set airflow_home" in done.stdout) == (3, True)
