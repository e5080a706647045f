"""From what a loader, a compiler or pip said, to the cause and the next step. Only what has failed is explained."""

import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelwatch.sources.binaries import gpu_code, other_python


class Diagnosis(NamedTuple):
    cause: str
    step: str
    blames_build: bool = False
    """Another build would mend it."""

    @property
    def needs_rebuild(self) -> bool:
        return self.cause.startswith("the build was made")


_CUDA_LIBRARY = r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)"
_TOOLKIT = "Install the CUDA {cuda} toolkit, and put its bin folder on the PATH or set CUDA_HOME."
TRITON_DOES_NOT_BUILD = Diagnosis(
    "Triton cannot build a new kernel",
    "It needs a working C compiler and Python's headers: Debian has gcc and python3-dev.",
)
# The first that matches is the cause. {0} is the first group, and the names are facts of the worker's environment.
_SYMPTOMS = {
    r"undefined symbol: _Z[A-Z]*(?:2at|3c10|5torch|6caffe2)|lib(?:torch|c10)\w*\.so: cannot open": Diagnosis(
        "the build was made for another torch than {torch}",
        "Use a build for this torch, or install the torch that it needs: `make setup TORCH=torch==VERSION`.",
        True,
    ),
    rf"{_CUDA_LIBRARY}\.so\.(\d+): cannot open": Diagnosis(
        "the build was made for CUDA {0}, and torch {torch} has CUDA {cuda}",
        "Use a build for torch's CUDA, or install a torch for CUDA {0}.",
        True,
    ),
    rf"({_CUDA_LIBRARY}\.so): cannot open": Diagnosis(
        "the loader does not find {0}", "Install the CUDA {cuda} toolkit, and add its lib64 folder to LD_LIBRARY_PATH."
    ),
    r"libcuda\.so[.\d]*: cannot open": Diagnosis("NVIDIA's driver is missing", "Install the driver."),
    r"undefined symbol: _?Py|was compiled for Python": Diagnosis(
        "the build was made for another Python than {python}", "Use a build for this Python.", True
    ),
    r"is not a supported wheel on this platform|requires a different Python": Diagnosis(
        "the build was made for another Python or platform than {python} on {machine}",
        "Use a build for this Python, or make .venv again with `make setup PYTHON=python3.X`.",
    ),
    r"version `((?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)' not found": Diagnosis(
        "the build was made on a newer system, which has {0}", "Use a build that was made on this system.", True
    ),
    r"driver version is insufficient|driver on your system is too old|unsupported toolchain": Diagnosis(
        "the build was made for a newer CUDA than the driver runs", "Update the driver.", True
    ),
    r"no kernel image is available": Diagnosis(
        "the build has no code for this card, which is {architecture}", "Use a build for {architecture}.", True
    ),
    r"Python\.h: No such file": Diagnosis("Python's headers are missing", "Install them: Debian has python3-dev."),
    r"Failed to find C compiler|No such file or directory: '[^']*\b(?:g?cc|clang)'": Diagnosis(
        "Triton needs a C compiler, and finds none", "Install gcc, or set CC to a compiler."
    ),
    r"CalledProcessError: .*/(?:__triton_launcher|cuda_utils)\.c'": TRITON_DOES_NOT_BUILD,
    r"Ninja is required": Diagnosis("ninja is missing", "Run `pip install ninja` in kernelwatch's environment."),
    r"CUDA_HOME environment variable is not set|nvcc: (?:command )?not found|No such file or directory: '[^']*nvcc'": (
        Diagnosis("nvcc is missing", _TOOLKIT)
    ),
    r"[cg]\+\+: (?:command )?not found|'which', '[^']*[cg]\+\+'|cannot execute .cc1plus": Diagnosis(
        "a C++ compiler is missing", "Install g++, or set CXX to a compiler."
    ),
    r"detected CUDA version \(([\d.]+)\) mismatches": Diagnosis("nvcc is of CUDA {0}, and torch is not", _TOOLKIT),
    r"No module named 'cutlass'": Diagnosis("nvidia-cutlass-dsl is missing", "Install kernelwatch's [sm120] extra."),
    r"No module named '([\w.]+)'": Diagnosis(
        "the module {0} is missing",
        "A source comes without its dependencies, so install them in kernelwatch's environment.",
        True,
    ),
    r"No matching distribution found": Diagnosis(
        "pip finds no such release for Python {python} on {machine}", "Check the version, and pip's index.", True
    ),
}
_UNKNOWN_FACTS = {"torch": "this one", "cuda": "(none)", "architecture": "this card"}


def diagnose(said: str, facts: Mapping[str, str], libraries: Sequence[Path] = ()) -> Diagnosis | None:
    known = _UNKNOWN_FACTS | {"python": platform.python_version(), "machine": platform.machine(), **facts}
    matching = ((re.search(symptom, said), each) for symptom, each in _SYMPTOMS.items())
    worded = (
        each._replace(
            cause=each.cause.format(*found.groups(), **known), step=each.step.format(*found.groups(), **known)
        )
        for found, each in matching
        if found
    )
    return _for_another_python(libraries) or _for_another_card(libraries, facts) or next(worded, None)


def _for_another_python(libraries: Sequence[Path]) -> Diagnosis | None:
    """Python does not see such a file at all, and says only that a module is missing."""
    for library in libraries:
        if version := other_python(library):
            cause = f"{library.name} was made for Python {version}, and this is {platform.python_version()}"
            return Diagnosis(cause, "Use a build for this Python.", True)
    return None


def _for_another_card(libraries: Sequence[Path], facts: Mapping[str, str]) -> Diagnosis | None:
    """A build that checks no launch for errors says nothing of this, and leaves its output unwritten."""
    card = facts.get("architecture")
    code = {each for library in libraries for each in gpu_code(library)} if card else set()
    if not (card and code) or any(each.runs_on(int(card.removeprefix("sm_"))) for each in code):
        return None
    made_for = ", ".join(dict.fromkeys(map(str, sorted(code))))
    return Diagnosis(f"the build was made for {made_for}, and this card is {card}", f"Use a build for {card}.", True)
