"""A source needs no list of packages when your own function wraps it."""

import json
from pathlib import Path

import pytest

from services import kernelwatch

RIGHT = "from kernelwatch.kernels.sage2.portable import prepare_v"
WRONG = "from impls.prepare_v import rounds_twice as prepare_v"
AT_IMPORT, AT_THE_CALL = (
    "from mylib import prepare_v as f",
    "def f(v):\n    import mylib\n    return mylib.prepare_v(v)",
)
ASKED = ("sage2", "--case", "*prepare_v/length/33", "--impl", "sage2.prepare_v=wrappers/mine.py:f")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("wrapper", [AT_IMPORT, AT_THE_CALL])
def test_what_the_function_loads_is_the_build(wrapper):
    write({"build/mylib/__init__.py": RIGHT, "wrappers/mine.py": wrapper})
    done = kernelwatch("check", *ASKED, "--source", "./build", "--output", "r.json")
    assert (done.returncode, "Not tested" in done.output) == (0, False), done.output
    assert json.loads(Path("r.json").read_text())["environment"]["builds"]["mylib"]["source"].endswith("/build")


def test_the_file_may_be_in_the_source():
    write({"wrappers/mine.py": f"{RIGHT} as f"})
    assert kernelwatch("check", *ASKED, "--source", "./wrappers").returncode == 0


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"wrappers/mine.py": f"{RIGHT} as f"}, "was never loaded by"),
        ({"wrappers/mine.py": AT_IMPORT, "wrappers/mylib.py": RIGHT}, "wrappers/mylib.py, not from the source"),
    ],
)
def test_a_source_that_the_function_does_not_use_is_never_green(files, words):
    write({"build/mylib/__init__.py": WRONG} | files)
    done = kernelwatch("check", *ASKED, "--source", "./build")
    assert (done.returncode, words in done.output) == (3, True), done.output


def test_two_such_builds_are_compared():
    write({"base/mylib.py": RIGHT, "head/mylib.py": WRONG, "wrappers/mine.py": AT_IMPORT})
    assert kernelwatch("compare", *ASKED, "--base", "./base", "--head", "./head").returncode == 1
