"""Five real bugs, each from one small, round example and with no edit to what `kernelwatch add` wrote.

    python benchmarks/added_kernels.py [--case GLOB]... [--output FOLDER] [NAME...]

Each is a comparison from the release that fixed it to the one before. With no GPU, Triton's interpreter runs them.
fla needs einops and Triton 3.6, and on a GPU it tunes anew for most sizes, so --case saves much time.
The exit status is 1 unless each is red with a wrong answer that the fix lacks.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kernelwatch
from kernelwatch.report.causes import causes

KERNELS = Path(__file__).with_name("real_kernels.py")
# The package, the bad release and the fixed one.
BUGS = {
    "kl": ("liger-kernel", "0.3.0", "0.3.1"),
    "layer_norm": ("liger-kernel", "0.5.3", "0.5.4"),
    "cross_entropy": ("liger-kernel", "0.5.8", "0.5.9"),
    "conv": ("fla-core", "0.5.0", "0.5.1"),
    "decode": ("fla-core", "0.5.1", "0.5.2"),
}


def compared(name, settings, releases, cases):
    parts = {"function": name, "reference": f"{name}_reference", "example": f"{name}_example"}
    flags = [f"--{role}={KERNELS}:{function}" for role, function in parts.items()]
    subprocess.run([sys.executable, "-m", "kernelwatch", "add", name, *flags, "--settings", settings], check=True)
    package, *versions = BUGS[name]
    bad, fixed = (releases / f"{package}-{each}" if releases else f"{package}=={each}" for each in versions)
    return kernelwatch.compare(name, base=fixed, head=bad, settings=settings, cases=cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*BUGS, []], metavar="NAME", help=", ".join(BUGS))
    parser.add_argument("--releases", type=Path, help="a folder of unpacked PACKAGE-VERSION, in place of an index")
    parser.add_argument("--case", action="append")
    parser.add_argument("--output", type=Path, help="keep each report here")
    arguments, found = parser.parse_args(), []
    for name in arguments.names or BUGS:
        with tempfile.TemporaryDirectory() as scratch:
            started = time.monotonic()
            report = compared(name, Path(scratch, "kernelwatch.toml"), arguments.releases, arguments.case)
            faults = {str(fault) for cause in causes(report) if cause.case for fault in cause.case.faults}
        found.append(report.exit_status == 1 and bool(faults & {"mismatch", "non_finite"}))
        print(f"{name}: {'found' if found[-1] else 'MISSED'} in {time.monotonic() - started:.0f} s\n", flush=True)
        if arguments.output:
            (arguments.output / f"{name}.json").write_bytes(report.to_bytes())
    return not all(found)


if __name__ == "__main__":
    sys.exit(main())
