"""What a capture costs a model, and how much memory a check of many saved calls takes.

    python benchmarks/workloads.py capture [--side 1036] [--steps 50] [--runs 1]
    python benchmarks/workloads.py check [--calls 500] [--tokens 2048]

The model is DINOv2-small with random weights, in bf16 on a GPU. Each figure comes from a process of its own.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
KERNELWATCH = [sys.executable, "-m", "kernelwatch"]
CAPTURES = {"no capture": None, "only counting": ["--calls=1"], "shapes only": ["--shapes-only"], "values": []}


def peaks():
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"host MiB": host, "GPU MiB": torch.cuda.memory_reserved() / 2**20}


def model(options):
    from transformers import Dinov2Config, Dinov2Model

    network = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14)).to(DEVICE, DTYPE).eval()
    seconds = []
    with torch.no_grad():
        for _ in range(options.steps):
            started = time.perf_counter()
            network(torch.randn(1, 3, options.side, options.side, device=DEVICE, dtype=DTYPE))[0].sum().item()
            seconds.append(time.perf_counter() - started)
    print(json.dumps({"all steps s": sum(seconds), "fastest step ms": 1000 * min(seconds)} | peaks()))


def capture(options):
    command = [sys.executable, __file__, "model", f"--side={options.side}", f"--steps={options.steps}"]
    for name, flags in CAPTURES.items():
        runs = []
        for _ in range(options.runs):
            with tempfile.TemporaryDirectory() as folder:
                prefix = [] if flags is None else [*KERNELWATCH, "capture", "--output", folder, *flags, "--"]
                runs.append(json.loads(subprocess.run([*prefix, *command], capture_output=True, check=True).stdout))
                runs[-1]["saved MiB"] = sum(each.stat().st_size for each in Path(folder).rglob("*")) / 2**20
        print(name, {key: round(statistics.median(run[key] for run in runs), 2) for key in runs[0]}, flush=True)


def watched(q, k, v, tensor_layout):
    with Path(os.environ["PEAKS"]).open("a") as file:
        print(json.dumps(peaks()), file=file)
    return scaled_dot_product_attention(q, k, v)


def check(options):
    import kernelwatch

    for count in (1, options.calls):
        with tempfile.TemporaryDirectory() as folder:
            saved, log = Path(folder, "saved"), Path(folder, "peaks")
            with kernelwatch.capture(saved, calls=count, budget="64GiB"):
                for _ in range(count):
                    shape = (3, 1, 8, options.tokens, 128)
                    scaled_dot_product_attention(*torch.randn(shape, device=DEVICE, dtype=torch.bfloat16))
            (settings := Path(folder, "brief.toml")).write_text("kernels.sage2 = { warmup = 1, iterations = 1 }")
            arguments = [
                "--settings",
                settings,
                "--workload",
                saved,
                "--case=*/workload/*",
                f"--impl=sage2.attention={__file__}:watched",
            ]
            started, variables = time.perf_counter(), os.environ | {"PEAKS": str(log)}
            subprocess.run([*KERNELWATCH, "check", "sage2", *arguments], capture_output=True, check=True, env=variables)
            seen = list(map(json.loads, log.read_text().splitlines()))
            figures = {key: round(max(each[key] for each in seen)) for key in seen[0]}
            size = sum(each.stat().st_size for each in saved.rglob("*")) / 2**20
            print(
                f"{count} calls, {size:.0f} MiB: the worker's peak is {figures}; {time.perf_counter() - started:.0f} s"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["capture", "check", "model"])
    for flag, default in {"side": 1036, "steps": 50, "runs": 1, "calls": 500, "tokens": 2048}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    parsed = parser.parse_args()
    globals()[parsed.what](parsed)
