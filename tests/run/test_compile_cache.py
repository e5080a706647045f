"""A stale or damaged compile cache never changes a verdict, and only the regular run writes one."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import pytest

from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.plan import Bump, Hunt, make_plan
from kernelwatch.plan.launch import check_arguments
from kernelwatch.plan.messages import Job
from kernelwatch.results import Build, Environment, Override, Profile
from kernelwatch.run.compiled import remember
from kernelwatch.run.compiled.cache import CompileCache, uses_compile_cache
from kernelwatch.settings import Settings
from kernelwatch.sources import Installed, code_sha256
from kernelwatch.store import open_store
from services import BIN, process

POD = {"gpu": {"pod": {"image": "any"}}}
KERNEL = """
import os
import triton
from torch.utils.cpp_extension import load_inline
from triton.backends.compiler import GPUTarget
from impls.kda import stepwise as fwd

@triton.jit
def nothing():
    pass

os.environ.setdefault("CXX", "COMPILER")
triton.compile(triton.compiler.ASTSource(nothing, {}), target=GPUTarget("cuda", 90, 32))
load_inline("ext", '#include "HEADER"', no_implicit_headers=True, is_python_module=False, with_cuda=False)
"""


def rewrite_unseen(path, text):
    """As a new image may: with other contents, and no later time."""
    before = path.stat().st_mtime_ns
    path.write_text(text)
    os.utime(path, ns=(before, before))


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("TRITON_CACHE_DIR", "TRITON_HOME", "TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "header.h").write_text("int answer = 42;\n")
    return tmp_path / "home"


def test_a_second_night_compiles_nothing_and_a_build_that_broke_is_red(home, tmp_path):
    """The build chooses its own compiler, which the cache must not overrule."""
    (tmp_path / "build").mkdir()
    text = KERNEL.replace("HEADER", str(tmp_path / "header.h")).replace("COMPILER", str(tmp_path / "g++"))
    (tmp_path / "build/flash_kda.py").write_text(text)
    options = {"source": str(tmp_path / "build"), "impl": {"fwd": "flash_kda:fwd"}}
    settings = Settings(targets=POD, kernels={"flashkda": options})
    store, compiler = open_store("store"), tmp_path / "g++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec g++ "$@"\n')
    compiler.chmod(0o755)

    def night():
        shutil.rmtree(home, ignore_errors=True)
        plan = make_plan(settings, kernels=["flashkda"], profile=Profile.QUICK, case_filter="*/length/2")
        RunFolder(store, plan.run).write_plan(plan)
        # In a process of its own, since Triton reads HOME once.
        arguments = check_arguments("flashkda", "store", plan.run, "gpu", 1)
        done = process(BIN / "kernelwatch", *arguments)
        compiled = sum(" -c " in call and " -o " in call for call in Path("calls").read_text().splitlines())
        return (done.returncode, compiled, len(list(store.root.rglob("*.zip")))), done.output

    outcome, said = night()
    assert outcome == (0, 1, 1), said
    outcome, said = night()
    assert outcome == (0, 1, 1), said  # Had Triton compiled too, a second archive would hold that.
    assert list(home.rglob("*.cubin"))
    rewrite_unseen(tmp_path / "header.h", "#error no longer\n")
    outcome, said = night()
    assert outcome == (1, 2, 1), said


def test_a_ccache_that_happens_to_be_installed_builds_nothing(home, tmp_path, monkeypatch):
    Path("ccache").write_text("#!/bin/sh\nexit 1\n")
    Path("ccache").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    Path("mine.py").write_text(KERNEL.replace("HEADER", str(tmp_path / "header.h")).replace("COMPILER", "g++"))
    done = process(BIN / "kernelwatch", "check", "flashkda", "--impl=flashkda.fwd=mine:fwd", "--case=*/length/2")
    assert done.returncode == 0, done.output


PROBE = '#if __has_include("tuning.h")\nint tuned;\n#endif\n#include "f.h"\nint answer = F;\n'
EDITS = {
    "a system header": ("system/f.h", "#define F 2"),
    "a header that shadows it": ("f.h", "#define F 2"),
    "a header that is only looked for": ("tuning.h", ""),
    "a file that a flag names": ("specs", "*cc1:\n+ -fno-zero-initialized-in-bss -g\n"),
    "a flag that a wrapper script adds": ("site-flags", "-O2"),
    "the assembler": ("bin/as", '#!/bin/sh\nexec /usr/bin/as --noexecstack "$@"\n'),
    "the source": ("main.c", "int answer = 2;"),
}


def built(*flags):
    """The object through `remember`, which must be the compiler's own, and how many are kept."""
    command = ["wrapper", "-MMD", "-MF", "main.d", "-isystem", "system", "-specs=specs", "-c", "main.c", *flags, "-o"]
    subprocess.run([sys.executable, "-IS", remember.__file__, "objects", "/scratch-", *command, "main.o"], check=True)
    subprocess.run([*command, "plain.o"], check=True)
    assert Path("main.o").read_bytes() == Path("plain.o").read_bytes()
    Path("main.o").unlink()
    return len(list(Path("objects").iterdir()))


