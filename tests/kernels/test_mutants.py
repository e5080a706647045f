"""`quick` must catch every broken implementation, and pass every right one."""

from difflib import SequenceMatcher

import pytest

from impls import attention, kda, nvfp4, prepare_v, sol
from kernelwatch.measuring.suite import run_cases
from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile, Status
from kernelwatch.settings import Settings

BROKEN = [
    *(("sage2.attention", f"attention:{bug}") for bug in attention.BUGS),
    *(("sage2.prepare_v", f"prepare_v:{bug}") for bug in prepare_v.BUGS),
    *(("flashkda.fwd", f"kda:{bug}") for bug in kda.BUGS),
    *(("sol.attention", f"sol:{bug}") for bug in sol.BUGS),
    *(("nvfp4.quantize", f"nvfp4:{bug}") for bug in nvfp4.BUGS),
    *(("nvfp4.quantize_into", f"nvfp4:into_{bug}") for bug in nvfp4.INTO_BUGS),
]
RIGHT = [
    ("sage2.attention", "attention:exact"),
    ("sage2.attention", "attention:noisy"),
    ("sage2.prepare_v", "prepare_v:by_division"),
    ("flashkda.fwd", "kda:stepwise"),
    ("sol.attention", "sol:masked"),
    ("nvfp4.quantize", "nvfp4:quantize"),
    ("nvfp4.quantize_into", "nvfp4:quantize_into"),
]


def first_red(slot, function):
    """The first red result on `quick`, if any, and how many cases passed before it."""
    kernel = slot.partition(".")[0]
    settings = Settings().with_impl(slot, f"impls.{function}")
    cases = [case for case in all_cases(settings, kernel) if case.slot == slot]
    # The likeliest first, which only saves time: a mutant that they miss still meets all the others.
    bug = function.partition(":")[2].replace("_", "-")
    cases.sort(key=lambda case: -SequenceMatcher(None, bug, case.name).find_longest_match().size)
    passed = 0
    with Worker(Job(kernel, Profile.QUICK, settings)) as worker:
        for _, result in run_cases(worker, cases, timed=False):
            if result.status.is_red:
                return result, passed
            passed += result.status is Status.PASS
    return None, passed


@pytest.mark.parametrize(("slot", "function"), BROKEN)
def test_a_broken_implementation_fails(slot, function):
    result, _ = first_red(slot, function)
    assert result is not None
    assert result.status is Status.FAIL
    # A mutant that merely raises would prove nothing about the gates.
    assert not {"exception", "import", "crash"} & set(result.faults), result.message


@pytest.mark.parametrize(("slot", "function"), RIGHT)
def test_a_right_implementation_passes(slot, function):
    result, passed = first_red(slot, function)
    assert result is None
    assert passed > 20


def test_there_are_at_least_forty_mutants():
    assert len(set(BROKEN)) >= 40
