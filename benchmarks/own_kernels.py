"""Times our two kernels and the ring beside their peers, on one GPU.

    python benchmarks/own_kernels.py

Needs SageAttention and comfy-kitchen on the import path.
"""

import random
import statistics
import time
from functools import partial

import comfy_kitchen
import torch
import triton
import triton.language as tl

from kernelwatch.kernels.nvfp4 import layout, portable
from kernelwatch.kernels.nvfp4.projections import Projection
from kernelwatch.kernels.nvfp4.quantize import global_scale, quantize_into
from kernelwatch.kernels.sage2.prepare_v import _load_tile, _locate, _store_tile, prepare_v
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


def waits_ms(*launches, rounds):
    """For each, the median times until it returns and until its work is done.

    A thread is slower after a longer wait for the GPU, so every call follows the same one.
    """

    def once(launch):
        torch.cuda._sleep(100_000)
        torch.cuda.synchronize()
        started = time.perf_counter()
        launch()
        returned = time.perf_counter()
        torch.cuda.synchronize()
        return 1000 * (returned - started), 1000 * (time.perf_counter() - started)

    samples = {launch: [] for launch in launches}
    for launch in (each for _ in range(rounds) for each in random.sample(launches, len(launches))):
        samples[launch].append(once(launch))
    return [list(map(statistics.median, zip(*each, strict=True))) for each in samples.values()]


@triton.jit
def _with_known_scales(v, output, stride: tl.int64, head_stride: tl.int64, tokens, heads, CHANNELS: tl.constexpr):
    tiles = tl.cdiv(tokens, 256)
    strip, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    columns, rows = _locate(v, output, strip, tokens, heads, 0, head_stride, 128, CHANNELS)
    values = _load_tile(columns, tile, tokens, stride, 256, "evict_first")
    _store_tile(rows, tile, values, tl.full((CHANNELS,), 8, tl.float32), 2.25, tokens)


def print_ceilings(bandwidth):
    """What `prepare_v` could reach if it needed no maxima, and so read V only once."""
    v = fused_v(TOKENS)
    fp8, launches = prepare_v(v)[0], {}
    for channels in (64, 128):
        kernel = _with_known_scales[(HEADS * 128 // channels * triton.cdiv(TOKENS, 256),)]
        launch = partial(kernel, v, fp8, *v.stride()[1:3], TOKENS, HEADS, channels, num_warps=channels // 16)
        launches[f"With no maxima, {channels} channels a program"] = launch
    launches["torch's cast to fp8"] = partial(torch.empty(v.shape, dtype=fp8.dtype, device=GPU).copy_, v.contiguous())
    for name, timing in zip(launches, timed(*launches.values(), seconds=0.2), strict=True):
        print(f"{name}: {3 * v.numel() / timing.median_ms / bandwidth:.0%} of copy bandwidth")


def fused_v(tokens):
    return torch.randn(1, tokens, 3, HEADS, 128, dtype=torch.bfloat16, device=GPU)[:, :, 2]


def through(ring, gemm, x):
    return ring.linear(x, global_scale(x), gemm)


def copy_bytes_per_ms():
    source = torch.randn(2**29, dtype=torch.bfloat16, device=GPU)
    (timing,) = timed(partial(torch.empty_like(source).copy_, source))
    return 2 * source.nbytes / timing.median_ms


def contests():
    """Each is a name, our launch, the peer's, and the fewest bytes that the work must move."""
    for tokens in (TOKENS, 8192, 2048, 1024, 513, 128, 1):
        v = fused_v(tokens)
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
            whole = subject.inputs(Draw(case, GPU))["x"].repeat(3, 1)
            for rows in (3 * TOKENS, TOKENS, 4200, 16):
                yield (
                    f"Ring, {rows} rows of `{case.spec.linear}`",
                    partial(through, subject.ring, subject.gemm, whole[:rows]),
                    subject.peers({"x": whole[:rows]})["whole_tensor"],
                    None,
                )


def main():
    bandwidth = copy_bytes_per_ms()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, copy bandwidth {bandwidth / 1e9:.2f} TB/s\n")
    print("| Kernel | Ours, ms | Peer, ms | Ratio | Share of copy bandwidth | Host, ms | Until done, ms |")
    print("|---" * 7 + "|")
    for name, our_launch, peer_launch, moved in contests():
        ours, peer = timed(our_launch, peer_launch, seconds=0.2)
        waits = waits_ms(our_launch, peer_launch, rounds=101 if moved else 9)
        hosts = " | ".join(f"{one:.3f}, {other:.3f}" for one, other in zip(*waits, strict=True))
        share = f"{moved / ours.median_ms / bandwidth:.0%}" if moved else "bound by the GEMM"
        print(
            f"| {name} | {ours.median_ms:.4g} | {peer.median_ms:.4g} | {peer.median_ms / ours.median_ms:.2f} "
            f"| {share} | {hosts} |"
        )
    print_ceilings(bandwidth)


if __name__ == "__main__":
    main()
