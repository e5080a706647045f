"""Text that UTF-8 cannot hold is still a kernel's own failure, in every form of the report."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.results import CaseResult, Gate, Progress
from kernelwatch.support.records import encodable
from services import kernelwatch, process

ODD = "caf\udce9"
FILES = ("--output", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html", "--save", "saved")
FAILURES = {
    "raises": f"raise RuntimeError({f'cannot open {ODD}.cubin'!a})",
    "prints": "import os; os.write(1, b'caf\\xe9\\n'); print('\\ud800'); os.abort()",
    "returns": "return type('caf\\xe9', (), {})()",
    "is in an odd file": f"exec(compile('import os; os.abort()', {ODD!a}, 'exec'))",
    "cannot say why": "raise type('Mute', (Exception,), {'__str__': lambda self: 1 / 0})",
}


@pytest.mark.parametrize("line", FAILURES.values(), ids=FAILURES)
def test_it_is_red_with_no_traceback(line):
    Path("mine.py").write_text(f"def f(v):\n    {line}")
    done = kernelwatch("check", "sage2", "--case", "*prepare_v/length/33", "--impl", "sage2.prepare_v=mine:f", *FILES)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.output
    assert json.loads(Path("r.json").read_text())["cases"][0]["status"] == "fail"
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert kernelwatch("report", "r.json", "--store", "store").returncode == 1


def test_so_it_is_from_a_folder_with_such_a_name_and_on_a_terminal_that_has_only_ascii():
    Path(ODD).mkdir()
    Path(ODD, "mine.py").write_text(f"def f(v):\n    raise RuntimeError({f'{ODD} 中'!a})")
    arguments = ("check", "sage2", "--case", "*prepare_v/length/33", "--impl", f"sage2.prepare_v={ODD}/mine.py:f")
    done = process(sys.executable, "-m", "kernelwatch", *arguments, "-v", *FILES, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "RuntimeError: caf\\udce9" in done.stdout) == (1, True), done.output


@given(st.text(st.characters(codec=None) | st.characters(categories=["Cs"])))
def test_any_text_is_stored(text):
    gates = [Gate(name=text, value=1, limit=0, where=text)]
    progress = Progress(case=CaseResult(id="a", status="fail", message=text, gates=gates), log=text)
    progress.case.figures = {text: [text]}
    assert Progress.from_bytes(progress.to_bytes(), "") == encodable(progress)