@pytest.fixture
def project(monkeypatch):
    for folder in ("objects", "system", "bin"):
        Path(folder).mkdir()
    files = {"system/f.h": "#define F 1", "main.c": PROBE, "specs": "", "flags": "-O2", "site-flags": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    for name, command in {"bin/wrapper": "gcc $(cat site-flags)", "bin/as": "/usr/bin/as"}.items():
        Path(name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)


@pytest.mark.parametrize("edit", EDITS)
def test_an_object_is_reused_until_anything_that_it_is_made_from_changes(project, edit):
    assert (built(), built()) == (1, 1)
    name, text = EDITS[edit]
    Path(name).write_text(text)
    os.utime(name, (1, 1))
    assert built() == 2


@pytest.mark.parametrize("flag", ["@flags", "-march=native", "-I/scratch-1/include", "-fstack-usage"])
def test_an_object_is_not_kept_if_its_command_may_mean_more_than_it_shows(project, flag):
    assert built(flag) == 0


def test_an_object_is_not_kept_if_a_precompiled_header_went_into_it(project):
    subprocess.run(["gcc", "-x", "c-header", "system/f.h", "-o", "system/f.h.gch"], check=True)
    Path("main.c").write_text('#include "f.h"\nint answer = F;\n')
    assert built() == 0


def test_an_object_is_not_kept_if_a_header_changed_while_it_compiled(project):
    Path("racing").write_text(
        '#!/bin/sh\ncase "$*" in *" -o "*) echo "#define F 2" >system/f.h;; esac\nexec gcc "$@"\n'
    )
    Path("racing").chmod(0o755)
    assert remember.main("objects", "/scratch-", "./racing", "-Isystem", "-c", "main.c", "-o", "main.o") == 0
    assert not list(Path("objects").iterdir())


class Pods:
    """Each night has an empty home, and installs its source in another folder."""

    def __init__(self, home):
        self.home, self.store, self.nights = home, open_store("store"), 0
        self.settings, self.code = Settings(), "tiles = 64"
        self.cubin, self.object = home / ".triton/cache/KEY/k.cubin", home / ".cache/kernelwatch/objects/KEY.o"

    def start(self):
        shutil.rmtree(self.home, ignore_errors=True)
        self.nights, self.said = self.nights + 1, []
        self.package = self.home.with_name(f"scratch-{self.nights}") / "flash_kda.py"
        self.package.parent.mkdir()
        self.package.write_text(self.code)
        self.cache = CompileCache(self.store, "gpu", self.said.append)
        sources = {"flashkda": Installed("a.whl", self.package.parent)}
        with patch.dict(os.environ):
            self.cache.restore(Job("flashkda", Profile.NIGHTLY, self.settings, sources))
        return self.cubin.exists(), self.object.exists()

    def finish(self):
        for path in (self.cubin, self.object):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("code")
        build = Build(code_sha256=code_sha256(self.package), path=str(self.package), source="a.whl")
        self.cache.save(Environment(device="cpu", builds={"flash_kda": build}))
        return sorted(self.store.root.rglob("*.zip"))


@pytest.fixture
def pods(home):
    return Pods(home)


def a_program(pods, monkeypatch):
    Path("mycc").write_text("")
    Path("mycc").chmod(0o755)
    os.utime("mycc", (pods.nights, pods.nights))
    monkeypatch.setenv("CC", str(Path("mycc").absolute()))


def a_distribution(pods, monkeypatch):
    Path("site/torch-2.dist-info").mkdir(parents=True, exist_ok=True)
    Path("site/torch-2.dist-info/RECORD").write_text(str(pods.nights))
    monkeypatch.syspath_prepend("site")


CHANGES = {
    "program": a_program,
    "distribution": a_distribution,
    "variable": lambda pods, monkeypatch: monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", str(pods.nights)),
    "code": lambda pods, _: setattr(pods, "code", f"tiles = {pods.nights}"),
    "option": lambda pods, _: setattr(pods, "settings", Settings().with_options("flashkda", seed=pods.nights)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_compiles_again_and_the_night_after_does_not(pods, monkeypatch, change):
    for archives in (1, 2):
        CHANGES[change](pods, monkeypatch)
        assert (pods.start(), len(pods.finish())) == ((False, False), archives), pods.said
    assert (pods.start(), len(pods.finish())) == ((True, True), 2), pods.said


def replaced(archive, **changes):
    """A sound archive with another manifest."""
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        manifest = json.dumps(json.loads(old.read("manifest.json")) | changes)
        for name in old.namelist():
            new.writestr(name, manifest if name == "manifest.json" else old.read(name))
    archive.unlink()
    archive.with_name(f"{archive.name[:17]}{sha256(data.getvalue()).hexdigest()}.zip").write_bytes(data.getvalue())


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda archive: archive.write_bytes(archive.read_bytes()[:-30]), "fails its checksum"),
        (lambda archive: replaced(archive, format_version=2), "upgrade kernelwatch"),
        (lambda archive: replaced(archive, packages=None), "not a valid Manifest"),
    ],
)
def test_a_damaged_archive_leaves_nothing_behind_and_is_replaced(pods, damage, words):
    pods.start()
    damage(*pods.finish())
    assert (pods.start(), words in pods.said[0]) == ((False, False), True), pods.said
    pods.finish()
    assert pods.start() == (True, True)


