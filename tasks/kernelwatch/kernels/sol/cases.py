"""The cases of Sol-Attn that do not follow from its op."""

from collections.abc import Iterator
from itertools import product

from kernelwatch.kernels.attention_cases import large_offset_cases
from kernelwatch.kernels.qkv_files import from_qkv_file
from kernelwatch.kernels.sol.specs import ALL_EXACT, BY_POINTERS, SolOptions
from kernelwatch.ops import Case, Values


def listed(base: Case, options: SolOptions) -> Iterator[Case]:
    # Upstream compiles anew for each count of blocks, so these lengths share few. It routes 32 at a time.
    for tokens in (1, 63, 64, 65, 127, 2049):
        yield base.variant(f"length/{tokens}", {"tokens": tokens})
    yield base.variant("all-exact", {"tau": ALL_EXACT})
    yield base.variant("none-routed", {"tau": 1e4})
    yield base.variant("sinks-inside", {"sink": "exact_kv_and_rows", "first_sink_block": 5})
    for mode in ("qk", "qk_pv"):
        yield base.variant(f"values/v-zero-channel-int8-{mode}", {"int8": mode}, values=(("v", Values.ZERO_CHANNEL),))
        # From 4096 tokens the pointer kernel quantizes q and finds the threshold itself.
        yield base.variant(f"length/4097-int8-{mode}", {"int8": mode, "tokens": 4097}, implementation=BY_POINTERS)
    for tau in dict.fromkeys(options.taus):
        yield base.variant(f"tau/{tau:g}", {"tau": tau})
        yield base.variant(f"video/tau-{tau:g}", {"tau": tau, "frame": (8, 16), "sink": "exact_kv"})
    yield from _full_cases(base, options)


def _full_cases(base: Case, options: SolOptions) -> Iterator[Case]:
    frame = (options.frame_height, options.frame_width)
    spec = {
        "tokens": options.conditioning_tokens + options.frames * frame[0] * frame[1],
        "heads": options.heads,
        "conditioning": options.conditioning_tokens,
        "frame": frame,
    }
    full = base.variant("", spec, full_size=True)
    full = from_qkv_file(full, options.qkv_file) if options.qkv_file else full
    for int8 in dict.fromkeys(options.int8_modes):
        yield full.variant(f"full/int8-{int8}/all-exact", {"int8": int8, "tau": ALL_EXACT})
        for sink, tau in product(dict.fromkeys(options.sinks), dict.fromkeys(options.taus)):
            point = {"int8": int8, "sink": sink, "tau": tau, "beside_sage2": True}
            yield full.variant(f"full/int8-{int8}/sink-{sink}/tau-{tau:g}", point, timed=True)
    yield from large_offset_cases(base.variant("", {"tau": 2.0}))
