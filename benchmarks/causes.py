"""How many causes the report gives for each broken implementation of the tests, and for pairs of them.

    python benchmarks/causes.py

It takes about ten minutes on a CPU. A pair is two bugs of one slot that each have a condition and fail at least two
cases which the other passes. A case of the pair fails if it fails under either.
"""

import os
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path

import kernelwatch
from kernelwatch.report.causes import causes

os.environ["PYTHONPATH"] = str(Path(__file__).parents[1] / "tests")
sys.path.insert(0, os.environ["PYTHONPATH"])
sys.path.insert(0, str(Path(os.environ["PYTHONPATH"], "kernels")))
from test_mutants import BROKEN


def red(report):
    return {case.id for _, case in report.cases() if case.status.is_red}


def together(first, second):
    (check,), (other,) = first.checks, second.checks
    cases = [a if a.status.is_red else b for a, b in zip(check.cases, other.cases, strict=True)]
    return first.model_copy(update={"checks": [check.model_copy(update={"cases": cases})]})


def main():
    alone, wide, explained = Counter(), Counter(), []
    for slot, function in BROKEN:
        report = kernelwatch.check(slot.partition(".")[0], cases=[f"{slot}/*"], impl={slot: f"impls.{function}"})
        found = causes(report)
        print(function, *(f"\n  {len(each.members)}: {each.shared}" for each in found), flush=True)
        alone[len(found)] += 1
        wide[len(found)] += len(red(report)) >= 50
        explained += [(slot, report)] * (len(found) == 1 and found[0].shared.startswith("Only"))
    pairs = Counter(
        len(causes(together(a, b)))
        for (slot, a), (other, b) in combinations(explained, 2)
        if slot == other and min(len(red(a) - red(b)), len(red(b) - red(a))) >= 2
    )
    for name, counts in {"One bug": alone, "One that breaks 50 cases or more": wide, "Two bugs": pairs}.items():
        print(f"{name}, by the number of causes: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
