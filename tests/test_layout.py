"""The rules of the layout that import-linter cannot see."""

import re

from kernelwatch.ops.registry import all_kernels
from services import REPOSITORY

PACKAGE = REPOSITORY / "tasks/kernelwatch"


def test_only_four_files_outside_kernels_know_a_kernel_by_name():
    names = re.compile("|".join(rf"\b{name}\b" for name in (*all_kernels(), "flash-kda")), re.IGNORECASE)
    files = (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".html") and "kernels" not in path.parts)
    knowing = {str(path.relative_to(PACKAGE)) for path in files if names.search(path.read_text())}
    assert knowing == {"ops/registry.py", "cli/fixtures.py", "sources/naming.py", "archive/old_formats/documents.py"}
