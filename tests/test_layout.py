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


def test_a_document_that_has_an_old_format_is_read_only_where_that_is_upgraded():
    kinds = "Plan|CheckResult|Progress|Report|RunSummary|Baseline|Ledger|Told"
    plainly = re.compile(rf"store\.read\(.*, ({kinds})\)")
    assert [str(path) for path in PACKAGE.rglob("*.py") if plainly.search(path.read_text())] == []