def test_a_half_written_file_and_the_proof_that_triton_can_build_are_not_kept(pods):
    pods.start()
    pods.finish()
    left = [pods.object.with_suffix(".1.draft"), pods.cubin.with_name("cuda_utils.cpython-312.so")]
    for path in (*left, pods.cubin.with_name("another.cubin")):
        path.touch()
    pods.finish()
    assert (pods.start(), pods.cubin.with_name("another.cubin").exists()) == ((True, True), True)
    assert not any(map(Path.exists, left))


def test_a_cache_that_the_user_has_moved_is_left_alone(pods, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(pods.cubin.parents[1]))
    pods.start()
    pods.finish()
    assert pods.start() == (False, True)


def test_only_a_regular_official_run_in_a_pod_uses_it():
    def uses(targets=POD, overrides=(), **kind):
        plan = make_plan(Settings(targets=targets).noting(*overrides), kernels=["flashkda"], case_filter="*/length/2")
        return uses_compile_cache(plan.model_copy(update=kind), plan.checks[0])

    assert uses()
    assert not uses(bump=Bump(head="b.whl"))
    assert not uses(bump=Bump(image="next"))
    assert not uses(hunt=Hunt.of(1, 1))
    assert not uses(overrides=[Override(flag="--set", value="kernels.flashkda.seed=1")])
    assert not uses({"here": {}})
    assert not uses({"gpu": {"pod": {"image": "any", "compile_cache": False}}})
