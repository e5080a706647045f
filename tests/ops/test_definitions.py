"""History hangs on a case's id and definition, so no change to a declaration may alter those by accident."""

import hashlib
import json
import re
from collections import defaultdict

from kernelwatch.calls import making
from kernelwatch.calls.making.ways import WAYS
from kernelwatch.ops import Mode
from kernelwatch.plan import all_cases
from kernelwatch.results import Fault
from kernelwatch.settings import Settings
from services import REPOSITORY

RECORD = REPOSITORY / "tests/data/definitions.json"


def by_class():
    classes = defaultdict(list)
    for case in (case for kernel in ("sage2", "flashkda", "sol", "nvfp4") for case in all_cases(Settings(), kernel)):
        classes[f"{case.slot}/{case.name.partition('/')[0]}"].append(case.definition)
    return {
        name: f"{len(listed)} cases, {hashlib.sha256(' '.join(sorted(listed)).encode()).hexdigest()[:12]}"
        for name, listed in sorted(classes.items())
    }


def test_every_class_has_the_definitions_on_record():
    """After adding a case on purpose, run this file as a script."""
    assert by_class() == json.loads(RECORD.read_text())


def test_the_code_that_makes_calls_knows_every_way_and_names_only_real_faults():
    assert set(WAYS) == set(Mode)
    text = "".join(path.read_text() for path in (REPOSITORY / making.__path__[0]).glob("*.py"))
    named = re.findall(r'KernelFaultError\("(\w+)"|gate\w*\(.*, "([a-z_]+)"[,)]', text)
    assert {"leak", "wrong_form"} <= (faults := {one or other for one, other in named}) <= set(Fault), faults


if __name__ == "__main__":
    RECORD.write_text(json.dumps(by_class(), indent=1) + "\n")
