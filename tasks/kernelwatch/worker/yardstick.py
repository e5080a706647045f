"""Fixed work that says how fast a card is today. History compares these times, so the work must never change."""

from functools import partial

import torch

from kernelwatch.results import Yardstick
from kernelwatch.results.environment import COPY_BYTES, MATMUL_SIDE
from kernelwatch.settings.model import TimingSettings
from kernelwatch.worker.timing import Stopwatch, measure


def measure_yardstick(device: torch.device) -> Yardstick:
    """A copy follows the memory's speed, and a matmul the cores'."""
    source = torch.zeros(COPY_BYTES, dtype=torch.uint8, device=device)
    # Zeros draw little power, so the product shows the clock and not how near the card is to its power cap.
    square = torch.zeros(MATMUL_SIDE, MATMUL_SIDE, dtype=torch.float16, device=device)
    launches = {
        "copy": partial(torch.empty_like(source).copy_, source),
        "matmul": partial(torch.mm, square, square, out=torch.empty_like(square)),
    }
    watches = {name: Stopwatch(launch, device) for name, launch in launches.items()}
    timings = measure(watches, TimingSettings(precision=0.0005, max_seconds=0.1))
    return Yardstick(copy_ms=timings["copy"].median_ms, matmul_ms=timings["matmul"].median_ms)
