"""The published schemas say what kernelwatch writes, and what its releases wrote."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from kernelwatch.alerts.channels import Message
from kernelwatch.results import Fault
from kernelwatch.settings.known import KnownFailure
from kernelwatch.watch.telling import WatchMessage
from made_up import erring, twice
from services import REPOSITORY, kernelwatch

SCHEMAS = REPOSITORY / "docs/schemas"


def problems(name, text):
    schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    document = json.loads(text, parse_constant=pytest.fail)
    return [f"{error.json_path}: {error.message}" for error in Draft202012Validator(schema).iter_errors(document)]


def test_the_committed_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "scripts/schemas.py", tmp_path], check=True)
    written, committed = ({path.name: path.read_text() for path in each.iterdir()} for each in (tmp_path, SCHEMAS))
    assert written == committed, "run `python scripts/schemas.py docs/schemas`"


@pytest.mark.parametrize("name", ["result", "report", "call"])
def test_the_samples_of_each_release_validate(name):
    samples = list((REPOSITORY / "tests/data").rglob(f"{name}.json"))
    assert samples
    assert [problem for path in samples for problem in problems(name, path.read_text())] == []


def test_the_files_of_a_failed_check_validate():
    Path("mine.py").write_text("def f(q, k, v, **options):\n    return q * float('nan')\n")
    asked = ["sage2", "--impl", "sage2.attention=mine.py:f", "--case", "sage2.attention/length/1"]
    assert kernelwatch("check", *asked, "--save", "saved", "--output", "result.json").returncode == 1
    assert kernelwatch("report", "result.json", "--output", "out").returncode == 1
    for name in ("result", "report", "call"):
        (path,) = Path().rglob(f"{name}.json")
        assert problems(name, path.read_text()) == []


def test_a_night_with_a_slowdown_an_infinite_error_and_a_shipped_known_failure_validates(nights):
    nights.steady(6)
    nights.judge(twice(2), erring(math.inf, id="sage2.attention/b", status="fail"))
    shipped = KnownFailure(cases=["*"], builds=["*"], faults=[Fault.MISMATCH], reason="It never expires.")
    nights.report.checks[0].cases[1].known = shipped
    assert problems("report", nights.report.to_bytes()) == []


def test_alerts_validate():
    for message in (Message(headline="h"), WatchMessage(headline="h", verdict="green", kernel="k", head="k==2")):
        assert problems("alert", json.dumps(message.model_dump())) == []


@pytest.mark.parametrize("change", [{"verdict": "fine"}, {"checks": [{}]}, {"hunt": {"seed": 1, "seconds": "long"}}])
def test_a_malformed_report_does_not_validate(change):
    sample = next((REPOSITORY / "tests/data/store-v2").rglob("report.json"))
    assert problems("report", json.dumps(json.loads(sample.read_text()) | change))
