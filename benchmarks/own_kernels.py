"""Times our two kernels and the ring beside their peers, on one GPU.

    python benchmarks/own_kernels.py

Needs SageAttention and comfy-kitchen on the import path.
"""

import statistics
import time
from functools import partial

import comfy_kitchen
import torch

from kernelwatch.kernels.nvfp4 import layout, portable
from kernelwatch.kernels.nvfp4.projections import Projection
from kernelwatch.kernels.nvfp4.quantize import global_scale, quantize_into
from kernelwatch.kernels.nvfp4.ring import RowRing
from kernelwatch.kernels.sage2.prepare_v import prepare_v
from kernelwatch.kernels.sage2.upstream import per_channel_fp8
from kernelwatch.plan import all_cases
from kernelwatch.settings import Settings
from kernelwatch.settings.model import TimingSettings
from kernelwatch.worker.timing import Stopwatch, measure
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

GPU = torch.device("cuda")
TOKENS, HEADS = 37810, 56


def timed(*launches, seconds=0.4):
    watches = {str(index): Stopwatch(launch, GPU) for index, launch in enumerate(launches)}
    return list(measure(watches, TimingSettings(precision=0.001, max_seconds=seconds)).values())


def host_ms(*launches, rounds):
    """The median time until each returns, in turns, with the GPU idle."""

    def once(launch):
        torch.cuda.synchronize()
        started = time.perf_counter()
        launch()
        return 1000 * (time.perf_counter() - started)

    return map(statistics.median, zip(*([once(launch) for launch in launches] for _ in range(rounds)), strict=True))


def through(ring, gemm, x):
    return ring.linear(x, global_scale(x), gemm)


def copy_bytes_per_ms():
    source = torch.randn(2**29, dtype=torch.bfloat16, device=GPU)
    (timing,) = timed(partial(torch.empty_like(source).copy_, source))
    return 2 * source.nbytes / timing.median_ms


def contests():
    """Each is a name, our launch, the peer's, and the fewest bytes that the work must move."""
    for tokens in (TOKENS, 4096, 1024, 128, 1):
        v = torch.randn(1, tokens, 3, HEADS, 128, dtype=torch.bfloat16, device=GPU)[:, :, 2]
        yield (
            f"`prepare_v`, {tokens} x {HEADS} x 128",
            partial(prepare_v, v),
            partial(per_channel_fp8, v),
            3 * v.numel(),
        )
    for columns in (5376, 7168):
        x = torch.randn(TOKENS, columns, dtype=torch.bfloat16, device=GPU)
        scale = global_scale(x)
        data = x.new_empty(TOKENS, columns // 2, dtype=torch.uint8)
        scales = x.new_empty(layout.scales_shape(TOKENS, columns), dtype=torch.float8_e4m3fn)
        yield (
            f"`quantize_into`, {TOKENS} x {columns}",
            partial(quantize_into, x, scale, data, scales),
            partial(comfy_kitchen.quantize_nvfp4, x, scale, pad_16x=True),
            x.nbytes + data.nbytes + scales.nbytes,
        )
        yield (
            f"`global_scale`, {TOKENS} x {columns}",
            partial(global_scale, x),
            partial(portable.global_scale, x),
            x.nbytes,
        )
    for case in all_cases(Settings(), "nvfp4"):
        if case.full_size and case.id.startswith("nvfp4.quantize_into/ring/"):
            subject = Projection(Trial(case, GPU), quantize_into)
            inputs = subject.inputs(Draw(case, GPU))
            for capacity, slots in ((2048, 2), (4096, 1)):
                ring = RowRing(capacity, inputs["x"].shape[1], GPU, quantize_into, slots)
                yield (
                    f"Ring of {slots} x {capacity} rows, `{case.spec.linear}`",
                    partial(through, ring, subject.gemm, inputs["x"]),
                    subject.peers(inputs)["whole_tensor"],
                    None,
                )


def main():
    bandwidth = copy_bytes_per_ms()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, copy bandwidth {bandwidth / 1e9:.2f} TB/s\n")
    print("| Kernel | Ours, ms | Peer, ms | Ratio | Share of copy bandwidth | Host, ms (ours, peer) |")
    print("|---|---|---|---|---|---|")
    for name, our_launch, peer_launch, moved in contests():
        ours, peer = timed(our_launch, peer_launch, seconds=0.3 if moved else 0.5)
        hosts = ", ".join(f"{each:.3f}" for each in host_ms(our_launch, peer_launch, rounds=101 if moved else 15))
        share = f"{moved / ours.median_ms / bandwidth:.0%}" if moved else "bound by the GEMM"
        print(
            f"| {name} | {ours.median_ms:.4g} | {peer.median_ms:.4g} | {peer.median_ms / ours.median_ms:.2f} "
            f"| {share} | {hosts} |"
        )


if __name__ == "__main__":
    main()
