"""The calls that Sol-Attn must answer."""

from collections.abc import Iterator

from kernelwatch.kernels.sol.specs import BLOCK, SUBJECT, SolOptions, SolSpec
from kernelwatch.ops import Argument, Case, Contract, Count, Option, Strides
from kernelwatch.ops.contract import BATCHES, HARD_VALUES, HEADS, PAST_GRID, Fields


def _spec(fields: Fields) -> SolSpec:
    """The sinks stay inside the sequence."""
    fields = dict(fields)
    fields["int8"] = "_".join(part for part in ("qk", "pv") if fields.pop(part, False)) or "off"
    conditioning = min(fields["conditioning"], fields["tokens"])
    room = -(-fields["tokens"] // BLOCK) + -conditioning // BLOCK
    return SolSpec(
        **{**fields, "conditioning": conditioning, "first_sink_block": min(fields["first_sink_block"], room)}
    )


def contracts(options: SolOptions) -> Iterator[Contract]:
    yield Contract(
        Case("sol.attention", "", SUBJECT, SolSpec(0), options.seed, keywords=("tau",)),
        arguments={
            "q": Argument(4, (-10, 4), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "k": Argument(4, (-10, 4), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
            "v": Argument(4, (-30, 7, 30), HARD_VALUES, Strides.CONTIGUOUS_LAST_DIMENSION),
        },
        # Upstream compiles for each count of heads and of blocks, so few are listed.
        counts={
            "tokens": Count(270, (3, 17, 47), (*range(1, 65), *range(1, 449), *[64, 128, 192, 256, 320] * 3)),
            "heads": Count(2, (3, 9), HEADS),
            "batch": Count(2, (5,), BATCHES),
            "conditioning": Count(100, (), (64, 100, 130)),
            "first_sink_block": Count(0, (), (0, 0, 1, 2, 3)),
        },
        options={
            "scale": Option({"scale": 0.13}, ("scale",), masks_or_scales=True),
            "low-tau": Option({"tau": -0.5}),
            "high-tau": Option({"tau": 1.3}),
            "exact-threshold": Option({"threshold": "exact"}, ("thresh_type",)),
            "sink-keys": Option({"sink": "exact_kv"}, ("sink_blocks",), masks_or_scales=True),
            "sink-rows": Option({"sink": "exact_kv_and_rows"}, ("sink_blocks", "sink_q")),
            # These two allow a loss, and so need not change the output.
            "int8-qk": Option({"qk": True}, ("int8_qk",)),
            "int8-pv": Option({"pv": True}, ("int8_pv",)),
        },
        independent={"batch": {"batch": 3}, "heads": {}},
        aliases={"self-attention": ("q", "k", "v")},
        past_grid={"batch": {"tokens": 1, "batch": PAST_GRID}},
        compiled_for=("tokens", "heads"),
        spec=_spec,
    )
