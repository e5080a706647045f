"""`data/store-v1` is a store of made-up results in format 1. It must open whole, so never rewrite it."""

import json

import pytest

from kernelwatch.baselines import Baseline
from kernelwatch.history import RunSummary
from kernelwatch.judging.model import Report
from kernelwatch.news import Told
from kernelwatch.plan import Plan
from kernelwatch.results import CheckResult, Ending, Progress
from services import REPOSITORY, kernelwatch

STORE = REPOSITORY / "tests/data/store-v1"
KINDS = {
    "**/plan.json": Plan,
    "**/result.json": CheckResult,
    "**/ending.json": Ending,
    "**/progress/*.json": Progress,
    "**/report.json": Report,
    "history/*.json": RunSummary,
    "baselines/*/*.json": Baseline,
    "alerts/*/*.json": Told,
}


def holds(new, old):
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("pattern", KINDS)
def test_a_stored_object_opens_with_nothing_lost(pattern):
    (path,) = STORE.glob(pattern)
    reopened = KINDS[pattern].from_bytes(path.read_bytes(), path.name)
    assert holds(json.loads(reopened.to_bytes()), json.loads(path.read_bytes()))


def test_the_commands_read_it():
    assert kernelwatch("report", "--store", STORE).stdout.startswith("GREEN: 1 passed.")
    assert "first green" in kernelwatch("baseline", "show", "--store", STORE).stdout
