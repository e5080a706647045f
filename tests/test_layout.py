"""The rules of the layout that import-linter cannot see."""

import re
from importlib import import_module
from pkgutil import resolve_name

import pytest

from kernelwatch.catalog.registry import all_kernels
from kernelwatch.moved import MOVED
from kernelwatch.results import Cause
from services import REPOSITORY

PACKAGE = REPOSITORY / "tasks/kernelwatch"


@pytest.mark.parametrize("old", MOVED)
def test_an_old_name_is_the_new_one(old):
    module, _, name = old.partition(":")
    if "." in name:
        assert isinstance(resolve_name(old), property)
    elif name:
        assert resolve_name(old) is resolve_name(MOVED[old])
    else:
        public = {name: value for name, value in vars(import_module(MOVED[old])).items() if not name.startswith("_")}
        starred = {}
        exec(f"from {module} import *", starred)
        assert public and all(starred[name] is value for name, value in public.items())


def test_an_old_member_reads_the_new_one_and_an_unknown_name_is_still_an_error():
    assert [cause.may_pass for cause in Cause] == [cause.worth_retrying for cause in Cause]
    for name in ("kernelwatch.errors:nothing", "kernelwatch.results:nothing"):
        with pytest.raises(AttributeError):
            resolve_name(name)


def test_our_own_code_and_docs_use_only_the_new_paths():
    gone = re.compile("|".join(rf"\b{re.escape(old)}\b(?!:nothing)" for old in MOVED if ":" not in old))
    folders = ("tasks", "operators", "dags", "benchmarks", "docs", "tests")
    files = (path for folder in folders for path in (REPOSITORY / folder).rglob("*") if path.suffix in (".py", ".md"))
    ours = (path for path in files if path.name != "moved.py" and not path.is_relative_to(REPOSITORY / "tests/data"))
    assert [(path.name, found[0]) for path in ours if (found := gone.search(path.read_text()))] == []


def test_only_three_files_outside_kernels_know_a_kernel_by_name():
    names = re.compile("|".join(rf"\b{name}\b" for name in (*all_kernels(), "flash-kda")), re.IGNORECASE)
    files = (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".html") and "kernels" not in path.parts)
    knowing = {str(path.relative_to(PACKAGE)) for path in files if names.search(path.read_text())}
    assert knowing - {"moved.py"} == {"catalog/registry.py", "cli/fixtures.py", "sources/naming.py"}
