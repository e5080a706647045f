"""Right builds of FlashKDA that are slower for their caller, and whether kernelwatch names the cause.

    python benchmarks/slow_heads.py [--store STORE] [--drawn COUNT --seed SEED] [--output FOLDER] [HEAD...]

Needs a GPU and FlashKDA on the import path. Each head is compared with the plain build, on the cases under `timed/`.
With --store, which holds five nights of the plain build, each is checked as a new build instead, on all timed cases.
A verdict is right if the red cases have the head's faults and are those that meet its condition, of which there must be
some. The exit status is 1 if one is not.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path
from random import Random

import kernelwatch
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings

# A condition is in the words of a case's traits, so that a report can be held to it.
WRAPPER = """
import time, torch
_fwd, _seen, _TYPES = fwd, set(), {{torch.bfloat16: "bfloat16", torch.float32: "float32"}}
_NAMES = "lower_bound", "initial_state", "final_state", "cu_seqlens"
def fwd(q, k, v, g, beta, scale, out, **keywords):
    _fwd(q, k, v, g, beta, scale, out, **keywords)
    batch, tokens, heads, _ = q.shape
    lower_bound, initial_state, final_state, cu_seqlens = map(keywords.get, _NAMES)
    final_state = None if final_state is None else _TYPES[final_state.dtype]
    if {}: {}
"""
WAIT = "torch.cuda.is_current_stream_capturing() or torch.cuda.synchronize()"
# When each is slow, what it then does after the real call, and the faults that it must be red with.
HEADS = {
    "same": ("False", "pass", set()),
    "waits": ("True", f"time.sleep(0.002); {WAIT}", {"slower_host", "synchronizes"}),
    "by-address": ("True", "q.data_ptr() in _seen or _seen.add(q.data_ptr()) or time.sleep(0.005)", {"slower_host"}),
    "ragged": ("tokens % 16", "torch.cuda._sleep(50 * tokens)", {"slower"}),
    "reads-back": ("True", "q[0, 0, 0, 0].item()", {"synchronizes", "uncapturable"}),
}
EFFECTS = [
    ("torch.cuda._sleep(10_000 + 50 * tokens)", {"slower"}),
    ("time.sleep(0.0003)", {"slower_host"}),
    (WAIT, {"synchronizes"}),
]


def drawn_head(random):
    """With one condition or two."""
    tile, length, heads = 2 ** random.randint(1, 6), round(2 ** random.uniform(5, 10)), random.randint(3, 16)
    kinds = [
        [f"tokens % {tile}", f"not tokens % {tile}", f"tokens > {length}", f"tokens < {length}"],
        [f"heads > {heads}", f"heads < {heads}", "heads % 2"],
        ["batch > 1", "cu_seqlens is not None"],
        ["initial_state is None", "final_state is None", "final_state == 'float32'"],
        ["scale > 0.1", "lower_bound > -5"],
    ]
    conditions = [random.choice(kind) for kind in random.sample(kinds, random.randint(1, 2))]
    return " and ".join(conditions), *random.choice(EFFECTS)


def build(folder, condition, effect):
    package = Path(find_spec("flash_kda").origin).parent
    shutil.copytree(package, folder / "flash_kda")
    shutil.copy(find_spec("flash_kda_C").origin, folder)
    with (folder / "flash_kda/__init__.py").open("a") as code:
        code.write(WRAPPER.format(condition, effect))
    return folder


def judged(base, head, store):
    if store is None:
        return kernelwatch.compare("flashkda", base=base, head=head, profile="nightly", cases=["*/timed/*"])
    cases = [case.id for case in all_cases(Settings(), "flashkda") if case.timed]
    return kernelwatch.check("flashkda", source=head, store=store, profile="nightly", cases=cases)


def is_right(report, condition, wanted):
    cases = [case for _, case in report.cases() if case.result and case.result.traits]
    slowed = {case.id for case in cases if eval(condition, {}, defaultdict(lambda: None, case.result.traits))}
    red = {case.id for case in cases if case.status.is_red}
    faults = Counter(str(fault) for case in cases if case.id in red for fault in case.faults)
    print(f"{len(red & slowed)} of {len(slowed)} slowed cases are red, and {len(red - slowed)} others: {dict(faults)}")
    return red == slowed and wanted <= faults.keys() and report.exit_status == bool(wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", choices=[*HEADS, []], metavar="HEAD", help=", ".join(HEADS))
    parser.add_argument("--drawn", type=int, default=0, help="this many more heads, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store")
    parser.add_argument("--output", type=Path, help="keep each report here")
    arguments = parser.parse_args()
    random = Random(arguments.seed)
    heads = {name: HEADS[name] for name in arguments.heads or ([] if arguments.drawn else HEADS)}
    heads |= {f"drawn-{number}": drawn_head(random) for number in range(arguments.drawn)}
    right = {}
    with tempfile.TemporaryDirectory() as scratch:
        base = build(Path(scratch, "base"), "False", "pass")
        for name, (condition, effect, wanted) in heads.items():
            started = time.monotonic()
            report = judged(base, build(Path(scratch, name), condition, effect), arguments.store)
            right[name], seconds = is_right(report, condition, wanted), time.monotonic() - started
            print(f"{name}, if {condition}: {'right' if right[name] else 'WRONG'} in {seconds:.0f} s\n", flush=True)
            if arguments.output:
                (arguments.output / f"{name}{'-night' * bool(arguments.store)}.json").write_bytes(report.to_bytes())
    return not all(right.values())


if __name__ == "__main__":
    sys.exit(main())
