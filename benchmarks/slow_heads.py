"""Right builds of FlashKDA that are slower for their caller, and whether `compare` names the cause.

    python benchmarks/slow_heads.py [--case GLOB] [--load] [--output FOLDER] [HEAD...]

Needs a GPU and FlashKDA on the import path. The head `same` changes nothing. `--load` keeps every core busy meanwhile.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import kernelwatch
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings

WRAPPER = """
import time, torch
_fwd, _seen = fwd, set()
def fwd(q, *arguments, **keywords):
    _fwd(q, *arguments, **keywords)
    {}
"""
# What each does after the real call, and the faults that it must be red with.
HEADS = {
    "same": ("pass", set()),
    "waits": (
        "if not torch.cuda.is_current_stream_capturing(): time.sleep(0.002); torch.cuda.synchronize()",
        {"slower_host", "synchronizes"},
    ),
    "by-address": ("if q.data_ptr() not in _seen: _seen.add(q.data_ptr()); time.sleep(0.005)", {"slower_host"}),
    "ragged": ("if q.shape[1] % 16: torch.cuda._sleep(50 * q.shape[1])", {"slower"}),
    "reads-back": ("q[0, 0, 0, 0].item()", {"synchronizes", "uncapturable"}),
}


def build(folder, after_call):
    package = Path(find_spec("flash_kda").origin).parent
    shutil.copytree(package, folder / "flash_kda")
    shutil.copy(find_spec("flash_kda_C").origin, folder)
    with (folder / "flash_kda/__init__.py").open("a") as code:
        code.write(WRAPPER.format(after_call))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=list(HEADS))
    parser.add_argument("--case", action="append", help="default: every timed case")
    parser.add_argument("--load", action="store_true")
    parser.add_argument("--output", type=Path, help="keep each report here")
    arguments = parser.parse_args()
    cases = arguments.case or [case.id for case in all_cases(Settings(), "flashkda") if case.timed]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _ in os.sched_getaffinity(0) if arguments.load else ():
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        base = build(scratch / "base", "pass")
        for number, name in enumerate(arguments.heads):
            (after_call, wanted), started = HEADS[name], time.monotonic()
            head = build(scratch / str(number), after_call)
            report = kernelwatch.compare("flashkda", base=base, head=head, profile="nightly", cases=cases)
            red = [case for _, case in report.cases() if case.status.is_red]
            faults = Counter(str(fault) for case in red for fault in case.faults)
            is_right = wanted <= faults.keys() and report.exit_status == bool(wanted)
            print(f"{name}: {'right' if is_right else 'WRONG'} in {time.monotonic() - started:.0f} s, {dict(faults)}")
            print(f"  {report.headline}", *(f"  {case.id}: {case.message}" for case in red[:2]), sep="\n", flush=True)
            if arguments.output:
                (arguments.output / f"{name}-{number}{'-load' * arguments.load}.json").write_bytes(report.to_bytes())


if __name__ == "__main__":
    main()
