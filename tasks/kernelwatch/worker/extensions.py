"""Puts a launcher in front of whichever compilers a torch extension's build has chosen."""

import os
import re
from pathlib import Path
from types import ModuleType

from kernelwatch.calls.making.internals import InternalsError, before_ninja_runs
from kernelwatch.plan.launch import COMPILER_LAUNCHER_VARIABLE
from kernelwatch.support.after_import import when_imported

_BEFORE_COMPILER = re.compile(r"(?<=^  command = )(?=\$(?:cxx|nvcc) )", re.MULTILINE)


def compile_through_launcher() -> None:
    """Not by setting CXX, which would overrule a build that picks a compiler or a toolkit of its own."""
    os.environ.setdefault("TORCH_NO_COMPILER_WRAPPER", "1")  # Or torch uses any ccache on the PATH, stale or not.
    if launcher := os.environ.get(COMPILER_LAUNCHER_VARIABLE):
        when_imported("torch.utils.cpp_extension", lambda module: _edit_rules(module, launcher.replace("$", "$$")))


def _edit_rules(cpp_extension: ModuleType, launcher: str) -> None:
    def edit(folder: str) -> None:
        rules = Path(folder, "build.ninja")
        rules.write_text(_BEFORE_COMPILER.sub(lambda _: f"{launcher} ", rules.read_text()))

    try:
        before_ninja_runs(cpp_extension, edit)
    except InternalsError as error:  # No case needs it: the build only takes longer.
        print(f"Compiled extensions are not kept: {error}")
