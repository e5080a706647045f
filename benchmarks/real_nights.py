"""Runs the nightly as a card of 16 GB would, on a larger one: a first and a second night, against one new store.

    python benchmarks/small_card.py [--gib 15] [--nights 2] [--folder FOLDER] [KERNEL...]

Needs a GPU that nothing else uses, and settings that name each kernel's build. torch's allocator is capped at 1 GiB
under --gib, which leaves room for what it does not count, such as CUDA's context. The peak is all that the driver
says is in use. The exit status is 1 if a check or a night is not green, or a peak is over --gib.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pynvml

from kernelwatch.support.gpu import require_gpu

GIB = 2**30
OUTSIDE_TORCH_GIB = 1


class Card:
    def __init__(self, gib):
        gpu = require_gpu()
        self.model, self.handle = gpu.model, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        fraction = (gib - OUTSIDE_TORCH_GIB) * GIB / gpu.total_bytes
        self.variables = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{fraction:.6f}"}

    def run(self, *arguments):
        """The command's exit status, its peak in GiB, and what it printed."""
        command, peak = [sys.executable, "-m", "kernelwatch", *arguments], 0
        with tempfile.TemporaryFile("w+") as output:
            with subprocess.Popen(command, env=self.variables, stdout=output, stderr=output) as process:
                while process.poll() is None:
                    peak = max(peak, pynvml.nvmlDeviceGetMemoryInfo(self.handle, version=pynvml.nvmlMemory_v2).used)
                    time.sleep(0.05)
            output.seek(0)
            return process.returncode, peak / GIB, output.read()


def too_large(result):
    by_need = defaultdict(list)
    for case in json.loads(result.read_bytes() or "{}").get("cases", []):
        if case["skip"] == "hardware" and "GPU memory" in case["message"]:
            by_need[case["message"]].append(case["id"])
    return [f"  Not run, {need}: {', '.join(ids)}" for need, ids in by_need.items()]


def shown(status, output):
    """The headline, or all of it if that is not green."""
    return output if status else next(line for line in output.splitlines() if line.startswith("GREEN"))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kernels", nargs="*", default=["sage2", "flashkda", "sol", "nvfp4"])
    parser.add_argument("--gib", type=float, default=15)
    parser.add_argument("--nights", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path(".kernelwatch/small-card"))
    arguments = parser.parse_args()
    card, store, is_fine = Card(arguments.gib), arguments.folder / "store", True
    if store.exists():
        parser.error(f"{store} exists, so this would be no first night")
    store.mkdir(parents=True)
    print(f"{card.model}, held to {arguments.gib:g} GiB")
    for night in range(1, arguments.nights + 1):
        results = {kernel: arguments.folder / f"night-{night}-{kernel}.json" for kernel in arguments.kernels}
        for kernel, result in results.items():
            started = time.monotonic()
            status, peak, output = card.run("check", kernel, "--profile=nightly", "--store", store, "--output", result)
            is_fine &= status == 0 and peak <= arguments.gib
            print(f"Night {night}, {kernel}: exit {status}, {time.monotonic() - started:.0f} s, peak {peak:.1f} GiB")
            print(f"  {shown(status, output)}", *too_large(result), sep="\n", flush=True)
        status, _, output = card.run("report", *results.values(), "--store", store)
        is_fine &= status == 0
        print(f"Night {night}, stored: exit {status}\n  {shown(status, output)}", flush=True)
    return not is_fine


if __name__ == "__main__":
    sys.exit(main())
