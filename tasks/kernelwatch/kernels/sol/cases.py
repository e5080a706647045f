"""Sol-Attn's slots and cases."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from kernelwatch.kernels.sol import calls
from kernelwatch.kernels.sol.charts import speed_against_error
from kernelwatch.kernels.sol.contracts import contracts
from kernelwatch.kernels.sol.specs import ALL_EXACT, POINTER_PATH, SUBJECT, SolOptions, SolSpec
from kernelwatch.ops import (
    Case,
    DispatchPath,
    Kernel,
    Slot,
    Values,
    execution_cases,
    large_offset_cases,
    value_cases,
    view_cases,
)
from kernelwatch.ops.advice import Advice


def _small_cases(base: Case, options: SolOptions) -> Iterator[Case]:
    # Upstream compiles anew for each count of blocks, so these lengths share few. It routes 32 at a time.
    for tokens in (1, 63, 64, 65, 127, 2049):
        yield base.variant(f"length/{tokens}", {"tokens": tokens})
    yield base.variant("all-exact", {"tau": ALL_EXACT})
    yield base.variant("option/none-routed", {"tau": 1e4})
    yield base.variant("option/batch", {"batch": 2})
    yield base.variant("option/scale", {"scale": 0.13})
    yield base.variant("option/exact-threshold", {"threshold": "exact", "tau": 1.0})
    yield base.variant("option/sink-keys", {"sink": "exact_kv"})
    yield base.variant("option/sink-rows", {"sink": "exact_kv_and_rows"})
    yield base.variant("option/sink-inside", {"sink": "exact_kv_and_rows", "first_sink_block": 5})
    for mode in ("qk", "qk_pv"):
        yield base.variant(f"option/int8-{mode}", {"int8": mode, "sink": "exact_kv_and_rows"})
        yield base.variant(f"option/int8-{mode}-zero-channel", {"int8": mode}, values=(("v", Values.ZERO_CHANNEL),))
        # From 4096 tokens the pointer kernel quantizes q and finds the threshold itself.
        yield base.variant(f"option/int8-{mode}-long", {"int8": mode, "tokens": 4097}, path=POINTER_PATH)
    for tau in dict.fromkeys(options.taus):
        yield base.variant(f"tau/{tau:g}", {"tau": tau})
        yield base.variant(f"video/tau-{tau:g}", {"tau": tau, "frame": (8, 16), "sink": "exact_kv"})
    yield from value_cases(
        base,
        {
            "q": (Values.ZERO_BLOCK, Values.OUTLIERS),
            "k": (Values.ZERO_BLOCK, Values.COLLINEAR, Values.OFFSET, Values.OUTLIERS),
            "v": (Values.ZERO_CHANNEL, Values.OFFSET, Values.CHANNEL_RANGE, Values.HUGE),
        },
    )
    yield from execution_cases(base)
    yield from view_cases(base)
    yield base.variant("launch-bound", {"tokens": 127}, timed=True)


def _full_cases(base: Case, options: SolOptions) -> Iterator[Case]:
    frame = (options.frame_height, options.frame_width)
    spec = {
        "tokens": options.conditioning_tokens + options.frames * frame[0] * frame[1],
        "heads": options.heads,
        "conditioning": options.conditioning_tokens,
        "frame": frame,
        "file": options.qkv_file,
    }
    full = base.variant("", spec, full_size=True, own_inputs=bool(options.qkv_file))
    for int8 in dict.fromkeys(options.int8_modes):
        yield full.variant(f"full/int8-{int8}/all-exact", {"int8": int8, "tau": ALL_EXACT})
        for sink, tau in product(dict.fromkeys(options.sinks), dict.fromkeys(options.taus)):
            point = {"int8": int8, "sink": sink, "tau": tau, "beside_sage2": True}
            yield full.variant(f"full/int8-{int8}/sink-{sink}/tau-{tau:g}", point, timed=True)
    yield from large_offset_cases(base.variant("", {"tau": 2.0}))


def _cases(options: SolOptions) -> Iterator[Case]:
    base = Case("sol.attention", "", SUBJECT, SolSpec(770), options.seed)
    for case in (*_small_cases(base, options), *_full_cases(base, options)):
        yield case.variant(case.name, keywords=tuple(case.spec.keywords()))


_SOL = "sol_kernel:sol_attn"
_PATHS = (DispatchPath(POINTER_PATH, _SOL, {}, range(86, 130), (86, 89, 120)),)

KERNEL = Kernel(
    name="sol",
    slots=(Slot("sol.attention", _SOL, "comfy_kitchen:sol_attn", 86, _PATHS, calls.ATTENTION),),
    options=SolOptions,
    cases=_cases,
    contracts=contracts,
    packages=("sol_kernel",),
    peers=("sage2",),
    charts=speed_against_error,
    known_failures=Path(__file__).with_name("known_failures.toml"),
)

ADVICE = Advice(
    "Set kernels.sol.source to a checkout of Saganaki22/ComfyUI-sol-attn at 930a4d6: the folder that holds sol_kernel/."
)
